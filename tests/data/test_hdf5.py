import h5py
import numpy as np
import pytest

import gwm_jax as gwm


@pytest.fixture
def library_file(tmp_path):
    """Twelve episodes in HOWM's layout, and the transitions that they hold."""
    data = gwm.World("shapes", library=6, transitions=120).collect()
    with h5py.File(tmp_path / "shapes_train.h5", "w") as file:
        file.create_group("obj_vis")
        for number, rows in enumerate(np.arange(120).reshape(12, 10)):
            for key in ("obs", "next_obs"):
                file[f"{number}/{key}"] = getattr(data, key)[rows].transpose(
                    0, 3, 1, 2
                ) / np.float32(255)
            file[f"{number}/action"] = data.action[rows]
            file[f"{number}/ids"] = data.state[data.obs_index[rows], :, 0]
    return tmp_path / "shapes_train.h5", data


def test_episodes_come_in_numerical_order_and_stay_on_disk(library_file):
    path, expected = library_file
    data = gwm.load_data(path)
    assert not isinstance(data.frames, np.ndarray)
    np.testing.assert_allclose(255 * data.next_obs.transpose(0, 2, 3, 1), expected.next_obs, 1e-6)
    for name in ("action", "episode", "scene"):
        np.testing.assert_array_equal(getattr(data, name), getattr(expected, name))


@pytest.mark.slow
def test_the_file_alone_trains_howm(library_file):
    run = gwm.train(gwm.load_data(library_file[0]), steps=2, config={"slot_steps": 2})
    assert (run.config["model"], run.config["split"], run.config["objects"]) == (
        "howm",
        "scenes",
        5,
    )
    assert run.model().encode(np.zeros((3, 50, 50))).binding.shape == (6, 6)


def test_faults_are_named(library_file):
    path = library_file[0]
    with h5py.File(path, "r+") as file:
        file["3/obs"][4, 0, 0, 0] = np.nan
    with pytest.raises(gwm.InputError, match=r"'3/obs'.* NaN or infinity in row 4"):
        gwm.train(gwm.load_data(path))
    path = path.with_name("other.h5")
    with h5py.File(path, "w") as file:
        file["0/obs"] = np.zeros((2, 3))
    with pytest.raises(gwm.InputError, match="no 'action'"):
        gwm.load_data(path)
    path = path.with_name("cut.h5")
    path.write_bytes(library_file[0].read_bytes()[:5000])
    with pytest.raises(gwm.InputError, match="cut short"):
        gwm.load_data(path)
