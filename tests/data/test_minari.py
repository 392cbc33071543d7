import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import gwm_jax as gwm

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAME = "walks/random-v0"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Episodes of 2 and 3 steps, made by Minari itself. `clock` counts the observations."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        EpisodeBuffer(
            id=number,
            observations={
                "clock": np.float32(clock)[:, None],
                "view": np.uint8(10 * clock)[:, None, None, None] + np.zeros((32, 32, 3), np.uint8),
            },
            actions=clock[1:] % 2,
            rewards=clock[1:] / 2,
            terminations=clock[1:] == 2,
            truncations=clock[1:] == 6,
        )
        for number, clock in enumerate([np.arange(3), np.arange(3, 7)])
    ]
    parts = {"clock": spaces.Box(0, 9, (1,)), "view": spaces.Box(0, 255, (32, 32, 3), np.uint8)}
    minari.create_dataset_from_buffers(
        NAME, buffers, observation_space=spaces.Dict(parts), action_space=spaces.Discrete(2)
    )
    return tmp_path / NAME


def test_by_id_or_folder_and_never_across_episodes(folder):
    for path in (NAME, folder, folder / "data", folder / "data" / "main_data.hdf5"):
        data = gwm.load_data(path, keys=["clock"])
        assert data.obs.ravel().tolist() == [0, 1, 3, 4, 5]
        assert data.next_obs.ravel().tolist() == [1, 2, 4, 5, 6]
        assert data.reward.tolist() == [0.5, 1, 2, 2.5, 3]
        assert data.terminal.tolist() == [0, 1, 0, 0, 0]
        assert data.episode.tolist() == [0, 0, 1, 1, 1]


def test_pictures_are_decoded_and_may_come_with_a_vector(folder):
    assert gwm.load_data(NAME, keys=["view"]).obs.shape == (5, 32, 32, 3)
    both = gwm.load_data(NAME).obs
    np.testing.assert_allclose(both[:, 1:].mean(axis=1), 10 * both[:, 0], atol=1)


def test_a_cut_file_is_named(folder):
    file = folder / "data" / "main_data.hdf5"
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(gwm.InputError, match="Minari cannot read"):
        gwm.load_data(NAME)
