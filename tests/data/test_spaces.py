"""Gymnasium's spaces, from an environment and from Minari's recording of it."""

import json

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from tests.data import worlds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOX = spaces.Box(-1, 1, (2,))


class Noise(gymnasium.Env):
    def __init__(self, observations=BOX, actions=BOX):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 0.0, False, False, {}


class Walk(Noise):
    def __init__(self):
        super().__init__(spaces.Box(-99, 99, (2,)))

    def reset(self, *, seed=None, options=None):
        self.place = np.full(2, 10 * seed, np.float32)
        return self.place, {}

    def step(self, action):
        self.place = self.place + action
        return self.place, 0.0, False, False, {}


class Spot(Noise):
    def __init__(self, side):
        super().__init__(spaces.Box(0, 255, (side, side, 3), np.uint8))

    def reset(self, *, seed=None, options=None):
        return self.step(np.zeros(2))[0], {}

    def step(self, action):
        return (
            np.full(self.observation_space.shape, 120 + 100 * action[0], np.uint8),
            0,
            False,
            False,
            {},
        )


gymnasium.register("Noise-v0", Noise, disable_env_checker=True)


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Has Minari record six episodes, and gives its folder and their observations and actions."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def run(env, **options):
        collector, some = minari.DataCollector(env, **options), []
        for seed in range(6):
            env.action_space.seed(100 + seed)
            action = [env.action_space.sample() for _ in range(15)]
            obs = [collector.reset(seed=seed)[0], *(collector.step(a)[0] for a in action)]
            some.append((obs, action))
        collector.create_dataset("log-v0")
        return tmp_path / "log-v0", some

    return run


def true(some):
    return worlds.transitions([tuple(map(np.array, episode)) for episode in some])


@pytest.mark.parametrize(
    ("space", "ones", "width"),
    [
        (spaces.Discrete(5, start=-1), 1, 5),
        (spaces.MultiDiscrete([3, 4]), 2, 7),
        (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), 2, 5),
        (spaces.Dict(door=spaces.Discrete(3), keys=spaces.MultiDiscrete([2, 2])), 3, 7),
    ],
    ids=str,
)
def test_a_category_is_one_hot_to_the_model_from_either_source(
    record, tmp_path, space, ones, width
):
    recorded = gwm.load_data(record(Noise(space))[0])
    gwm.save_data(recorded, tmp_path / "again.npz")
    collected = gwm.World("Noise-v0", transitions=90, observations=space).collect()
    for data in (recorded, gwm.load_data(tmp_path / "again.npz"), collected):
        seen = index(data).observations.canonical(data.obs)
        assert seen.shape == (90, width)
        assert np.isin(seen, (0, 1)).all()
        assert (seen.sum(axis=1) == ones).all()


def test_minaris_arrays_are_as_it_recorded_them(record):
    folder, some = record(Noise(spaces.Discrete(9), spaces.MultiDiscrete([3, 2])))
    data = gwm.load_data(folder)
    np.testing.assert_equal((data.obs, data.action, data.next_obs), true(some))


@pytest.mark.parametrize(
    ("space", "is_discrete", "width"),
    [
        (spaces.MultiDiscrete([3, 2]), True, 6),
        (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), True, 6),
        (spaces.Dict(grip=spaces.Discrete(3), push=BOX), False, 5),
    ],
    ids=str,
)
def test_compound_actions_from_either_source(record, space, is_discrete, width):
    collected = gwm.World("Noise-v0", transitions=90, actions=space).collect()
    for data in (gwm.load_data(record(Noise(actions=space))[0]), collected):
        actions = index(data).actions
        assert (actions.is_discrete, actions.width) == (is_discrete, width)


def shorten(folder, rows_by_episode):
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        for number, rows in rows_by_episode.items():
            kept = file.pop(f"episode_{number}/observations")[rows]
            file[f"episode_{number}/observations"] = kept


def test_the_steps_tell_which_observation_an_episode_lacks(record, caplog):
    folder, some = record(Walk())
    shorten(folder, {1: slice(1, None), 4: slice(-1)})
    worlds.assert_faithful(gwm.load_data(folder), true(some), share=88 / 90)
    assert "1 lack the first observation, and 1 the last" in caplog.text


@pytest.mark.parametrize(
    ("rows", "reading"), [(slice(-1), "leads_on"), (slice(1, None), "led_here")]
)
def test_in_noise_nothing_tells_it(record, rows, reading):
    folder, some = record(Noise())
    shorten(folder, {1: rows, 4: rows})
    with pytest.raises(gwm.InputError, match=r"2 lack an observation.*leads_on.*led_here"):
        gwm.load_data(folder)
    worlds.assert_faithful(gwm.load_data(folder, assume={"action": reading}), true(some), 88 / 90)


@pytest.mark.parametrize(("side", "is_jpeg"), [(7, True), (32, True), (32, False)])
def test_pictures_are_read_up_to_jpegs_loss(record, side, is_jpeg):
    folder, some = record(Spot(side), jpeg_encoding=is_jpeg)
    np.testing.assert_allclose(gwm.load_data(folder).next_obs, 1.0 * true(some)[2], atol=is_jpeg)


def test_an_older_set_loads_or_its_version_is_named(record):
    folder, some = record(Spot(32), jpeg_encoding=False)
    path = folder / "data/metadata.json"
    metadata = {k: v for k, v in json.loads(path.read_text()).items() if k != "jpeg_encoding"}
    path.write_text(json.dumps(metadata | {"minari_version": "0.5.2"}))
    worlds.assert_faithful(gwm.load_data(folder), true(some), share=1)
    path.write_text(json.dumps(metadata | {"minari_version": "0.3.1"}))
    with pytest.raises(gwm.InputError, match=r"written by version 0\.3\.1"):
        gwm.load_data(folder)
    path.unlink()  # as before 0.5
    worlds.assert_faithful(gwm.load_data(folder), true(some), share=1)
