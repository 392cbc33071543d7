"""Scores of latents: ranking, probes against the true state, and equivariance."""

from gwm_jax.metrics.equivariance import equivariance_error, table_equivariance_error
from gwm_jax.metrics.probes import angle_error, r_squared
from gwm_jax.metrics.ranking import rank, ranking_scores

__all__ = [
    "angle_error",
    "equivariance_error",
    "r_squared",
    "rank",
    "ranking_scores",
    "table_equivariance_error",
]
