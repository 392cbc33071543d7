"""Rigid bodies in the plane, which push each other."""

from gwm_jax.methods.rigid import method

METHODS = {"rigid": method.Rigid()}
