"""A table whose sensors and commands come at different rates, each filling only its own cells."""

import dataclasses

import numpy as np

from gwm_jax.data import scans
from gwm_jax.data.checks.missing import MOST_MISSING
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.data.formats import has_few_values

_BRIEF = 0.5  # of a step's longest command. A briefer one only shows the delay of logging.
_LONG = 1.5  # median steps, from which a reading is missing


def one_row_a_step(piece: Arrays) -> tuple[Arrays, bool]:
    """A row for each reading of the slowest sensor, and whether the table had others.

    Faster sensors give their latest reading. A command holds until the next, and a step's action is
    the mean of those that it spans. What is not known is NaN, or "" among words.
    """
    values = {name: array.load() for name, array in piece.items()}
    seen = [_has_reading(x) for name, x in values.items() if name.split("/")[0] == "obs"]
    has_readings, has_command = np.hstack(seen), _is_filled(values["action"])
    least = min(has_readings.mean(axis=0).min(), has_command.mean(axis=0).min())
    if is_sparse := bool(0 < least < 1 - MOST_MISSING):
        values = _resampled(values, has_readings)
    stored = {
        name: dataclasses.replace(
            Stored.of(name, x), names=piece[name].names, file=piece[name].file
        )
        for name, x in values.items()
    }
    return stored, is_sparse


def _resampled(values: dict[str, np.ndarray], has_readings: np.ndarray) -> dict[str, np.ndarray]:
    # Of sensors that are as slow, the one that reports last has the others' readings fresh.
    slowest = np.lexsort([-has_readings.argmax(axis=0), has_readings.sum(axis=0)])[0]
    order, group = _in_order(values, has_readings[:, slowest])
    values, has_readings = {name: x[order] for name, x in values.items()}, has_readings[order]
    rows, every = np.flatnonzero(has_readings[:, slowest]), np.arange(len(order))
    first = np.flatnonzero(np.diff(group, prepend=-1))[group]
    fresh = np.maximum(np.append(-1, rows[:-1]) + 1, first[rows])
    # Each row's step, or −1 before an episode's first reading.
    step = np.searchsorted(rows, every, "right") - 1
    step = np.where(rows[step] >= first, step, -1)
    is_own = step >= 0
    result = {}
    for name, x in values.items():
        if name == "action":
            # With no clock, a command in a row of its own is for the next reading.
            sensed = np.append(np.flatnonzero(has_readings.any(axis=1)), len(every))
            time = values.get("time", sensed[np.searchsorted(sensed, every)])
            result[name] = _actions(x, time, rows, step, first, is_timed="time" in values)
        elif name in ("reward", "terminal", "timeout", "is_first"):
            result[name] = np.bincount(step[is_own], np.nan_to_num(x[is_own]), len(rows))
        else:
            is_reading = name.split("/")[0] in ("obs", "state")
            result[name] = _latest(x, rows, fresh if is_reading else 0 * rows)
    return result


def _in_order(values: dict[str, np.ndarray], is_frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows by episode and time, and the number of each one's episode in that order."""
    every = np.arange(len(is_frame))
    group = 0 * every
    for name in values.keys() & {"env", "episode"}:
        ids = np.unique(_latest(values[name], every, 0 * every), return_inverse=True)[1]
        group = group * (ids.max() + 1) + ids
    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    order = np.argsort(first[group], kind="stable")
    if "time" in values:
        frames = order[is_frame[order]]
        time, is_inner = values["time"][frames], np.diff(group[frames]) == 0
        if (time[1:] >= time[:-1])[is_inner].all():  # or the clock starts again, unmarked
            order = np.lexsort([values["time"], first[group]])
    return order, np.cumsum(np.diff(group[order], prepend=group[order[0]]) != 0)


def _actions(
    commands: np.ndarray,
    time: np.ndarray,
    rows: np.ndarray,
    step: np.ndarray,
    first: np.ndarray,
    is_timed: bool,
) -> np.ndarray:
    """The action of each of the steps that begin at `rows`."""
    is_filled = _is_filled(commands)
    words, numbers = None, commands.reshape(len(commands), -1)
    if commands.dtype.kind == "U":
        words, codes = np.unique(commands, return_inverse=True)
        numbers = np.where(is_filled, codes[:, None], np.nan)
    held = _latest(numbers, np.arange(len(step)), first).astype(float)
    lasts = np.maximum(np.diff(time.astype(float), append=time[-1]), 0)
    lasts *= np.diff(first, append=0) == 0
    # A stretch of rows with one command, within one step.
    starts = np.flatnonzero(is_filled.any(axis=1) | (np.diff(step, prepend=-2) != 0))
    weight, is_own = np.add.reduceat(lasts, starts) + 1e-30, step[starts] >= 0
    weight, held, owner = weight[is_own], held[starts[is_own]], step[starts[is_own]]
    longest = np.maximum.reduceat(weight, np.searchsorted(owner, np.arange(len(rows))))
    counts = weight >= _BRIEF * longest[owner]
    weight, held, at = (
        weight[counts],
        held[counts],
        np.searchsorted(owner[counts], range(len(rows))),
    )
    mean = np.add.reduceat(weight[:, None] * held, at) / np.add.reduceat(weight, at)[:, None]
    is_one = np.minimum.reduceat(held, at) == np.maximum.reduceat(held, at)
    is_discrete = words is not None or has_few_values(numbers)
    action = np.where(is_one, held[at], np.nan if is_discrete else mean)
    if (is_discrete or not is_timed) and len(rows) > 1:
        spans = np.diff(time[rows])
        action[:-1][spans > _LONG * np.median(spans)] = np.nan
    if words is not None:
        return np.append(words, "")[np.nan_to_num(action[:, 0], nan=-1).astype(int)]
    return action.reshape(len(rows), *commands.shape[1:])


def _latest(values: np.ndarray, rows: np.ndarray, since: np.ndarray) -> np.ndarray:
    """Each entry's last value up to each of `rows`, if that is from `since` or later."""
    if (is_filled := _has_reading(values)).all():
        return values[rows]
    flat, every = values.reshape(len(values), -1), np.arange(len(values), dtype=np.int32)
    last = np.maximum.accumulate(np.where(is_filled, every[:, None], -1))[rows]
    nothing = "" if values.dtype.kind == "U" else np.nan
    latest = np.where(last >= since[:, None], np.take_along_axis(flat, last, 0), nothing)
    return latest.reshape(len(rows), *values.shape[1:])


def _has_reading(values: np.ndarray) -> np.ndarray:
    return _is_filled(scans.with_no_return_as_zero(values))


def _is_filled(values: np.ndarray) -> np.ndarray:
    """(N, D)."""
    flat = values.reshape(len(values), -1)
    return flat != "" if flat.dtype.kind == "U" else ~np.isnan(flat)
