"""Worlds and collectors. NumPy only; engines are imported when a world is made."""

from gwm_jax.envs.world import World

__all__ = ["World"]
