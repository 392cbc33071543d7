"""Scores and diagnostics of trained models."""
