"""A time column: how long each step took, and the gaps that no step spans."""

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.formats import has_few_values
from gwm_jax.data.frames import not_finite
from gwm_jax.data.increments import are_increments
from gwm_jax.data.log import Log, following, preceding
from gwm_jax.errors import InputError

# A gap is longer than both so many median steps, and so many upper quartiles.
_GAP_MEDIANS, _GAP_QUARTILES = 5.0, 4.0
_PAUSE_MEDIANS = 50.0  # the same among increments, which hold however long a step took
_EVEN = 1e-3  # steps that differ by less than this share differ by rounding
_FEW = 0.3
_SKIPS = 1.5  # median steps, from which a step beside a misplaced row has skipped one


def check(log: Log, sketch: Sketch, _: Assumptions) -> Log:
    if "time" not in log.by_frame or "dt" in log.by_row:
        return log
    stored = log.by_frame["time"]
    # Nanoseconds since 1970 are too many for a float.
    time = (stored if stored.dtype.kind == "f" else stored - stored.min()).astype(float)
    start, end = time[log.source], time[log.target]
    if not np.isfinite(start).all():
        raise not_finite("'time'", log.row[np.argmin(np.isfinite(start))])
    goes_on = ~log.is_last & ~sketch.is_broken(log)
    dt = np.where(np.isnan(end) & goes_on, following(start), end) - start
    is_timed = log.is_kept & np.isfinite(dt)
    inner = dt[is_timed & ~log.is_flagged]
    if not len(inner) or not sketch.is_in_order(log):
        return log.noting("The times are ignored, as the rows do not follow each other.")
    if np.mean(inner < 0) > 1 - _FEW:
        raise InputError("Time runs backwards in most rows. Sort them oldest first.")
    if log.form != "stream" and np.mean(inner <= 0) > _FEW:
        return log.noting("The times are ignored, as they often stand still or go back.")
    if np.mean(inner <= 0) > _FEW:
        raise InputError(
            "Time stands still or goes back in many rows. Sort the rows by episode and time, store "
            "time more finely, or give no time, with --columns=time=."
        )

    median, upper = np.quantile(inner[inner > 0], [0.5, 0.75])
    longest = max(_GAP_MEDIANS * median, _GAP_QUARTILES * upper)
    is_step = is_timed & (dt > 0)
    is_continuous = not has_few_values(log.by_row["action"])
    if is_continuous and (dt[is_step] > longest).any():
        ends, action = np.array([log.source, log.target])[:, is_step], log.by_row["action"][is_step]
        if are_increments(log.frames, ends, action, dt[is_step]):
            longest = max(longest, _PAUSE_MEDIANS * median)
    is_gap = is_timed & ((dt <= 0) | (dt > longest))
    if (is_still := is_timed & (dt == 0) & ~log.is_flagged).any() and is_continuous:
        is_gap |= is_timed & (preceding(is_still) | following(is_still))  # either stamp may be off
    if log.form == "stream" and (inner < 0).any():
        is_gap |= is_timed & _is_out_of_order(start, dt, log.is_last | log.is_flagged, median)
    if not len(usual := dt[is_timed & ~is_gap]):
        raise InputError("No two of its rows are in order. Sort the rows by episode and time.")
    rounding = 2 * np.spacing(np.nanmax(np.abs(stored))) if stored.dtype.kind == "f" else 0
    is_even = np.ptp(usual) <= _EVEN * median + rounding
    if log.form == "pairs":
        # Its next observation was recorded, so only the step's duration is unknown.
        is_timed, is_gap = is_timed & ~is_gap, is_gap & False
    why = f"across a gap in time of over {longest:.3g}, or beside a time that is out of order"
    log = log.cut(is_gap & (log.is_flagged == 0), why)
    if not is_even and is_continuous:
        log = log.cut(
            log.is_kept & ~is_timed, "whose duration is unknown, as no row follows", False
        )
    return log.with_columns(dt=np.where(is_timed & ~is_gap & ~is_even, dt, float(f"{median:.9g}")))


def _is_out_of_order(
    time: np.ndarray, dt: np.ndarray, is_end: np.ndarray, median: float
) -> np.ndarray:
    """(N,) the steps that are not from a row to the next in time.

    The rows are not sorted instead, since it may be their stamps that are misplaced.
    """
    is_back, begins, first = (dt < 0) & ~is_end, preceding(is_end), 0
    marked = np.maximum.accumulate(np.arange(len(time)) * begins)
    for row in np.flatnonzero(is_back).tolist():
        first = max(first, marked[row])
        if -dt[row] > (time[row] - time[first]) / 2:  # the clock starts again
            begins[first := row + 1] = True
    rank = np.argsort(np.lexsort([time, np.cumsum(begins)]))
    skips = (preceding(is_back) | following(is_back)) & (dt > _SKIPS * median)
    return (following(rank) != rank + 1) | skips
