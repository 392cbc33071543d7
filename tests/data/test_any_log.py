"""Whatever the world, layout, autoreset, alignment and episode lengths: no false transition."""

import numpy as np
import pytest

import gwm_jax as gwm
from tests.data import worlds

WORLDS = worlds.plane, worlds.grid, worlds.camera, worlds.vehicle, worlds.pendulum
LAYOUTS = "flat", "interleaved", "time_first", "env_first"


def random_log(rng):
    """Arrays, their true transitions, and what they are."""
    world, layout = WORLDS[rng.integers(len(WORLDS))], rng.choice(LAYOUTS)
    autoreset = [None, "same_step", "next_step"][rng.integers(3)]
    has_next, is_late = rng.random(2) < (0.5, 0.3)
    shortest = int(rng.integers(12, 30))
    longest = shortest + int(rng.choice([0, 5, 40]))
    envs, true = [], []
    for _ in range(1 if layout == "flat" else rng.integers(2, 6)):
        some = worlds.episodes(rng.integers(shortest, longest + 1, 14), world, rng.integers(2**31))
        envs.append(worlds.environment_loop(some, autoreset))
        true.append(worlds.transitions(some))
    count = min(len(env["action"]) for env in envs) - int(rng.integers(3, 8))
    arrays = {name: np.stack([env[name][:count] for env in envs], 1) for name in envs[0]}
    share = 0.85 * count * len(envs) / sum(len(env["action"]) for env in envs)
    if not has_next:
        del arrays["next_obs"]
        if is_late:  # each row is written after the step, with the observation that it gave
            late = {name: np.roll(arrays[name], 1, axis=0) for name in ("action", "dones")}
            arrays = {name: array[1:] for name, array in (arrays | late).items()}
    for name, array in arrays.items():
        flat = array.reshape(-1, *array.shape[2:])
        arrays[name] = {"time_first": array, "env_first": array.swapaxes(0, 1)}.get(layout, flat)
    about = world.__name__, layout, autoreset, has_next, is_late, shortest, longest
    return arrays, tuple(map(np.concatenate, zip(*true, strict=True))), share, about


@pytest.mark.parametrize("seed", range(60))
def test_a_random_log_is_read_faithfully(tmp_path, seed):
    rng = np.random.default_rng(seed)
    arrays, true, share, about = random_log(rng)
    print(about)
    path = worlds.save(tmp_path / rng.choice(["log.npz", "log.h5", "log"]), arrays)
    worlds.assert_faithful(gwm.load_data(path), true, share)
