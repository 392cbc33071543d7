"""Flax parts that the families share: layers and encoders."""
