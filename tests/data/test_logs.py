"""Logs as users save them give the transitions of a clean file, or a message."""

import h5py
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data import limits
from tests.data import worlds

EPISODES, STEPS = 3, 4
_RNG = np.random.default_rng(0)
FRAMES = _RNG.normal(size=(EPISODES, STEPS + 1, 2))
ACTION = _RNG.integers(3, size=(EPISODES, STEPS))
CLEAN = {
    "obs": FRAMES[:, :-1].reshape(-1, 2),
    "action": ACTION.ravel(),
    "next_obs": FRAMES[:, 1:].reshape(-1, 2),
}
IS_LAST = np.arange(EPISODES * STEPS) % STEPS == STEPS - 1
D4RL = {
    "observations": CLEAN["obs"],
    "actions": CLEAN["action"],
    "rewards": np.ones(12),
    "terminals": IS_LAST & (np.arange(12) < 4),
    "timeouts": IS_LAST & (np.arange(12) > 4),
}


@pytest.fixture(params=["npz", "hdf5", "folder"])
def stored(request, tmp_path):
    """Saves arrays in each kind of container, and loads them."""

    def load(arrays, **options):
        name = "log" if request.param == "folder" else f"log.{request.param}"
        return gwm.load_data(worlds.save(tmp_path / name, arrays), **options)

    return load


def assert_is_clean(data, rows=slice(None)):
    for name, array in CLEAN.items():
        np.testing.assert_array_equal(getattr(data, name), array[rows])
    np.testing.assert_array_equal(data.episode, np.repeat(range(EPISODES), STEPS)[rows])


def test_d4rl_with_next_observations(stored):
    data = stored(D4RL | {"next_observations": CLEAN["next_obs"], "qpos": np.zeros(5)})
    assert_is_clean(data)
    assert np.flatnonzero(data.terminal).tolist() == [3]


@pytest.mark.parametrize("extra", [{}, {"next_observations": np.roll(CLEAN["obs"], -1, axis=0)}])
def test_no_transition_spans_a_reset(stored, extra):
    assert_is_clean(stored(D4RL | extra), ~IS_LAST)


def test_episodes_with_one_more_observation_than_actions(stored):
    assert_is_clean(stored({"observations": FRAMES, "actions": ACTION}))


def test_padding_after_an_episodes_end_is_left_out(stored):
    frames, ends = FRAMES.copy(), np.zeros((EPISODES, STEPS), bool)
    frames[1, 3:], ends[1, 1] = 0, True
    data = stored({"obs": frames, "action": ACTION, "terminals": ends})
    assert_is_clean(data, np.delete(np.arange(12), [6, 7]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (CLEAN | {"observations": CLEAN["obs"]}, "could be 'obs'. Remove one"),
        (D4RL | {"timeouts": np.zeros(11)}, "'timeout' has shape"),
        (D4RL | {"rewards": np.where(np.arange(12) == 9, np.inf, 0)}, "'reward.* in row 9"),
        ({"observations": CLEAN["obs"], "actions": CLEAN["action"]}, "no 'next_obs'"),
        ({"observations": FRAMES}, "no 'action'"),
        ({"obs": FRAMES, "action": ACTION, "done": ACTION * 0 + [1, 0, 0, 0]}, "episode 0 after"),
    ],
)
def test_unclear_logs_are_refused(stored, arrays, message):
    with pytest.raises(gwm.InputError, match=message):
        stored(arrays)


def test_keys_choose_among_the_parts_of_an_observation(tmp_path):
    arrays = {"actions": CLEAN["action"]}
    for name, obs in (("observations", CLEAN["obs"]), ("next_observations", CLEAN["next_obs"])):
        arrays |= {f"{name}/x": obs[:, :1], f"{name}/y": obs[:, 1:], f"{name}/junk": obs * np.nan}
    np.savez(tmp_path / "log.npz", **arrays)
    data = gwm.load_data(tmp_path / "log.npz", keys=["y", "x"])
    gwm.save_data(data, tmp_path / "again.npz")
    for each in (data, gwm.load_data(tmp_path / "again.npz")):
        np.testing.assert_allclose(each.next_obs, CLEAN["next_obs"], rtol=1e-6)
    with pytest.raises(gwm.InputError, match=r"no key 'z'\. Its keys are"):
        gwm.load_data(tmp_path / "log.npz", keys=["z"])


def test_hdf5_past_the_limit_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("observations", (limits.MAX_BYTES // 1000 + 1, 1000), np.uint8)
    with pytest.raises(gwm.InputError, match="over the limit of 8 GiB"):
        gwm.load_data(tmp_path / "huge.h5")


def test_shards_are_read_as_one_array_in_the_order_of_their_numbers(tmp_path):
    rows = np.arange(12) + np.repeat(range(EPISODES), STEPS)
    arrays = {"obs_index": rows, "next_index": rows + 1, "action": CLEAN["action"]}
    arrays |= {"episode": rows // 5, "frames-2": FRAMES[0], "frames-9": FRAMES[1]}
    for name, array in (arrays | {"frames-10": FRAMES[2]}).items():
        np.save(tmp_path / name, array)
    assert_is_clean(gwm.load_data(tmp_path))
    (tmp_path / "frames-9.npy").write_bytes((tmp_path / "frames-9.npy").read_bytes()[:-8])
    with pytest.raises(gwm.InputError, match=r"frames-9\.npy is empty, cut short"):
        gwm.load_data(tmp_path)
