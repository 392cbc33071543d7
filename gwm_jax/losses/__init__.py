"""Losses as pure functions of latents, and their composition by name and weight."""

from gwm_jax.losses.contrastive import entropy, hinge, infonce
from gwm_jax.losses.objective import Latents, Term, standard_terms, weighted_sum
from gwm_jax.losses.pointwise import (
    binding,
    disentanglement,
    mask_step,
    reward,
    termination,
    transition,
    volume,
)

__all__ = [
    "Latents",
    "Term",
    "binding",
    "disentanglement",
    "entropy",
    "hinge",
    "infonce",
    "mask_step",
    "reward",
    "standard_terms",
    "termination",
    "transition",
    "volume",
    "weighted_sum",
]
