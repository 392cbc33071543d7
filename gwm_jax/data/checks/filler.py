"""Rows and frames that record nothing: unfilled, padded, written twice, or blank."""

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.checks.surprise import Surprise
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.log import NO_FRAME, Log, counted, following, preceding

_LONG_STAY = 32  # rows at the origin with no action, which no real episode ends with by chance
_NEARLY_ALL = 0.9
_CHANCE = 1e-4
# Shares of steps that keep the action before: next to none, and more than a random policy has.
_RARE, _STICKY = 0.02, 0.6


def unfilled_rows(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    """The zeros at the end of a buffer that was saved before it was full."""
    if assumed.checks:
        return log
    is_empty = _is_empty(log, sketch)
    is_junk = np.logical_and.accumulate(is_empty[::-1])[::-1]
    if log.width:
        is_junk = np.repeat(is_junk.reshape(-1, log.width).all(axis=1), log.width)
    if is_junk.all() or not _is_never_real(log, sketch, is_junk):
        return log
    return log.without(is_junk, "of zeros at the end, which were never filled")


def padding(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    """The rows that fill episodes up to one length, where no array gives their own."""
    if log.episodes != "axis":
        return log
    width = np.argmax(log.is_last) + 1
    source, ends = log.source.reshape(-1, width), log.is_flagged.reshape(-1, width)
    # After a flagged end, the final observation may come once before the padding does.
    is_after = np.cumsum(ends, axis=1) > ends
    is_steady = sketch.is_same(source, source[:, -1:]) | ~sketch.is_seen[source]
    is_steady[:, 1:] |= ~is_after[:, :-1]
    is_padded = (is_steady | ~is_after).all(axis=1)
    is_moving = sketch.sees(log) & ~sketch.is_same(log.source, log.target)
    # A single row after the end shows nothing, so it follows the episodes that do.
    is_telling = is_after.sum(axis=1) > 2
    if is_telling.any() and is_padded[is_telling].mean() < _NEARLY_ALL:
        is_padded &= ~(is_moving.reshape(-1, width) & is_after).any(axis=1) & is_telling
    is_junk = (is_after & is_padded[:, None]).ravel()
    is_empty = _is_empty(log, sketch).reshape(-1, width)
    is_zeros = np.logical_and.accumulate(is_empty[:, ::-1], axis=1)[:, ::-1].ravel()
    if not assumed.checks and _is_never_real(log, sketch, is_zeros | is_junk):
        is_junk |= is_zeros
    return log.without(is_junk, "of padding after the episodes' ends", is_mend=False)


def _is_empty(log: Log, sketch: Sketch) -> np.ndarray:
    action = np.nan_to_num(log.by_row["action"].reshape(len(log), -1))
    leads_nowhere = sketch.is_blank[log.target] | (log.target == NO_FRAME)
    return sketch.is_blank[log.source] & leads_nowhere & (action <= 0).all(axis=1)


def _is_never_real(log: Log, sketch: Sketch, is_junk: np.ndarray) -> bool:
    """Whether a blank frame is no state of this world, or these rows are too many to be one."""
    stays = np.sum(is_junk & ~preceding(is_junk))
    if is_junk.sum() >= _LONG_STAY * stays:
        return True
    is_entered = following(is_junk) & ~is_junk
    if np.sum(sketch.is_blank[log.source] & ~is_junk) > np.sum(is_entered):
        return False
    surprise = Surprise(log, sketch, ~is_junk & ~is_entered)
    is_cut_off = is_entered & (log.is_last | ~sketch.is_chained(log))
    return bool(is_cut_off.any()) or surprise.log_odds(is_entered) > 0


def blank_frames(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    """The zeros that some environments return in place of an episode's last observation."""
    is_end = log.is_last | log.is_flagged | sketch.is_broken(log)
    is_entered = log.is_kept & sketch.is_blank[log.target] & ~sketch.is_blank[log.source]
    at_end = is_entered & (is_end | (following(is_end) & sketch.is_chained(log)))
    # Where a blank frame is a state like any other, episodes go on from it.
    goes_on = log.is_kept & sketch.is_blank[log.source] & ~is_end & ~preceding(is_end)
    goes_on |= log.is_kept & sketch.is_blank[log.source] & preceding(is_end) & ~preceding(at_end)
    is_at_ends = at_end.any() and at_end.sum() >= _NEARLY_ALL * (is_entered | goes_on).sum()
    if is_at_ends and not assumed.checks:
        touches = sketch.is_blank[log.source] | sketch.is_blank[log.target]
        surprise = Surprise(log, sketch, ~touches & ~is_end)
        is_left = log.is_kept & sketch.is_blank[log.source] & preceding(at_end)
        is_a_start = surprise.log_odds(is_left) < 0
        is_picture = ObservationFormat.of(log.frames).has_pixels
        if not is_a_start and (is_picture or surprise.log_odds(at_end) >= 0):
            log = log.cut(at_end | is_left, "to or from a blank frame at an episode's end")
    return log


def repeated_rows(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    """Rows that the logger wrote twice. In a stream, each would be a move that did nothing."""
    if assumed.checks or len(log) < 2 or not sketch.is_in_order(log):
        return log
    action = log.by_row["action"].reshape(len(log), -1)
    is_held = ((action == following(action)) | np.isnan(action)).all(axis=1) & ~log.is_last
    is_twin = is_held & _repeats(sketch, log.source)
    is_still = sketch.is_same(log.source, log.target)
    if "time" in log.by_frame:
        time = log.by_frame["time"][log.source]
        is_instant = (time == following(time)) & ~log.is_last
        is_copy = is_twin & is_instant
        is_copy &= is_copy.sum() >= _NEARLY_ALL * is_instant.sum()  # or the clock is coarse
    elif log.form == "stream":
        is_copy = _copies_in_stream(log, sketch, is_held, is_twin & is_still, is_still)
    else:
        # Where episodes are short and start alike, one may well repeat the one before.
        is_copy = is_twin & ~is_still & _repeats(sketch, log.target) & ~log.is_flagged
        is_restart = sketch.is_broken(log) & ~is_copy & ~log.is_last & ~log.is_flagged
        is_copy &= is_copy.sum() > 2 * is_restart.sum() or is_held[~is_copy].mean() < _RARE
    if not is_copy.any():
        return log
    text = f"Left out {counted(int(is_copy.sum()), 'row')} that the next row repeats."
    return log.take(np.flatnonzero(~is_copy)).noting(text, is_mend=True)


def _repeats(sketch: Sketch, frames: np.ndarray) -> np.ndarray:
    return np.append(sketch.is_same(frames[:-1], frames[1:]), False)


def _copies_in_stream(
    log: Log, sketch: Sketch, is_held: np.ndarray, is_twin: np.ndarray, is_still: np.ndarray
) -> np.ndarray:
    """A blocked move stays blocked until the action changes. After a copy, the same one moves."""
    is_seen = sketch.sees(log) & (~log.is_flagged | following(log.is_flagged))
    is_moving = is_seen & ~is_still
    stops = np.flatnonzero(is_seen & is_still & following(is_moving | log.is_last))
    count = int(is_twin[stops].sum())
    if not count or not is_moving.any():
        return np.zeros(len(log), bool)
    chance = is_held[is_moving].mean()
    is_beyond_chance = chance * len(stops) < _RARE * count or (
        count == len(stops) and chance < _STICKY and chance**count < _CHANCE
    )
    run = np.cumsum(~preceding(is_twin))
    is_copy = is_twin & np.isin(run, run[stops[is_twin[stops]]])
    # An idle robot repeats its row too, with an action of zero.
    is_idle = ~log.by_row["action"].reshape(len(log), -1).any(axis=1) & (chance < _RARE)
    return is_copy & ~is_idle & is_beyond_chance
