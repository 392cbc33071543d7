"""Flax networks, and the trained model that users hold."""
