"""The published baselines on a plain latent: PRAE, and Quessard et al.'s rotations."""

from gwm_jax.methods.baselines import method

METHODS = {"prae": method.Prae(), "quessard": method.Quessard()}
