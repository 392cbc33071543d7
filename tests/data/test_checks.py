"""What is mended, what is left alone, and what is refused."""

import gymnasium
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.checks import sketch
from tests.data import worlds
from tests.data.worlds import assert_faithful, transitions


@pytest.fixture
def load(tmp_path):
    return lambda arrays, **options: gwm.load_data(
        worlds.save(tmp_path / "log.npz", arrays), **options
    )


def stream(some, autoreset=None):
    arrays = worlds.environment_loop(some, autoreset)
    del arrays["next_obs"]
    return arrays


def unmarked(some):
    return stream(some) | {"dones": np.zeros(sum(len(e.action) for e in some), bool)}


BUILT_IN = [
    *(gwm.World(name) for name in ("passage", "torus", "minigrid", "polygon")),
    *(gwm.World(name, transitions=2000) for name in ("passage", "minigrid", "polygon")),
    *(gwm.World("torus", transitions=n, goal=(0, 0)) for n in (None, 60, 2000)),
    *(gwm.World(name, transitions=1500) for name in ("vehicle", "gimbal", "drone", "zoom")),
    *(gwm.World(name, transitions=600) for name in ("viewport", "vizdoom", "shapes", "rush_hour")),
    *(gwm.World(name, transitions=1000) for name in ("CartPole-v1", "CliffWalking-v1")),
]


@pytest.mark.parametrize("world", BUILT_IN, ids=repr)
def test_a_built_in_worlds_log_comes_back_as_it_was(tmp_path, caplog, world):
    data = world.collect()
    gwm.save_data(data, tmp_path / "log.npz")
    np.testing.assert_equal(gwm.load_data(tmp_path / "log.npz").arrays(), data.arrays())
    assert not caplog.records


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_a_world_that_teleports_is_no_broken_log(load, caplog, share):
    some, (one,) = (worlds.episodes(n, teleports=share) for n in ((50,) * 40, (3000,)))
    assert len(load(worlds.environment_loop(some, None))) == 2000
    assert len(load(stream(some))) == 1960
    assert len(load({"obs": one.obs, "action": one.action})) == 3000
    assert len(load(unmarked([one]))) == 2999
    assert not caplog.records


def test_an_angle_that_wraps_is_no_reset(load, caplog):
    turn = np.random.default_rng(0).uniform(0.29, 0.31, (600, 1))
    assert len(load({"obs": np.cumsum(turn, 0) % (2 * np.pi) - turn, "action": turn})) == 599
    assert not caplog.records


def test_a_controllers_log_is_not_taken_for_a_late_one(load):
    env, some = gymnasium.make("Pendulum-v1"), []
    for seed in range(20):
        obs, action = [env.reset(seed=seed)[0]], []
        for _ in range(60):
            action.append(np.clip(-3 * obs[-1][1:2] - 0.5 * obs[-1][2:], -2, 2))
            obs.append(env.step(action[-1])[0])
        some.append(worlds.Episode(np.array(obs), np.array(action)))
    assert_faithful(load(stream(some)), transitions(some, last=False), share=1)


def test_a_mend_is_one_warning_with_its_count(load, caplog):
    load(worlds.environment_loop(worlds.episodes(), "next_step"))
    assert caplog.messages == [
        "Left out 10 steps in which the environment only reset (next-step autoreset)."
    ]


def test_unmarked_episodes_of_similar_lengths_are_parted(load):
    some = worlds.episodes(np.random.default_rng(0).integers(15, 35, 20))
    assert_faithful(load(unmarked(some)), transitions(some, last=False), share=1)


def test_a_small_worlds_time_limit_shows_in_its_returns_to_the_start(load):
    rng, some = np.random.default_rng(0), []
    for action in rng.integers(4, size=(20, 30)):
        cells = np.cumsum(np.vstack([[0, 0], worlds.COMPASS[action]]), axis=0) % 5
        some.append(worlds.Episode(np.eye(25)[cells @ [5, 1]], action))
    assert_faithful(load(unmarked(some)), transitions(some, last=False), share=1)


def test_a_lone_jump_may_be_either_so_the_user_is_asked(load):
    some = worlds.episodes([40, 170])
    with pytest.raises(gwm.InputError, match=r"after row 39.*jumps=resets if.*jumps=real if"):
        load(unmarked(some))
    assert_faithful(load(unmarked(some), assume={"jumps": "resets"}), transitions(some, False), 1)
    assert len(load(unmarked(some), assume={"jumps": "real"})) == 209


def test_a_reset_that_no_step_shows_is_asked_about(load):
    rng = np.random.default_rng(0)
    noise = [worlds.Episode(rng.normal(size=(21, 3)), rng.integers(2, size=20)) for _ in range(10)]
    arrays = worlds.environment_loop(noise, "next_step")
    with pytest.raises(gwm.InputError, match=r"reset=same_step if.*reset=next_step if"):
        load(arrays)
    assert_faithful(load(arrays, assume={"reset": "next_step"}), transitions(noise), share=1)
    assert len(load(arrays, assume={"checks": "off"})) == 210


def test_fillers_tell_the_alignment_where_steps_cannot(load):
    rng = np.random.default_rng(0)
    noise = [worlds.Episode(rng.normal(size=(9, 3)), rng.normal(size=(8, 2))) for _ in range(10)]
    for filler in (np.nan, 0):
        assert_faithful(load(worlds.arrivals(noise, filler)), transitions(noise), share=1)


def test_a_robot_that_starts_at_rest_has_no_filler(load):
    some = [(np.vstack([o[:1], o]), np.vstack([0 * a[:1], a])) for o, a in worlds.episodes()]
    some = [worlds.Episode(*each) for each in some]
    assert_faithful(load(stream(some)), transitions(some, last=False), share=1)


def test_rewards_move_with_their_actions(load):
    arrays = worlds.arrivals(worlds.episodes())
    data = load(arrays | {"reward": arrays["action"].sum(axis=1)})
    np.testing.assert_array_equal(data.reward, data.action.sum(axis=1))


@pytest.mark.parametrize("world", [worlds.plane, lambda rng, n: worlds.grid(rng, n, side=10**4)])
@pytest.mark.parametrize("has_next", [False, True])
def test_rows_written_twice_are_read_once(load, caplog, world, has_next):
    some = worlds.episodes(world=world)
    arrays = worlds.environment_loop(some, None) if has_next else stream(some)
    rows = np.sort(np.append(np.arange(200), np.arange(3, 200, 10)))
    data = load({name: array[rows] for name, array in arrays.items()})
    np.testing.assert_equal((data.obs, data.action, data.next_obs), transitions(some, has_next))
    assert caplog.messages == ["Left out 20 rows that the next row repeats."]


def test_blocked_moves_are_no_repeated_rows(load, caplog):
    some = worlds.episodes((50,) * 20, worlds.grid, side=4)
    assert_faithful(load(stream(some)), transitions(some, last=False), share=1)
    assert not caplog.records


def test_a_goal_at_the_origin_is_no_blank_frame(load):
    some = [worlds.Episode(o - o[-1], a) for o, a in worlds.episodes((40,) * 10)]
    assert len(load(worlds.environment_loop(some, None))) == 400


def test_wide_frames_are_sampled_until_a_fault_is_found(load, monkeypatch):
    monkeypatch.setattr(sketch, "_WIDE", 100)
    monkeypatch.setattr(sketch, "_BUDGET", 1)
    some = worlds.episodes((50,) * 60, worlds.camera)
    arrays = worlds.environment_loop(some, None)
    assert "of 6,000 frames" in load(arrays)._reading.notes[-1].text
    arrays["next_obs"][arrays["dones"]] = 0
    assert_faithful(load(arrays), transitions(some, last=False), share=1)
    for autoreset in ("same_step", "next_step"):
        assert_faithful(load(worlds.environment_loop(some, autoreset)), transitions(some), 0.97)
    assert_faithful(load(unmarked(some)), transitions(some, last=False), share=1)
    assert_faithful(load(worlds.arrivals(some)), transitions(some), share=1)


@pytest.mark.parametrize(
    ("assume", "message"), [({"x": 1}, "Choose from"), ({"envs": "a"}, "number")]
)
def test_a_wrong_assumption_is_named(load, assume, message):
    with pytest.raises(gwm.InputError, match=message):
        load({}, assume=assume)
