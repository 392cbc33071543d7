"""Flax Linen parts: encoders, the step Δ and the decoder. docs/embedding.md shows them in use."""

from gwm_jax.nets.dynamics import Decoder, Step
from gwm_jax.nets.encoders import PaperCNN, ScanEncoder, StripEncoder, VectorEncoder

__all__ = ["Decoder", "PaperCNN", "ScanEncoder", "Step", "StripEncoder", "VectorEncoder"]
