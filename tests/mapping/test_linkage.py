"""Jointed bodies are read off their frames."""

import numpy as np
import pytest

import gwm_jax as gwm

SIDE = 48
PIXELS = np.arange(SIDE) + 1j * np.arange(SIDE)[:, None]


def arm_log(links, slides=False, steps=600):
    """Each action turns one joint, and the last may slide the base. The state is what they move."""
    rng = np.random.default_rng(links)
    action = rng.uniform(-1, 1, (steps, links + slides))
    state = np.vstack([np.zeros(action.shape[1]), np.cumsum(0.6 * action, axis=0)])
    if slides:
        state[:, -1] = 8 * np.sin(state[:, -1] / 2)
    joint = (SIDE / 2) * (1 + 1j) + slides * state[:, -1, None, None]
    frames = np.clip(3 - np.abs(PIXELS - joint), 0, 1) * slides
    for angle in np.cumsum(state[:, :links], axis=1).T:
        direction = np.exp(1j * angle)[:, None, None]
        local = (PIXELS - joint) / direction
        frames = np.maximum(frames, np.clip(1.5 - np.abs(local - local.real.clip(0, 10)), 0, 1))
        joint = joint + 10 * direction
    frames = (40 + 200 * frames[..., None] * [1, 0.5, 0]).astype(np.uint8)
    return gwm.Transitions(obs=frames[:-1], action=action, next_obs=frames[1:]), state[:-1]


@pytest.mark.slow
@pytest.mark.parametrize(("links", "slides", "group"), [(2, False, "S1xS1"), (1, True, "S1xR1")])
def test_each_joint_is_a_circle_and_a_sliding_base_a_line(links, slides, group):
    data, state = arm_log(links, slides)
    found = gwm.build_map(data)
    assert (str(found.group), found.verdict) == (group, "found")
    for joint in range(links):
        assert gwm.metrics.angle_error(found.poses[:, joint], state[:, joint]) < 5
    if slides:
        assert gwm.metrics.r_squared(found.poses[:, 1:], state[:, 1:]) > 0.99


@pytest.mark.slow
def test_keypoints_learn_a_joint():
    data, state = arm_log(1)
    settings = {"spectral_steps": 300}
    model = gwm.train(data, "S1", encoder="keypoints", steps=200, config=settings).model()
    assert gwm.metrics.angle_error(model.encode(data.obs)[:, 0], state[:, 0]) < 5
