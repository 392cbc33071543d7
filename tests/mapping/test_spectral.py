import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.data.splits import draw_split
from gwm_jax.mapping.linear.spectral import find_circles


def circles(arrays, holdout=0.25, seed=0, limit=4):
    data = index(gwm.Transitions(**arrays))
    rows = draw_split(data, "pairs", holdout, seed).train
    transitions = data.source[rows], data.target[rows], data.action[rows]
    modes = find_circles(data.frames[:], *transitions, data.actions.width, limit)
    return sorted((round(m.period, 1), np.flatnonzero(m.turns).tolist()) for m in modes)


@pytest.mark.parametrize("seed", range(4))
def test_periods_and_actions_with_half_the_pairs_missing(lattice, seed):
    assert circles(lattice([12, 12]), 0.5, seed) == [(12, [0]), (12, [1])]


def test_a_dense_mix_of_three_circles(lattice):
    arrays, mix = lattice([3, 4, 6]), np.random.default_rng(0).normal(size=(13, 20))
    arrays |= {name: arrays[name] @ mix for name in ("obs", "next_obs")}
    assert circles(arrays) == [(3, [0]), (4, [1]), (6, [2])]


def test_inverse_and_idle_actions(lattice):
    assert circles(lattice([7, 5], [[0, 1], [0, 0], [-1, 0], [1, 0]])) == [(5, [0]), (7, [2, 3])]


def test_a_walled_axis_is_no_circle(lattice):
    steps = [[1, 0], [-1, 0], [0, 1], [0, -1]]
    assert circles(lattice([6, 8], steps, walls=[1])) == [(6, [0, 1])]
    assert circles(lattice([6, 8], steps, walls=[0, 1])) == []


@pytest.mark.parametrize("scale", [1, 3, -7])
def test_the_first_state_is_at_angle_zero(lattice, scale):
    data = index(gwm.Transitions(**lattice([6, 4])))
    modes = find_circles(scale * data.frames[:], data.source, data.target, data.action, 2, 2)
    np.testing.assert_allclose([mode.values[data.source[0]] for mode in modes], [1, 1], atol=1e-4)


def test_a_thousand_actions_among_many_states_get_fewer_features(monkeypatch):
    shapes, original = [], np.linalg.pinv
    monkeypatch.setattr(
        np.linalg, "pinv", lambda a, *r, **k: shapes.append(a.shape) or original(a, *r, **k)
    )
    monkeypatch.setattr(
        "gwm_jax.mapping.linear.spectral._starts", lambda *_: []
    )  # the search is slow
    source, action = np.random.default_rng(0).integers(600, size=3072), np.arange(3072) % 1024
    find_circles(np.eye(600), source, (source + action) % 600, action, 1024, 1)
    assert max(shapes) == (1024, 91, 91)
