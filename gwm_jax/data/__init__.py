"""Transitions, their files and their splits. NumPy only."""

from gwm_jax.data.loading import load_data
from gwm_jax.data.saving import save_data
from gwm_jax.data.transitions import Transitions

__all__ = ["Transitions", "load_data", "save_data"]
