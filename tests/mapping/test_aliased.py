"""Poses where different places look alike."""

import numpy as np

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.mapping import slips


def test_views_that_recur_are_not_taken_for_moves_that_slip():
    """On a ring of 12, the first three cells look the same. Every move is sure."""
    rng, views = np.random.default_rng(0), np.eye(12)[np.maximum(np.arange(12), 2)]
    cell, action = rng.integers(12, size=20_000), rng.choice([-1, 1], 20_000)
    log = gwm.Transitions(obs=views[cell], action=action, next_obs=views[(cell + action) % 12])
    data = index(log)
    assert slips.random_share(data) > slips.RANDOM
    assert slips.find(data, np.arange(len(data))) is None
