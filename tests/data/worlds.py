"""Episodes whose transitions are known, and the ways in which other programs log them."""

from typing import NamedTuple

import gymnasium
import h5py
import numpy as np

import gwm_jax as gwm

COMPASS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Episode(NamedTuple):
    obs: np.ndarray  # T + 1
    action: np.ndarray  # T


def plane(rng, length, teleports=0.0):
    action = rng.uniform(-1, 1, (length, 2)).astype(np.float32)
    obs = [rng.uniform(-40, 40, 2)]
    for move in action:
        obs.append(rng.uniform(-40, 40, 2) if rng.random() < teleports else obs[-1] + move)
    return Episode(np.float32(obs), action)


def grid(rng, length, side=30):
    action, cells = rng.integers(4, size=length), [rng.integers(side, size=2)]
    for move in action:
        cells.append((cells[-1] + COMPASS[move]).clip(0, side - 1))
    return Episode(np.float32(cells), action)


def camera(rng, length):
    """The plane from above, with the point as a soft spot."""
    place, action = plane(rng, length)
    x, y = (np.exp(-(((np.linspace(-50, 50, 12) - p[:, None]) / 15) ** 2)) for p in place.T)
    return Episode(np.uint8(255 * x[:, :, None] * y[:, None]), action)


def vehicle(rng, length):
    return played(gwm.World("vehicle").make(), rng, length)


def pendulum(rng, length):
    return played(gymnasium.make("Pendulum-v1"), rng, length)


def played(env, rng, length):
    env.action_space.seed(int(rng.integers(2**31)))
    obs, action = [env.reset(seed=int(rng.integers(2**31)))[0]], []
    for _ in range(length):
        action.append(env.action_space.sample())
        obs.append(env.step(action[-1])[0])
    return Episode(np.array(obs), np.array(action))


def episodes(lengths=(20,) * 10, world=plane, seed=0, **options):
    rng = np.random.default_rng(seed)
    return [world(rng, length, **options) for length in lengths]


def transitions(some, last=True):
    """(obs, action, next_obs), with or without each episode's last step."""
    end = None if last else -1
    columns = zip(*((o[:-1][:end], a[:end], o[1:][:end]) for o, a in some), strict=True)
    return tuple(map(np.concatenate, columns))


def environment_loop(some, autoreset):
    """One environment's rows as a training loop stores them. With None, it resets by hand."""
    rows = []
    for (obs, action), after in zip(some, [*some[1:], some[0]], strict=True):
        for t, move in enumerate(action):
            done = t == len(action) - 1
            seen = after.obs[0] if done and autoreset == "same_step" else obs[t + 1]
            rows.append((obs[t], move, seen, done))
        if autoreset == "next_step":
            rows.append((obs[-1], after.action[-1], after.obs[0], False))
    names = "obs", "action", "next_obs", "dones"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def arrivals(some, filler=0):
    """A row for every observation, with the action that led to it."""
    action = [np.concatenate([np.full_like(a[:1], filler), a]) for _, a in some]
    number = np.repeat(np.arange(len(some)), list(map(len, action)))
    obs = np.concatenate([o for o, _ in some])
    return {"obs": obs, "action": np.concatenate(action), "episode": number}


def save(path, arrays):
    """In the container that the suffix names; with none, as a folder of .npy files."""
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        path.mkdir()
        for name, array in arrays.items():
            np.save(path / name, array)
    return path


def assert_faithful(data, true, share=0.85):
    """No transition is false, and this share of the true ones is there."""

    def rows(*columns):
        table = np.hstack([np.reshape(c, (len(c), -1)) for c in columns]).astype(np.float32)
        return [row.tobytes() for row in table + 0]

    read, known = rows(data.obs, data.action, data.next_obs), rows(*true)
    assert len(set(read) - set(known)) == 0, data._reading.notes
    assert len(read) >= share * len(known), data._reading.notes
