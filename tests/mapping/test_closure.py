import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.mapping import pose_graph
from gwm_jax.mapping.loops import gains
from tests.mapping import floors


def shuffled(arrays):
    order = np.random.default_rng(0).permutation(len(arrays["action"]))
    return {name: array[order] for name, array in arrays.items() if name != "episode"}


def noisy(arrays):
    rng = np.random.default_rng(0)
    flat = {name: arrays[name].reshape(len(arrays[name]), -1) for name in ("obs", "next_obs")}
    flat = {name: x + rng.normal(0, 0.01, x.shape) for name, x in flat.items()}
    goes_on = np.flatnonzero(np.diff(arrays["episode"]) == 0)
    flat["obs"][goes_on + 1] = flat["next_obs"][goes_on]
    return arrays | flat


LOGS = {
    "long episodes": floors.walk,
    "short episodes": lambda: floors.walk(length=3),
    "unordered pairs": lambda: shuffled(floors.walk()),
    "slip": lambda: floors.walk(slip=0.1),
    "sensor noise": lambda: noisy(floors.walk(6000)),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_flat_with_inner_walls_is_laid_out_exactly(name):
    log = gwm.Transitions(**LOGS[name]())
    found = gwm.build_map(log)
    assert (str(found.group), found.verdict) == ("SE2", "found")
    assert max(floors.errors(found.poses[:, 2], found.poses[:, :2], log.state)) < 1e-3


def test_a_lamp_gets_a_coordinate_and_does_not_tear_the_map():
    log = gwm.Transitions(**floors.walk(30_000, has_lamp=True))
    found = gwm.build_map(log)
    assert str(found.group) == "SE2xR1"
    assert max(floors.errors(found.poses[:, 2], found.poses[:, :2], log.state)) < 1e-3
    assert gwm.metrics.r_squared(found.poses[:, 3:], log.state[:, 3:]) > 0.95


def spinning(is_round):
    """Torques drive a speed, which moves an angle. It is seen through bumps, as in a picture."""
    rng, centres = np.random.default_rng(0), np.linspace(-np.pi, np.pi, 40, endpoint=False)
    action, (angle, speed) = rng.uniform(-1, 1, (100, 100, 1)), np.zeros((2, 101, 100))
    angle[0] = rng.uniform(-np.pi, np.pi, 100)
    for t, torque in enumerate(action[..., 0]):
        speed[t + 1] = 0.6 * speed[t] + 0.08 * torque
        angle[t + 1] = angle[t] + speed[t + 1]
        angle[t + 1] = angle[t + 1] if is_round else angle[t + 1].clip(-np.pi, np.pi)
    apart = angle.T[..., None] * (1 if is_round else 0.6) - centres
    obs, state = np.exp(20 * (np.cos(apart) - 1)), angle.T[..., None]
    arrays = {"obs": obs[:, :-1], "next_obs": obs[:, 1:], "action": action.swapaxes(0, 1)}
    arrays |= {"state": state[:, :-1], "next_state": state[:, 1:]}
    flat = {name: array.reshape(10_000, -1) for name, array in arrays.items()}
    return gwm.Transitions(**flat, episode=np.arange(10_000) // 100)


def test_a_circle_that_a_torque_turns_through_a_speed():
    found = gwm.build_map(log := spinning(is_round=True))
    assert (str(found.group), found.verdict) == ("S1", "found")
    assert gwm.metrics.angle_error(found.poses[:, 0], log.state[:, 0]) < 5


def test_the_same_joint_between_stops_is_a_line():
    found = gwm.discover(spinning(is_round=False))
    assert (found["verdict"], found["latent"]) == ("no_circle", "R1")


def test_noise_closes_no_loop():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(3001, 8))
    data = gwm.Transitions(obs=obs[:-1], next_obs=obs[1:], action=rng.integers(3, size=3000))
    found = gwm.build_map(data)
    assert (found.verdict, found.candidates[0]["proposer"]) == ("cannot_tell", "plain")


def test_a_teleport_does_not_pull_its_two_ends_together():
    rng, rows = np.random.default_rng(0), []
    for episode, place in enumerate(rng.uniform(0, 30, (150, 2))):
        for action in rng.uniform(-1, 1, (100, 2)):
            after = np.clip(place + action, 0, 30)
            after = 27 + action if after.max() < 8 else after
            rows.append((place, action, place := after, episode))
    obs, action, after, episode = map(np.array, zip(*rows, strict=True))
    arrays = {"obs": obs, "next_obs": after, "state": obs, "next_state": after}
    found = gwm.build_map(gwm.Transitions(action=action, episode=episode, **arrays))
    assert found.verdict == "no_circle" and gwm.metrics.r_squared(found.poses, obs) > 0.99


@pytest.mark.parametrize("teleport", [0, 21])
def test_a_vehicle_that_turns_slowly_is_mapped_with_or_without_a_teleport(teleport):
    rng, rows = np.random.default_rng(0), []
    for episode, state in enumerate(rng.uniform(0, 30, (300, 3))):
        for speed, turn in rng.uniform([-0.9, -0.2], [1.1, 0.2], (100, 2)):
            step = speed * np.array([np.cos(state[2] + turn / 2), np.sin(state[2] + turn / 2)])
            place = np.clip(state[:2] + step, 0, 30)
            after = np.append(place + teleport * (place.max() < 8), state[2] + turn)
            rows.append((state, (speed, turn), state := after, episode))
    state, action, after, episode = map(np.array, zip(*rows, strict=True))
    obs, later = (
        np.column_stack([x[:, :2], np.cos(x[:, 2]), np.sin(x[:, 2])]) for x in (state, after)
    )
    found = gwm.build_map(gwm.Transitions(obs=obs, action=action, next_obs=later, episode=episode))
    assert str(found.group) == "SE2"
    assert gwm.metrics.r_squared(found.poses[:, :2], state[:, :2]) > 0.98


def test_a_turn_is_found_though_every_closure_is_some_degrees_off():
    """As between walls that look alike. A loop through many such closures ends anywhere."""
    rng, turn = np.random.default_rng(0), 0.35
    action = np.repeat(rng.integers(2, size=(60, 40)), 5, axis=1)
    angle = rng.uniform(0, 7, (60, 1)) + turn * np.pad(2 * action - 1, ((0, 0), (1, 0))).cumsum(1)
    frame = np.arange(angle.size).reshape(angle.shape)
    ends = {"obs_index": frame[:, :-1].ravel(), "next_index": frame[:, 1:].ravel()}
    log = gwm.Transitions(frames=frame.reshape(-1, 1), action=action.ravel(), **ends)
    seen = (angle + rng.normal(0, 0.6, angle.shape)).ravel() % (2 * np.pi)
    order = np.argsort(seen)
    pairs = rng.permutation(np.column_stack([order[:-1], order[1:]])).T
    graph = pose_graph.with_pairs(pose_graph.of_moves(index(log), np.arange(len(log))), *pairs)
    slowest = gains.find(graph, np.zeros((2, 0)))[0]
    np.testing.assert_allclose(np.abs(slowest), turn, rtol=0.1)


def test_steps_that_undo_each_other_are_no_half_turns():
    action = np.random.default_rng(0).integers(2, size=3000)
    place, steps = np.append(0, np.cumsum(2 * action - 1)), np.arange(len(action) + 1)
    log = gwm.Transitions(obs=steps[:-1, None], next_obs=steps[1:, None], action=action)
    graph = pose_graph.of_moves(index(log), steps[:-1])
    order = np.argsort(place, stable=True)
    returns = np.flatnonzero(np.diff(place[order]) == 0)
    graph = pose_graph.with_pairs(graph, order[returns], order[returns + 1])
    assert gains.find(graph, np.zeros((2, 0))) == []


def test_a_view_that_is_nearly_the_same_from_behind_is_not_wound_twice():
    rng = np.random.default_rng(0)
    action = rng.uniform(-1, 1, (40, 200, 1))
    angle = np.cumsum(np.hstack([rng.uniform(0, 7, (40, 1, 1)), 0.4 * action]), axis=1)
    obs = np.cos(2 * angle + rng.uniform(0, 7, 64)) + 0.35 * np.cos(angle + rng.uniform(0, 7, 64))
    obs += rng.normal(0, 0.6, obs.shape)
    arrays = {"obs": obs[:, :-1], "next_obs": obs[:, 1:], "action": action}
    log = gwm.Transitions(**{name: np.concatenate(x) for name, x in arrays.items()})
    found = gwm.build_map(log)
    assert str(found.group) == "S1"
    assert gwm.metrics.angle_error(found.poses[:, 0], angle[:, :-1].ravel()) < 5
