"""Checks of a log against its own evidence. Each knows a fault, and none knows a layout.

A check takes a log, its sketch and the user's assumptions, and returns the log, mended or not.
"""

from gwm_jax.data.checks import (
    alignment,
    endings,
    ends,
    filler,
    interleaving,
    jumps,
    missing,
    timing,
)
from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.frames import finite_rows, not_finite
from gwm_jax.data.log import Log

# In order, each with whether a fault that it finds in a sample must be sought in every frame.
_CHECKS = (
    (filler.unfilled_rows, True),
    (interleaving.check, False),
    (filler.padding, True),
    (filler.repeated_rows, True),
    (timing.check, False),
    (filler.blank_frames, True),
    (missing.readings, False),
    (ends.check, False),
    (jumps.check, True),
    (alignment.check, False),
    (missing.actions, False),
    (endings.check, False),
)


def mend(log: Log, assumed: Assumptions) -> Log:
    for name in log.by_row.keys() & {"terminal", "timeout", "episode"}:
        if not (is_finite := finite_rows(log.by_row[name])).all():
            raise not_finite(f"'{name}'", log.row[is_finite.argmin()])
    sketch = Sketch.of(log, sample=True)
    for check, needs_all in _CHECKS:
        mended = check(log, sketch, assumed)
        if needs_all and sketch.is_sample and len(mended.reading.notes) > len(log.reading.notes):
            sketch = Sketch.of(log, sample=False)
            mended = check(log, sketch, assumed)
        log = mended
    if not sketch.is_sample:
        return log
    return log.noting(
        f"The checks read {sketch.is_seen.sum():,} of {log.frames.shape[0]:,} frames."
    )
