import numpy as np
import pytest

from gwm_jax.layout.linear.path_integration import find_circles


def circles(see, steps, episodes=40, length=200):
    """The turns found on random walks with these steps (A, axes), seen through `see` and noise."""
    rng = np.random.default_rng(0)
    action = rng.integers(len(steps), size=(episodes, length))
    start = rng.uniform(-3, 3, (episodes, 1, len(steps[0])))
    place = np.cumsum(np.concatenate([start, np.array(steps)[action]], axis=1), axis=1)
    features = see(place.reshape(episodes * (length + 1), -1))
    source = np.arange(len(features)).reshape(episodes, -1)[:, :-1].ravel()
    features = features + 0.05 * rng.normal(size=features.shape)
    modes = find_circles(features, source, source + 1, np.eye(len(steps))[action.ravel()], 3)
    return [mode.turns for mode in modes]


def test_a_circle_is_found_beside_a_line():
    def see(place):
        return np.column_stack([np.cos(place[:, 0]), np.sin(place[:, 0]), place[:, 1]])

    (turns,) = circles(see, [[0.5, 0], [-0.5, 0], [0, 0.3], [0, -0.3]])
    assert turns == pytest.approx([0.5, -0.5, 0, 0], abs=0.01)


def test_two_circles_are_both_found():
    turns = circles(
        lambda place: np.hstack([np.cos(place), np.sin(place)]), [[0.5, 0], [0, 0.8], [-0.5, 0]]
    )
    np.testing.assert_allclose(sorted(map(tuple, turns)), [[0, 0.8, 0], [0.5, 0, -0.5]], atol=0.01)


def test_a_plane_has_no_circle():
    assert circles(lambda place: place, [[0.3, 0], [-0.3, 0], [0, 0.3], [0, -0.3]]) == []


def test_a_handful_of_constant_frames_is_no_error():
    rows = np.arange(20)
    assert find_circles(np.ones((21, 3)), rows, rows + 1, np.eye(2)[rows % 2], 1) == []
