import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data import scans, tiles
from gwm_jax.data.dataset import index
from tests.mapping import floors


def drawn(grid):
    """Each symbol as its own random picture of 4 × 4 pixels."""
    sprites = np.random.default_rng(0).integers(256, size=(11, 6, 4, 4, 3), dtype=np.uint8)
    return sprites[grid[..., 0], grid[..., 1]].swapaxes(2, 3).reshape(len(grid), 32, 36, 3)


@pytest.mark.parametrize(("show", "side"), [(lambda grid: grid, 1), (drawn, 4)])
def test_tiles_are_found_and_keep_every_state_apart(show, side):
    arrays = floors.walk(3000)
    data = index(gwm.Transitions(**arrays | {n: show(arrays[n]) for n in ("obs", "next_obs")}))
    assert tiles.side_of(data) == side
    read, frames = tiles.Tiles.of(data.observations, side), data.frames[data.states()]
    frames = data.observations.canonical(frames)
    assert len(np.unique(read(frames), axis=0)) == len(frames)
    np.testing.assert_array_equal(jax.jit(read)(frames), read(frames))


def test_photographs_have_no_tiles():
    obs = np.random.default_rng(0).integers(256, size=(20, 12, 12, 3), dtype=np.uint8)
    ring = np.arange(200) % 20
    data = gwm.Transitions(obs=obs[ring], next_obs=obs[(ring + 1) % 20], action=0 * ring)
    assert tiles.side_of(index(data)) == 0


def test_a_scan_is_told_from_a_fan_and_from_other_vectors():
    log = gwm.World("lidar", transitions=2000).collect()

    def kind(columns):
        return scans.kind_of(log.obs[:, columns])

    assert kind(np.arange(36)) == "scan"
    assert kind(np.arange(27)) == "fan"
    assert kind(np.random.default_rng(0).permutation(36)) is None
