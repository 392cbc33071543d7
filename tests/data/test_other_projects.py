"""Cameras, stores and endings, as robotics and RL projects write them."""

import io
import json
import shutil

import av
import lance
import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import zarr
from PIL import Image

import gwm_jax as gwm
from tests.data import worlds
from tests.data.worlds import assert_faithful, save, transitions

WALKS = worlds.episodes([12] * 3)
PLACE = np.concatenate([each.obs[:-1] for each in WALKS])
MOVE = np.concatenate([each.action for each in WALKS])
ROWS, CUT = np.arange(36), transitions(WALKS, last=False)
GREY = np.uint8(6 * ROWS[:, None, None, None] + np.full((16, 16, 3), 10))
DEPTH = 500 + 40 * ROWS[:, None, None] + np.arange(64 * 64).reshape(64, 64) // 4  # millimetres
CAMERA = "observation.images.top"


def encoded(frame, kind):
    Image.fromarray(frame).save(file := io.BytesIO(), kind)
    return file.getvalue()


def lerobot(folder, features, *files):
    """Version 2, as one episode. Each of `files` has the columns of an equal share of the rows."""
    for name in ("meta", "data"):
        (folder / name).mkdir()
    for number, (columns, rows) in enumerate(zip(files, np.split(ROWS, len(files)), strict=True)):
        usual = {"timestamp": rows / 10, "episode_index": 0 * rows, "action": MOVE[rows].tolist()}
        pyarrow.parquet.write_table(pa.table(usual | columns), folder / f"data/{number}.parquet")
    features = features | {"action": {"dtype": "float32"}}
    info = {"fps": 10, "chunks_size": 9, "video_path": "{video_key}.mp4", "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return gwm.load_data(folder, assume={"checks": "off"})


def write_hevc(path, frames, given, stored, options):
    with av.open(path, "w") as file:
        stream = file.add_stream("hevc", 10, options={"x265-params": f"log-level=none:{options}"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], stored
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=given)))
        file.mux(stream.encode())


@pytest.mark.parametrize("depth", [np.uint16(DEPTH), np.float32(DEPTH / 1000)], ids=["mm", "m"])
def test_a_depth_map_keeps_its_values(tmp_path, depth):
    cells = [{"bytes": encoded(frame, "TIFF")} for frame in depth]
    data = lerobot(tmp_path, {CAMERA: {"dtype": "image"}}, {CAMERA: cells})
    np.testing.assert_array_equal(data.obs[..., 0], depth[:-1])


def test_a_depth_video_is_in_its_own_unit(tmp_path):
    codes = np.log((DEPTH / 1000 + 3.5) / 3.51) / np.log(13.5 / 3.51) * 4095
    frames = np.uint16(codes.round())
    write_hevc(tmp_path / f"{CAMERA}.mp4", frames, "gray12le", "gray12le", "lossless=1")
    about = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}
    about = {f"video.{k}": v for k, v in about.items()} | {"is_depth_map": True, "depth_unit": "mm"}
    feature = {"dtype": "video", "shape": [1, 64, 64], "info": about}
    np.testing.assert_allclose(
        lerobot(tmp_path, {CAMERA: feature}, {}).obs[..., 0], DEPTH[:-1], atol=1.2
    )


def test_each_frame_of_hevc_can_be_read_alone(tmp_path):
    frames = GREY.repeat(4, axis=1).repeat(4, axis=2)
    write_hevc(tmp_path / f"{CAMERA}.mp4", frames, "rgb24", "yuv420p", "keyint=5:qp=4:scenecut=0")
    data = lerobot(tmp_path, {CAMERA: {"dtype": "video", "shape": [64, 64, 3]}}, {})
    np.testing.assert_allclose([data.frames[[n]].mean() for n in ROWS], 6 * ROWS + 10, atol=2.5)


def test_files_may_differ_in_their_type_of_list(tmp_path):
    grids = PLACE.reshape(36, 1, 2)
    kinds = pa.list_(pa.list_(pa.float32())), pa.list_(pa.list_(pa.float32(), 2), 1)
    files = [pa.array(grids[12 * n : 12 * n + 12].tolist(), kind) for n, kind in enumerate(kinds)]
    files.append(pa.FixedShapeTensorArray.from_numpy_ndarray(grids[24:]))
    name = "observation.state"
    data = lerobot(tmp_path, {name: {"dtype": "float32"}}, *({name: each} for each in files))
    np.testing.assert_array_equal(data.obs, grids[:-1])


def test_robomimics_colour_comes_first_and_stray_states_are_left(tmp_path):
    arrays = {"obs/a_depth": np.float32(DEPTH[..., None]), "obs/a_image": GREY, "actions": MOVE}
    arrays = {f"data/demo_0/{k}": v for k, v in (arrays | {"states": np.ones((90, 5))}).items()}
    data = gwm.load_data(save(tmp_path / "demo.hdf5", arrays), assume={"checks": "off"})
    np.testing.assert_array_equal(data.obs, GREY[:-1])
    assert data.state is None


@pytest.mark.parametrize("version", [2, 3])
def test_a_replay_buffer_in_zarr(tmp_path, version):
    root = zarr.open_group(tmp_path / "replay.zarr", mode="w", zarr_format=version)
    arrays = {"data/state": PLACE, "data/action": MOVE, "meta/episode_ends": np.array([12, 24, 36])}
    for name, array in arrays.items():
        root.create_array(name, data=array)
    zipped = shutil.make_archive(tmp_path / "replay.zarr", "zip", tmp_path / "replay.zarr")
    for path in (tmp_path / "replay.zarr", zipped):
        assert_faithful(gwm.load_data(path), CUT, share=1)
    root.create_array("data/img", data=GREY, chunks=(5, 16, 16, 3))
    data = gwm.load_data(tmp_path / "replay.zarr", assume={"checks": "off"})
    np.testing.assert_equal((data.obs, data.state), (GREY[ROWS % 12 < 11], PLACE))


def test_zarr_unpickles_nothing(tmp_path):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    root.create_array("action", data=MOVE)
    root.create_array("obs", shape=PLACE.shape, dtype="f4", compressors=numcodecs.Pickle())
    with pytest.raises(gwm.InputError, match="pickle"):
        gwm.load_data(tmp_path / "a.zarr")


def test_stable_worldmodels_lance_table_and_folder(tmp_path):
    jpegs = [encoded(frame, "JPEG") for frame in GREY]
    columns = {"episode_idx": ROWS // 12, "step_idx": ROWS % 12, "pixels": jpegs}
    lance.write_dataset(pa.table(columns | {"action": MOVE.tolist()}), tmp_path / "set.lance")
    (tmp_path / "set/pixels").mkdir(parents=True)
    for name, array in {"ep_len": [12] * 3, "ep_offset": [0, 12, 24], "action": MOVE}.items():
        np.savez(tmp_path / "set" / name, array)
    for row, jpeg in enumerate(jpegs):
        (tmp_path / f"set/pixels/ep_{row // 12}_step_{row % 12}.jpeg").write_bytes(jpeg)
    for name in ("set.lance", "set"):
        data = gwm.load_data(tmp_path / name, assume={"checks": "off"})
        np.testing.assert_allclose(data.next_obs, GREY[ROWS % 12 > 0], atol=1)
        np.testing.assert_array_equal(data.action, CUT[1])


def test_a_time_limit_among_dones_is_no_ending(tmp_path):
    loop = worlds.environment_loop(WALKS, None)
    data = gwm.load_data(save(tmp_path / "a.npz", loop | {"timeouts": ROWS == 11}))
    assert np.flatnonzero(data.terminal).tolist() == [23, 35]


@pytest.mark.parametrize("usual", [0, -1])
def test_d3rlpys_last_reward_and_ending_are_kept(tmp_path, usual):
    arrays = {}
    for n, (obs, action) in enumerate(WALKS):
        arrays |= {f"observations_{n}": obs[:-1], f"actions_{n}": action, f"terminated_{n}": n > 0}
        arrays[f"rewards_{n}"] = usual + 5.0 * (n > 0) * (np.arange(12)[:, None] == 11)
    data = gwm.load_data(save(tmp_path / "a.h5", arrays))
    assert_faithful(data, CUT, share=1)
    assert np.flatnonzero(data.terminal).tolist() == [21, 32]
    np.testing.assert_array_equal(data.reward, usual + 5 * data.terminal)
    assert sorted(gwm.control.Goal.rewarded(data).obs.tolist()) == sorted(PLACE[[23, 35]].tolist())


def test_a_few_dropouts_are_missing_in_any_layout(tmp_path):
    loop = worlds.environment_loop(WALKS, None)
    loop["obs"][5, 0] = loop["next_obs"][4, 0] = loop["action"][20, 1] = np.nan
    data = gwm.load_data(save(tmp_path / "a.npz", loop))
    assert_faithful(data, transitions(WALKS), share=33 / 36)
