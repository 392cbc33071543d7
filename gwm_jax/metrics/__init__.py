"""Scores of latents: ranking, and probes against the true state."""

from gwm_jax.metrics.probes import angle_error, r_squared
from gwm_jax.metrics.ranking import rank, ranking_scores

__all__ = ["angle_error", "r_squared", "rank", "ranking_scores"]
