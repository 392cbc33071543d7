"""Arrays with two leading axes: padded episodes (E, T), or a vector environment's steps (T, E).

Stable-Baselines3's replay buffer is the second kind.
"""

import dataclasses

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.files.stored import Arrays, Contents, Stored
from gwm_jax.data.layouts.assembly import assemble, first_of, has, reading_of, require_sound
from gwm_jax.data.log import Log
from gwm_jax.errors import InputError

_FLAGS = ("reward", "terminal", "timeout")
_WHOLE = ("lengths", "ends", "mask", "obs_categories", "action_categories")


def read(contents: Contents, choice: roles.Choice) -> Log | None:
    if contents.is_table or len(contents.pieces) > 1:
        return None
    arrays = contents.pieces[0]
    piece = roles.assign(arrays, choice)
    if "action" not in piece or not _is_batched(piece):
        return None
    (count, width), seen = piece["action"].shape[:2], first_of(piece, "obs").shape[:2]
    is_used = _used(piece, count, width)
    if is_used is None:
        piece = {name: array for name, array in piece.items() if name not in ("lengths", "mask")}
    flat = {
        n: a if n in _WHOLE else _flattened(n, a, (count, width), seen) for n, a in piece.items()
    }
    reading = reading_of("arrays with two leading axes", piece, arrays)
    if seen[0] > count:  # each environment's last observation follows its last action
        log = assemble([flat], reading, np.full(width, count))
        return _by_environment(log, count, width)
    log = assemble([flat], reading, np.full(count, width))
    if is_used is not None:
        return log.without(~is_used.ravel(), "of padding, past the episodes' lengths", False)
    log = log.replace(episodes="axis", width=0 if seen[1] > width else width)
    return _with_ring_position(log, arrays, count, width) if log.width else log


def _is_batched(piece: Arrays) -> bool:
    obs, action = first_of(piece, "obs").shape, piece["action"].shape
    flags = [piece[name].shape for name in _FLAGS if name in piece]
    if min(len(obs), len(action)) < 2 or any(flag[:2] != action[:2] for flag in flags):
        return False
    is_plain = len(action) == 3 or (bool(flags) and action[1] > 1)
    if len(obs) == 2 and not is_plain:
        return False
    if not has(piece, "next_obs") and obs[:2] != action[:2]:
        return obs[:2] == (action[0], action[1] + 1) or (
            obs[:2] == (action[0] + 1, action[1]) and is_plain
        )
    if obs[:2] != action[:2] or is_plain or (flags and has(piece, "next_obs")):
        return obs[:2] == action[:2]
    require_sound([{"action": piece["action"]}])
    values = piece["action"].load()
    is_labels = (values % 1 == 0).all() and not (values.sum(axis=1) == 1).all()
    return bool(is_labels and (has(piece, "next_obs") or action[1] > 1))


def _flattened(name: str, array: Stored, steps: tuple[int, ...], seen: tuple[int, ...]) -> Stored:
    if name in ("episode", "scene") and array.shape == steps[:1]:
        return Stored.of(name, np.repeat(array.load(), steps[1]))
    if array.shape[:2] not in (steps, seen):
        if name == "time" and array.shape[0] == seen[0] and len(array.shape) == 1:
            return Stored.of(name, np.repeat(array.load(), seen[1]))
        raise InputError(
            f"'{name}' has shape {array.shape}; to match 'action', give it {steps} rows."
        )
    return array.flattened()


def _used(piece: Arrays, count: int, width: int) -> np.ndarray | None:
    """(E, T) the rows that are no padding, if an array says which."""
    if "lengths" in piece and piece["lengths"].shape == (count,):
        lengths = piece["lengths"].load()
    elif "mask" in piece and (np.diff((mask := piece["mask"].load() != 0).astype(int)) <= 0).all():
        lengths = mask.sum(axis=1) - (mask.shape[1] - width)
    else:
        return None
    if lengths.max() > first_of(piece, "obs").shape[1]:
        raise InputError(
            f"An episode's length is {lengths.max()}, but the arrays hold {width} steps."
        )
    # Lengths that pass the actions' count the observations.
    return np.arange(width) < lengths[:, None] - (lengths.max() > width)


def _by_environment(log: Log, count: int, width: int) -> Log:
    rows = np.arange(count * width)
    log = log.replace(source=rows, target=rows + width, is_last=rows >= (count - 1) * width)
    log = log.take(rows.reshape(count, width).T.ravel())
    return log.replace(episodes="unlisted").noting(f"It holds {width} environments side by side.")


def _with_ring_position(log: Log, arrays: Arrays, count: int, width: int) -> Log:
    """A full replay buffer's oldest step is at `pos`, so the row before does not lead there."""
    if not all(name in arrays and arrays[name].shape == () for name in ("pos", "full")):
        return log
    ignored = tuple(name for name in log.reading.ignored if name not in ("pos", "full"))
    log = log.replace(reading=dataclasses.replace(log.reading, ignored=ignored))
    position = int(arrays["pos"].load())
    if arrays["full"].load():
        return log.take(np.roll(np.arange(count * width), -position * width))
    is_unfilled = np.arange(count * width) >= position * width
    return log.without(is_unfilled, "of the buffer that were never filled", False)
