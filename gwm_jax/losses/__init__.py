"""Losses as pure functions of latents, and their composition by name and weight."""

from gwm_jax.losses.contrastive import entropy, hinge, infonce
from gwm_jax.losses.objective import Latents, Term, standard_terms, weighted_sum
from gwm_jax.losses.pointwise import (
    anchor,
    binding,
    disentanglement,
    mask_step,
    reconstruction,
    reward,
    termination,
    transition,
    volume,
)

__all__ = [
    "Latents",
    "Term",
    "anchor",
    "binding",
    "disentanglement",
    "entropy",
    "hinge",
    "infonce",
    "mask_step",
    "reconstruction",
    "reward",
    "standard_terms",
    "termination",
    "transition",
    "volume",
    "weighted_sum",
]
