"""Poses of a jointed body, from frames of a still camera."""
