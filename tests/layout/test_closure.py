import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index, preprocessed_copy
from gwm_jax.layout import closure, copies, gains, holes, pose_graph
from tests.layout import floors


def closed(data):
    """The closure, and the true state at each node of its graph."""
    table, rows = preprocessed_copy(index(data), np.asarray), np.arange(len(data))
    table = copies.merged(table, rows)[0]
    state = np.zeros((table.frames.shape[0], data.state.shape[1]))
    state[table.source], state[table.target] = data.state, data.next_state
    found = closure.close(table, rows)
    return found, state[found.graph.frame]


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
    found, state = closed(gwm.Transitions(**LOGS[name]()))
    (heading,) = found.circles
    np.testing.assert_allclose(heading.turns, [np.pi / 2, -np.pi / 2, 0], atol=1e-6)
    assert found.plane is not None
    assert found.extras.shape[1] == 0
    assert max(floors.errors(heading.values, found.position, state)) < 1e-3


def test_a_lamp_gets_a_coordinate_and_does_not_tear_the_map():
    found, state = closed(gwm.Transitions(**floors.walk(30_000, has_lamp=True)))
    assert max(floors.errors(found.circles[0].values, found.position, state)) < 1e-3
    assert found.extras.shape[1] == 1
    assert gwm.metrics.r_squared(found.extras, state[:, 3:]) > 0.95


@pytest.mark.parametrize(("plan", "rooms"), [(1, 2), (11, 4)])
def test_a_robots_scans_close_its_loops_far_better_than_its_odometry(plan, rooms):
    # Each room of the first looks much the same from two sides, so twice the true turn closes
    # loops too. Half a turn nearly maps the whole of the second onto itself.
    log = gwm.World("lidar", plan=plan, rooms=rooms, transitions=10_000 * rooms).collect()
    found, state = closed(log)
    assert gwm.metrics.angle_error(found.circles[0].values, state[:, 2]) < 3
    assert gwm.metrics.r_squared(found.position, state[:, :2]) > 0.98
    assert gwm.metrics.r_squared(found.reckoned, state[:, :2]) < 0.9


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
    found, state = closed(spinning(is_round=True))
    (circle,) = found.circles
    assert gwm.metrics.angle_error(circle.values, state[:, 0]) < 5


def test_the_same_joint_between_stops_is_a_line():
    found = gwm.discover(spinning(is_round=False))
    assert (found["verdict"], found["latent"]) == ("no_circle", "R1")


def test_noise_closes_no_loop():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(3001, 8))
    data = index(gwm.Transitions(obs=obs[:-1], next_obs=obs[1:], action=rng.integers(3, size=3000)))
    assert closure.close(preprocessed_copy(data, np.asarray), np.arange(3000)) is None


def test_a_teleport_does_not_pull_its_two_ends_together():
    rng, rows = np.random.default_rng(0), []
    for episode, place in enumerate(rng.uniform(0, 30, (150, 2))):
        for action in rng.uniform(-1, 1, (100, 2)):
            after = np.clip(place + action, 0, 30)
            after = 27 + action if after.max() < 8 else after
            rows.append((place, action, place := after, episode))
    obs, action, after, episode = map(np.array, zip(*rows, strict=True))
    arrays = {"obs": obs, "next_obs": after, "state": obs, "next_state": after}
    found, state = closed(gwm.Transitions(action=action, episode=episode, **arrays))
    assert gwm.metrics.r_squared(found.position, state) > 0.99


def test_steps_that_undo_each_other_are_no_half_turns():
    action = np.random.default_rng(0).integers(2, size=3000)
    place, steps = np.append(0, np.cumsum(2 * action - 1)), np.arange(len(action) + 1)
    none = np.zeros(len(action), bool)
    edges = steps[:-1], steps[1:], np.eye(2)[action], none, none
    graph = pose_graph.PoseGraph(steps, place[:, None], *edges, True, False)
    order = np.argsort(place, stable=True)
    returns = np.flatnonzero(np.diff(place[order]) == 0)
    graph = pose_graph.with_pairs(graph, order[returns], order[returns + 1])
    assert gains.find(graph, np.zeros((2, 0))) == []


def test_a_circle_that_winds_twice_round_the_one_in_view_is_dropped(monkeypatch):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(20, 200))
    start, turn = rng.uniform(0, 7, (20, 1)), 0.35 * (1 - 2 * action)
    angle = np.cumsum(np.hstack([start, turn]), axis=1)[..., None] + rng.uniform(0, 7, 64)
    obs = (np.cos(angle) + rng.normal(0, 0.6, angle.shape)).reshape(20, -1, 8, 8, 1)
    ends = {"obs": np.concatenate(obs[:, :-1]), "next_obs": np.concatenate(obs[:, 1:])}
    data = gwm.Transitions(**ends, action=action.ravel(), episode=np.arange(20).repeat(200))
    table, rows = preprocessed_copy(index(data)), np.arange(len(data))
    (circle,) = closure.close(table, rows).circles
    np.testing.assert_allclose(circle.turns, [0.35, -0.35], atol=0.02)
    # What the loops propose if opposite views look alike.
    monkeypatch.setattr(gains, "find", lambda *_: [2 * circle.turns])
    monkeypatch.setattr(holes, "find", lambda _: None)
    assert closure.close(table, rows) is None
