"""Logs in other projects' layouts, each against the transitions that it really holds."""

import gc
import json
import shutil
from pathlib import Path

import av
import gymnasium
import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import gwm_jax as gwm
from tests.data import worlds
from tests.data.worlds import assert_faithful, save, transitions

OUTSIDE = Path(__file__).parents[1] / "fixtures" / "outside"
WALKS = worlds.episodes()
UNEVEN = worlds.episodes([20, 7, 13, 16, 20, 5, 9, 20, 12, 15])
WHOLE, CUT = transitions(WALKS), transitions(WALKS, last=False)
LOOP = worlds.environment_loop(WALKS, None)
STREAM = {"observations": LOOP["obs"], "actions": LOOP["action"], "rewards": np.zeros(200)}
ROLLED = STREAM | {"next_observations": np.roll(LOOP["obs"], -1, 0), "terminals": LOOP["dones"]}
LATE = worlds.arrivals(WALKS)
IS_FINAL, NEVER = np.arange(210) % 21 == 20, np.zeros(200, bool)
DM_ENV = {"observation": LATE["obs"], "action": LATE["action"], "discount": np.ones(210)}
STEP_TYPE = {"step_type": np.tile([0, *[1] * 19, 2], 10)}


def with_last_action(value):
    return np.where(IS_FINAL[:, None], value, np.roll(LATE["action"], -1, axis=0))


def padded(column, length):
    return np.stack([np.pad(e[column], [(0, length - len(e[column])), (0, 0)]) for e in UNEVEN])


def by_episode(name, **arrays):
    return {
        name.format(number=n, key=key): pick(episode)
        for n, episode in enumerate(WALKS)
        for key, pick in arrays.items()
    }


def replay_buffer(envs, spare=0):
    """Stable-Baselines3's arrays, (steps, envs, ...), in which final observations are true."""
    each = [worlds.episodes((20 + n,) * 10, seed=n) for n in range(envs)]
    loops = [worlds.environment_loop(some, None) for some in each]
    names = {"obs": "observations", "action": "actions", "next_obs": "next_observations"}
    stacked = {key: np.stack([loop[key][:200] for loop in loops], axis=1) for key in loops[0]}
    true = [stacked[key].reshape(-1, 2) for key in names]
    arrays = {names.get(key, key): array for key, array in stacked.items()}
    arrays |= {"timeouts": stacked["dones"], "rewards": np.zeros((200, envs))}
    return {k: np.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)) for k, a in arrays.items()}, true


PADDED = {"obs": padded(0, 21), "action": padded(1, 20)}
LENGTHS = np.array([len(episode.action) for episode in UNEVEN])
SWM = {"observation": LATE["obs"], "ep_len": np.full(10, 21), "ep_offset": np.arange(0, 210, 21)}
CASES = {
    "nan_first.npz": (worlds.arrivals(WALKS, np.nan), WHOLE),
    "zero_first.npz": (LATE, WHOLE),
    "first_rows_dropped.npz": (
        {name: array[~np.roll(IS_FINAL, 1)] for name, array in LATE.items()},
        transitions([(o[1:], a[1:]) for o, a in WALKS]),
    ),
    "exorl_episode.npz": ({k: v[:21] for k, v in DM_ENV.items()}, transitions(WALKS[:1])),
    "vd4rl.hdf5": (DM_ENV | STEP_TYPE, WHOLE),
    "vd4rl_with_timeouts.hdf5": (DM_ENV | STEP_TYPE | {"timeouts": IS_FINAL}, WHOLE),
    "ogbench.npz": (
        {"observations": LATE["obs"], "actions": with_last_action(0.5), "terminals": IS_FINAL},
        WHOLE,
    ),
    "unmarked_time_limit.hdf5": (STREAM | {"terminals": NEVER}, CUT),
    "near_the_goal.hdf5": (
        STREAM | {"timeouts": LOOP["dones"], "terminals": np.arange(200) % 20 >= 13},
        CUT,
    ),
    "terminations.hdf5": (STREAM | {"terminals": LOOP["dones"], "timeouts": NEVER}, CUT),
    "qlearning_dataset.npz": ({name: array[:-1] for name, array in ROLLED.items()}, CUT),
    "qlearning_with_timeouts.npz": (ROLLED | {"timeouts": NEVER}, CUT),
    "d3rlpy.h5": (
        by_episode(
            "{key}_{number}",
            observations=lambda e: e.obs[:-1],
            actions=lambda e: e.action,
            terminated=lambda e: False,
        ),
        CUT,
    ),
    "robomimic.hdf5": (
        by_episode(
            "data/demo_{number}/{key}",
            actions=lambda e: e.action,
            dones=lambda e: np.arange(20) > 15,
            states=lambda e: np.zeros(0),
            **{"obs/eef": lambda e: e.obs[:-1], "next_obs/eef": lambda e: e.obs[1:]},
        )
        | {"mask/train": np.array([b"demo_0"])},
        WHOLE,
    ),
    "stable_worldmodel_0_0_5.h5": (SWM | {"action": with_last_action(np.nan)}, WHOLE),
    "lerobot_columns.npz": (
        {"observation.state": LOOP["obs"], "action": LOOP["action"], "next.done": LOOP["dones"]}
        | {"episode_index": np.arange(200) // 20},
        CUT,
    ),
    "padded_with_lengths.npz": (PADDED | {"seq_lengths": LENGTHS}, transitions(UNEVEN)),
    "padded_with_mask.npz": (
        PADDED | {"mask": np.arange(20) < LENGTHS[:, None]},
        transitions(UNEVEN),
    ),
    "padded_with_zeros.npz": (PADDED, transitions(UNEVEN)),
    "flat_with_lengths.npz": (STREAM | {"episode_lengths": np.full(10, 20)}, CUT),
    "state_alone.npz": (LOOP | {"states": LOOP["obs"]}, WHOLE),
    "parts_by_episode.npz": (
        {
            f"{role}/{part}": LOOP[role].reshape(10, 20, 2)[..., [column]]
            for role in ("obs", "next_obs")
            for column, part in enumerate("xy")
        }
        | {"action": LOOP["action"].reshape(10, 20, 2)},
        WHOLE,
    ),
    "sb3_one_env.npz": replay_buffer(1),
    "sb3_eight_envs.npz": replay_buffer(8),
    "sb3_unfilled.npz": replay_buffer(2, spare=800),
    "sb3_unfilled_with_position.npz": (
        replay_buffer(1, spare=800)[0] | {"pos": 200, "full": False},
        replay_buffer(1)[1],
    ),
    "blank_last_frames.npz": (
        LOOP | {"next_obs": np.where(LOOP["dones"][:, None], 0, LOOP["next_obs"])},
        CUT,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_true_transition_and_no_other(tmp_path, name):
    arrays, true = CASES[name]
    assert_faithful(gwm.load_data(save(tmp_path / name, arrays)), true, share=1)


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_a_folder_has_a_file_for_each_episode(tmp_path, suffix):
    for number in range(10):
        rows = slice(21 * number, 21 * number + 21)
        save(
            tmp_path / f"episode_{number + 5}_20.{suffix}", {k: v[rows] for k, v in DM_ENV.items()}
        )
    data = gwm.load_data(tmp_path)
    np.testing.assert_equal((data.obs, data.action, data.next_obs), WHOLE)
    np.testing.assert_array_equal(data.episode, np.arange(200) // 20)


def vector_log(mode, count, steps):
    """CartPole's rows (steps, count, ...) from Gymnasium itself, and which are no reset."""
    envs = gymnasium.make_vec("CartPole-v1", count, "sync", {"autoreset_mode": mode})
    envs.action_space.seed(1)
    obs, rows = envs.reset(seed=1)[0], []
    for _ in range(steps):
        action = envs.action_space.sample()
        rows.append((obs, action, *envs.step(action)[:4]))
        obs = rows[-1][2]
    names = "obs", "action", "next_obs", "reward", "terminated", "truncated"
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    done = log["terminated"] | log["truncated"]
    return log, ~(np.vstack([done[:1] & False, done[:-1]]) if mode == "NextStep" else done)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("left_out", [(), ("next_obs",), ("reward", "truncated")])
def test_no_transition_of_a_vector_environment_spans_a_reset(tmp_path, mode, count, left_out):
    log, is_real = vector_log(mode, count, 300)
    true = [log[name][is_real] for name in ("obs", "action", "next_obs")]
    flat = {k: v.reshape(-1, *v.shape[2:]) for k, v in log.items() if k not in left_out}
    if "truncated" in left_out:
        flat["dones"] = flat.pop("terminated")
    assert_faithful(gwm.load_data(save(tmp_path / "log.npz", flat)), true, share=0.99)


@pytest.mark.parametrize(
    "name", ["stable_worldmodel.h5", "stable_baselines3.npz", "d3rlpy.h5", "ogbench.npz", "lerobot"]
)
def test_a_file_is_read_as_the_project_that_wrote_it_reads_it(name):
    """`python -m experiments.recorders` made both."""
    data = gwm.load_data(OUTSIDE / name, keys=["state"] if name == "lerobot" else None)
    with np.load(OUTSIDE / f"{Path(name).stem}.true.npz") as true:
        assert_faithful(data, [true[key] for key in ("obs", "action", "next_obs")], share=1)


def test_stable_worldmodels_frames_stay_on_disk_and_may_be_compressed(tmp_path):
    with (
        h5py.File(OUTSIDE / "stable_worldmodel.h5") as old,
        h5py.File(tmp_path / "a.h5", "w") as new,
    ):
        for name in old:
            new.create_dataset(name, data=old[name][()], **hdf5plugin.Blosc())
        pixels, state = old["pixels"][()], old["state"][()]
    data = gwm.load_data(tmp_path / "a.h5")
    assert not isinstance(data.frames, np.ndarray)
    np.testing.assert_array_equal(data.obs[:7], pixels[:7])
    np.testing.assert_array_equal(data.state, state)
    assert gwm.load_data(tmp_path / "a.h5", keys=["proprio"]).obs.shape == (14, 2)


def assert_brightness_counts_the_rows(folder):
    data = gwm.load_data(folder, keys=["observation.images.top"])
    rows = np.delete(np.arange(36), [11, 20, 35])
    np.testing.assert_allclose(data.obs.mean(axis=(1, 2, 3)), 5 * rows, atol=2)
    np.testing.assert_allclose(data.frames[[33, 2, 2]].mean(axis=(1, 2, 3)), [165, 10, 10], atol=2)


def test_lerobots_video_is_in_step_with_its_rows():
    assert_brightness_counts_the_rows(OUTSIDE / "lerobot")
    assert gwm.load_data(OUTSIDE / "lerobot").obs.shape == (33, 64 * 64 * 3 + 2)


def test_lerobots_second_version_has_files_for_each_episode(tmp_path):
    table = pyarrow.parquet.read_table(OUTSIDE / "lerobot/data/chunk-000/file-000.parquet")
    info = json.loads((OUTSIDE / "lerobot/meta/info.json").read_text())
    info["video_path"] = (
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    )
    videos = tmp_path / "videos/chunk-000/observation.images.top"
    for folder in (videos, tmp_path / "meta", tmp_path / "data/chunk-000"):
        folder.mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps(info | {"codebase_version": "v2.1"}))
    for number in range(3):
        own = table.filter(pa.array(table["episode_index"].to_numpy() == number))
        pyarrow.parquet.write_table(own, tmp_path / f"data/chunk-000/episode_{number:06d}.parquet")
        with av.open(videos / f"episode_{number:06d}.mp4", "w") as file:
            stream = file.add_stream("h264", rate=10, width=64, height=64, options={"crf": "5"})
            for row in own["index"].to_pylist():
                picture = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 5 * row, np.uint8))
                file.mux(stream.encode(picture))
            file.mux(stream.encode())
    assert_brightness_counts_the_rows(tmp_path)
    shutil.copy(videos / "episode_000001.mp4", videos / "episode_000002.mp4")
    with pytest.raises(gwm.InputError, match=r"episode_000002\.mp4 is missing, damaged or shorter"):
        gwm.load_data(tmp_path)


def test_a_folder_of_pairs_stays_on_disk(tmp_path):
    data = gwm.load_data(save(tmp_path / "pairs", LOOP))
    assert not isinstance(data.frames, np.ndarray)
    np.testing.assert_equal(
        {name: data.arrays()[name] for name in ("obs", "next_obs")},
        {name: LOOP[name] for name in ("obs", "next_obs")},
    )


@pytest.mark.parametrize("group", ["{}", "data/demo_{}"])
def test_groups_past_the_limit_are_refused_unread(tmp_path, group):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for number in range(3):
            for name, width in {"obs": 100, "next_obs": 100, "action": 1}.items():
                file.create_dataset(f"{group.format(number)}/{name}", (2**22, width), np.float32)
    with pytest.raises(gwm.InputError, match="over the limit of 8 GiB"):
        gwm.load_data(tmp_path / "huge.h5")


def test_a_file_that_was_read_in_is_let_go(tmp_path):
    gc.disable()
    try:
        data = gwm.load_data(save(tmp_path / "log.h5", LOOP))
        save(tmp_path / "log.h5", {"other": np.zeros(1)})
    finally:
        gc.enable()
    assert len(data) == 200
