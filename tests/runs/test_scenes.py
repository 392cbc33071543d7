"""A new layout in every episode."""

import dataclasses
import math

import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data import backgrounds
from gwm_jax.data.dataset import index
from gwm_jax.methods.scene.space import Scene

FLOOR, WALL, LAVA, GOAL, AGENT, KEY, DOOR = 1, 2, 9, 8, 10, 5, 4
FORWARD, PICK_UP, TOGGLE = 2, 3, 5


def room(*rows):
    """A symbolic frame from a drawing. The agent `>` faces right."""
    tiles = {
        ".": (FLOOR, 0, 0),
        "#": (WALL, 5, 0),
        "~": (LAVA, 0, 0),
        "G": (GOAL, 1, 0),
        ">": (AGENT, 0, 0),
        "k": (KEY, 4, 0),
        "D": (DOOR, 4, 2),
    }
    return np.array([[tiles[each] for each in row] for row in rows], np.uint8)


def successes(policy, goal, name, limit, seeds=range(5)):
    count, key = 0, jax.random.key(0)
    with gwm.World(name, view="grid").make() as env:
        for seed in seeds:
            obs, carry = env.reset(seed=10**6 + seed)[0], policy.init(goal)
            for _ in range(limit):
                carry, action = policy.step(carry, key, obs)
                obs, reward, ended, *_ = env.step(int(action))
                if ended:
                    break
            count += reward > 0
    return count


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    data = gwm.World("MiniGrid-DoorKey-5x5-v0", view="grid", transitions=8000).collect()
    return data, gwm.train(
        data, model="scene", steps=1500, out=tmp_path_factory.mktemp("keys") / "run"
    )


@pytest.mark.slow
def test_it_fetches_a_key_and_opens_a_door_in_a_larger_room_than_any_that_it_saw(keys):
    data, run = keys
    assert (run.config["latent"], run.config["rewrites"]) == ("SE2", True)
    assert run.metrics["verdict"] == ["good"]
    assert run.metrics["probes"]["position_r2"][0] > 0.999
    model = gwm.load(run.path)
    policy, goal = gwm.planner(model, data), gwm.control.Goal.rewarded(data)
    assert successes(policy, goal, "MiniGrid-DoorKey-8x8-v0", 40) == 5

    z = model.encode(room("########", "#>k.D.G#", "########", *["########"] * 5))
    after = model.rollout(z, np.array([FORWARD, PICK_UP, *[FORWARD] * 3, TOGGLE, FORWARD]))
    assert after.pose[:, 0].tolist() == [1, 1, 2, 3, 3, 3, 4]
    # Without the key, the door stays shut.
    z = model.encode(room("########", "#k.>D.G#", "########", *["########"] * 5))
    assert model.rollout(z, np.array([TOGGLE, FORWARD])).pose[:, 0].tolist() == [3, 3]

    larger = gwm.World("MiniGrid-DoorKey-8x8-v0", view="grid", transitions=600).collect()
    assert gwm.evaluate(run.path, larger)["test"]["hits_at_1"][0] > 95
    with pytest.raises(gwm.InputError, match="another height and width"):
        model.encode(np.zeros((8, 8, 4)))


@pytest.mark.slow
def test_a_frame_that_is_not_finite_is_skipped(keys):
    data, run = keys
    policy, key = gwm.planner(run.model(), data), jax.random.key(0)
    start, goal = (room("######", row, *["######"] * 4) for row in ("#>...#", "#...>#"))
    carry = policy.init(goal)
    assert policy.steps_to_go(carry, start) == pytest.approx(3, abs=1e-3)
    carry, first = policy.step(carry, key, start.astype(np.float32))
    carry, second = policy.step(carry, key, np.full(start.shape, np.nan, np.float32))
    assert (first, second, carry.pose.tolist()) == (FORWARD, FORWARD, [3, 1, 0])


@pytest.mark.slow
def test_it_goes_round_lava_from_pixels_with_a_lit_field_of_view():
    def lit(env):
        return env.unwrapped.get_frame(highlight=True, tile_size=4)

    rng, rows = np.random.default_rng(0), []
    with gwm.World("MiniGrid-LavaCrossingS9N1-v0", view="grid").make() as env:
        del env.unwrapped.gen_obs
        for episode in range(120):
            env.reset(seed=episode)
            for action in rng.integers(3, size=40):
                obs, ended = lit(env), env.step(action)[2]
                rows.append((obs, action, lit(env), ended, episode))
                if ended:
                    break
        names = "obs", "action", "next_obs", "terminal", "episode"
        data = gwm.Transitions(
            **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        )
        run = gwm.train(data, "auto", steps=600)
        assert [run.config[n] for n in ("model", "split", "rewrites")] == ["scene", "scenes", False]
        policy = gwm.planner(run.model(), data)
        env.reset(seed=10**6)
        env.unwrapped.agent_pos, env.unwrapped.agent_dir = (7, 6), 0
        carry = policy.init(gwm.control.Goal(lit(env), ignore="angles"))
        env.reset(seed=10**6)
        for _ in range(25):
            carry, action = policy.step(carry, jax.random.key(0), lit(env))
            assert not env.step(int(action))[2]
            if tuple(env.unwrapped.agent_pos) == (7, 6):
                return
    pytest.fail("It never arrived.")


class Yard:
    """A car that is drawn as a wedge, and a wall with a gap, in 32 pixels."""

    def __init__(self, rng, colours=((1, 1, 1), (0, 0, 0), (1, 0, 0))):
        self.y, self.x = np.indices((32, 32))
        self.is_wall = (abs(self.x - 16) < 2) & (abs(self.y - rng.integers(8, 24)) > 4)
        self.is_wall |= np.maximum(abs(self.x - 15.5), abs(self.y - 15.5)) > 14
        self.place = np.array([rng.choice([7.0, 25.0]), rng.uniform(5, 26)])
        self.heading, self.colours = rng.uniform(0, math.tau), np.array(colours, float)

    def seen(self):
        floor, wall, body = self.colours
        x, y = self.x - self.place[0], self.y - self.place[1]
        ahead = x * math.cos(self.heading) + y * math.sin(self.heading)
        alpha = np.exp(-(x**2 + y**2) / 5)[..., None]
        tint = body * (0.7 + 0.3 * np.tanh(ahead))[..., None]
        scene = np.where(self.is_wall[..., None], wall, floor)
        return (255 * (scene + alpha * (tint - scene))).astype(np.uint8)

    def step(self, action):
        place = self.place + action[0] * np.array([math.cos(self.heading), math.sin(self.heading)])
        if np.hypot(self.x - place[0], self.y - place[1])[self.is_wall].min() > 2:
            self.place = place
        self.heading += action[1]


def yard_log(episodes=100, length=50):
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        yard = Yard(rng)
        for action in rng.uniform([-0.5, -0.6], [1.5, 0.6], (length, 2)):
            obs, state = yard.seen(), np.append(yard.place, yard.heading % math.tau)
            yard.step(action)
            rows.append((obs, action, yard.seen(), episode, state))
    names = "obs", "action", "next_obs", "episode", "state"
    return gwm.Transitions(**dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))


@pytest.fixture(scope="module")
def car():
    data = yard_log()
    return data, gwm.train(data, "auto", steps=1000)


@pytest.mark.slow
def test_a_heading_is_learned_from_the_way_that_the_body_moves(car):
    data, run = car
    assert (run.config["model"], run.config["latent"]) == ("scene", "SE2")
    assert run.metrics["probes"]["position_r2"][0] > 0.99
    assert run.metrics["probes"]["heading_error"][0] < 15
    rng, policy = np.random.default_rng(1), gwm.planner(run.model(), data)
    yard = Yard(rng)
    start, yard.place = yard.place, (goal := np.array([32 - yard.place[0], 26]))
    carry, yard.place = policy.init(gwm.control.Goal(yard.seen(), ignore="angles")), start
    for _ in range(60):
        carry, action = policy.step(carry, jax.random.key(0), yard.seen())
        yard.step(np.asarray(action))
        if np.linalg.norm(yard.place - goal) < 1.5:
            return
    pytest.fail(f"It ended at {yard.place}.")


@pytest.mark.slow
def test_the_body_is_found_in_colours_that_it_never_saw(car):
    rng, model = np.random.default_rng(2), car[1].model()
    yards = [Yard(rng, ((0.1, 0.2, 0.5), (0.9, 0.9, 0.2), (0.2, 1, 0.9))) for _ in range(8)]
    found = model.encode(np.stack([yard.seen() for yard in yards])).pose[:, :2]
    assert np.abs(found - np.array([yard.place for yard in yards])).max() < 1


@pytest.mark.parametrize("kinds", [0, 5])
def test_turning_and_moving_a_scene_turns_and_moves_its_prediction(kinds):
    data = index(gwm.Transitions(obs=np.eye(16)[None], action=[[1.0]], next_obs=np.eye(16)[None]))
    settings = {"latent": "SE2", "reach": 2, "kinds": kinds, "rewrites": bool(kinds)}
    network = dataclasses.replace(gwm.methods.named("scene"), **settings).network(
        data.observations, data.actions
    )
    rng, action = np.random.default_rng(0), data.action
    variables = network.init(jax.random.key(0), data.read(data.source), action)
    variables = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f") / 3, variables)
    cells = np.eye(kinds)[rng.integers(kinds, size=(16, 16))] if kinds else rng.random((16, 16, 2))
    pose = np.array([6, 7, math.pi / 2] if kinds else [6.3, 7.6, 0.4])
    motion = np.array([16, 1, math.pi / 2])  # a quarter turn of the frame, and a cell each way

    def moved(z):
        cells = np.roll(np.rot90(z.cells, -1, (1, 2)), (1, 1), (1, 2))
        return Scene(gwm.groups.SE2().compose(motion, z.pose), cells)

    z = Scene(pose[None].astype("f"), cells[None].astype("f"))
    first, second = (network.apply(variables, x, action, method="predict") for x in (z, moved(z)))
    assert network.group.distance(z, first) > 0.1
    assert network.group.distance(moved(first), second) < 1e-3


def test_episodes_in_one_layout_are_held_out_together():
    rows = []
    for episode in range(12):
        for step in range(4):
            frames = np.zeros((2, 9, 9), np.uint8)
            frames[:, episode % 3] = 2  # the wall
            frames[(0, 1), 4 + episode % 5, (step, step + 1)] = 7
            rows.append((frames[0], 0, frames[1], episode))
    names = "obs", "action", "next_obs", "episode"
    data = gwm.Transitions(**dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    assert backgrounds.layouts(index(data)).tolist() == (data.episode % 3).tolist()


def test_episodes_that_differ_only_in_what_the_body_can_move_have_one_layout():
    """A crate at 1, 2 or 3. Only the last two episodes push it, and they link all three places."""
    frames = np.zeros((4, 9, 9), np.uint8)
    frames[range(4), 0, range(4)] = 5
    ends = np.array([(1, 1), (2, 2), (3, 3), (0, 0), (1, 2), (2, 3)])
    obs, next_obs = frames[ends.T]
    data = gwm.Transitions(obs=obs, next_obs=next_obs, action=np.arange(6), episode=np.arange(6))
    assert backgrounds.layouts(index(data)).tolist() == [0, 0, 0, 1, 0, 0]


def test_what_is_no_scene_is_refused():
    with pytest.raises(gwm.InputError, match="single frames or grids"):
        gwm.train(gwm.World("passage").collect(), model="scene")


@pytest.mark.slow
def test_a_right_model_of_a_large_grid_foresees_the_next_frame():
    data = gwm.World("MiniGrid-FourRooms-v0", view="grid", transitions=6000).collect()
    metrics = gwm.train(data, "auto", steps=1000).metrics
    assert metrics["verdict"] == ["good"]
    assert metrics["evidence"][0]["foreseen"] > 0.99
