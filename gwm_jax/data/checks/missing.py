"""Readings and commands that are NaN. No step is made from one, and none is made up."""

import numpy as np

from gwm_jax.data import parts
from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.checks.sketch import Sketch, bad_frame
from gwm_jax.data.frames import finite_rows
from gwm_jax.data.log import Log, counted
from gwm_jax.errors import InputError

MOST_MISSING = 0.2  # the share of rows beyond which they are no dropouts


def readings(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    is_finite = sketch.is_finite.copy()
    each = log.frames.parts.values() if isinstance(log.frames, parts.Packed) else [log.frames]
    for part in each if sketch.is_sample else ():
        is_finite[:-1] &= finite_rows(part) if isinstance(part, np.ndarray) else True
    is_lost = log.is_kept & ~(is_finite[log.source] & is_finite[log.target])
    if not is_lost.any():
        return log
    share = max(np.mean(~is_finite[ends[log.is_kept]]) for ends in (log.source, log.target))
    if share > MOST_MISSING or assumed.checks:
        raise _too_many(log.take(np.flatnonzero(log.is_kept)), ~is_finite, share)
    return _without(log, is_lost, "to or from a missing reading")


def actions(log: Log, _: Sketch, assumed: Assumptions) -> Log:
    """Past the limit they stay, and are refused with their row."""
    is_lost = log.is_kept & np.isnan(log.by_row["action"]).reshape(len(log), -1).any(axis=1)
    if not is_lost.any() or is_lost.sum() > MOST_MISSING * log.is_kept.sum() or assumed.checks:
        return log
    return _without(log, is_lost, "whose action is missing")


def _without(log: Log, is_lost: np.ndarray, why: str) -> Log:
    """The episodes go on, unlike those that `Log.cut` parts."""
    text = f"Left out {counted(int(is_lost.sum()), 'step')} {why}."
    return log.replace(is_kept=log.is_kept & ~is_lost).noting(text, is_mend=True)


def _too_many(log: Log, is_bad: np.ndarray, share: float) -> InputError:
    first = log.frames[np.flatnonzero(is_bad)[:1]].ravel()
    columns = log.reading.roles.get("obs", ())
    where = f" It is in {columns[np.argmax(np.isnan(first))]!r}." * (len(columns) == len(first) > 1)
    return InputError(f"{bad_frame(log, is_bad)}{where} In all, {share:.0%} of rows have a gap.")
