"""The group-structured world model (Delliaux et al. 2025), and the same on a plain latent."""

from gwm_jax.methods.group import method

METHODS = {"group": method.GroupMethod(), "flat": method.FlatMethod()}
