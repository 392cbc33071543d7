"""Losses as pure functions of latents, and their composition by name and weight."""

from gwm_jax.losses.contrastive import entropy, infonce
from gwm_jax.losses.objective import Latents, Term, standard_terms, weighted_sum
from gwm_jax.losses.pointwise import (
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
    "disentanglement",
    "entropy",
    "infonce",
    "mask_step",
    "reward",
    "standard_terms",
    "termination",
    "transition",
    "volume",
    "weighted_sum",
]
