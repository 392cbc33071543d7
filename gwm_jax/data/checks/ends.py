"""Which step spans the reset that a flag announces, if any does.

After a flagged row, a vector environment resets in the same step or in the next. Some loops store
the flag with the first row of the new episode, and some flags only mean "near the goal".
"""

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions, ambiguity
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.checks.surprise import CLEAR, Surprise
from gwm_jax.data.log import NO_FRAME, Log, counted, following, preceding

_NEARLY_ALL = 0.9
_CHANCE = 0.02
_FEWEST_STARTS = 3
_WHY = {
    "same_step": "from an episode's end to the next one's start (same-step autoreset)",
    "next_step": "in which the environment only reset (next-step autoreset)",
    "flag_starts": "into a flagged row, as the flag marks an episode's start",
}


def check(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    is_end = log.is_flagged | log.is_last
    is_near = is_end | preceding(is_end) | following(is_end)
    is_far = log.is_kept & ~is_near
    surprise = Surprise(log, sketch, is_far if is_far.mean() > 0.25 else ~is_end)
    suspects = _suspects(log, sketch)
    if not suspects.any():
        return log.ending_at(log.is_flagged & (log.form != "stream"))
    reset = assumed.reset
    if reset is None and assumed.checks:
        reset = "same_step" if log.form == "stream" else "none"
    reset = reset or _by_common_start(log, sketch, suspects)
    is_idle = suspects if reset == "none" else np.zeros(len(log), bool)
    if reset is None:
        is_idle = _marking_no_end(log, surprise, suspects)
        if (suspects := suspects & ~is_idle).any():
            reset = _reset(log, surprise, suspects)
    if (is_idle & ~log.is_last).any() and log.form == "stream" and not assumed.reset:
        rows = counted(int(is_idle.sum()), "flagged step")
        log = log.noting(f"Kept {rows} after which the episode plainly goes on.", is_mend=True)
        log = log.with_columns(terminal=log.flag("terminal") & ~is_idle)
    ended = log.ending_at(log.is_flagged & ~suspects & ~is_idle & (log.form != "stream"))
    if reset is None or reset == "none":
        return ended
    if reset == "same_step" and log.form == "stream":
        return ended.ending_at(suspects)  # as streams are usually stored
    if reset == "flag_starts":
        flags = {n: following(log.by_row[n]) for n in ("terminal", "timeout") if n in log.by_row}
        ended, suspects = ended.with_columns(**flags), suspects | (log.is_flagged & log.is_last)
    return ended.cut(_spanning(log, suspects, reset), _WHY[reset])


def _suspects(log: Log, sketch: Sketch) -> np.ndarray:
    """(N,) the ends from which the log goes straight on, so that a reset must lie in some step."""
    if log.form == "stream":
        is_open = log.is_flagged & (log.target != NO_FRAME)
        # A flag on the step into a listed episode's last row marks that end.
        is_settled = following(log.is_last) & (log.episodes == "listed")
        return is_open if (is_open & ~is_settled).any() else is_open & False
    suspects = np.zeros(len(log), bool)
    if not sketch.is_in_order(log):
        return suspects
    is_chained, is_broken = sketch.is_chained(log), sketch.is_broken(log)
    if log.episodes != "listed" and (log.is_flagged & ~log.is_last).any():
        is_broken &= ~log.is_last  # the next row is another environment's
    seen = sketch.digest[log.source[sketch.is_seen[log.source]]]
    is_timeout = log.flag("timeout")
    for kind in (is_timeout, log.flag("terminal") & ~is_timeout, log.is_last & ~log.is_flagged):
        rows = np.flatnonzero(kind & is_chained)
        inner = rows[~log.is_last[rows]]
        if len(rows) >= max(1, _NEARLY_ALL * np.sum(kind & (is_chained | is_broken))):
            # In a small world, an episode may begin where the last one ended by chance.
            shares = [np.mean(seen == each) for each in sketch.digest[log.target[rows[:16]]]]
            is_lucky = np.prod(np.subtract(shares, 1 / len(seen))) > _CHANCE and log.form == "pairs"
            suspects |= kind & ~is_broken & (not is_lucky)
        elif log.episodes != "unlisted":
            suspects[inner] = True
    suspects[-1] &= log.is_flagged[-1]
    return suspects


def _spanning(log: Log, suspects: np.ndarray, reset: str) -> np.ndarray:
    """(N,) the steps that span a reset, under this reading."""
    if reset == "next_step":
        return preceding(suspects & (~log.is_last | (log.episodes == "listed")))
    return suspects if reset == "same_step" else following(suspects) & ~log.is_last


def _by_common_start(log: Log, sketch: Sketch, suspects: np.ndarray) -> str | None:
    """Many worlds always start alike. Then the steps that span a reset land on the first frame."""
    for reset in _WHY:
        landings = log.target[_spanning(log, suspects, reset) & sketch.sees(log)]
        if len(landings) >= _FEWEST_STARTS and sketch.is_same(landings, log.source[:1]).all():
            return reset
    return None


def _marking_no_end(log: Log, surprise: Surprise, suspects: np.ndarray) -> np.ndarray:
    """(N,) the flags round which every step is ordinary. A stream's time limits are all ends."""
    candidates = suspects & ~(log.flag("timeout") & (log.form == "stream"))
    is_inner = following(log.flag("terminal")) & log.flag("terminal") & ~log.is_last
    is_idle = np.zeros(len(log), bool)
    for rows in (candidates & is_inner, candidates & ~is_inner):
        others = (
            _spanning(log, rows, reset) & ~log.is_flagged for reset in ("next_step", "flag_starts")
        )
        if rows.any() and surprise.are_ordinary(rows) and max(map(surprise.log_odds, others)) <= 0:
            is_idle |= rows
    if is_idle.any() and log.form == "stream":  # but for the odd one that is a real end
        rows = np.flatnonzero(is_idle)
        is_idle[rows] = surprise.sizes(surprise.best, rows) <= surprise.best.threshold
    return is_idle


def _reset(log: Log, surprise: Surprise, suspects: np.ndarray) -> str:
    steps = {reset: _spanning(log, suspects, reset) & log.is_kept for reset in _WHY}
    if log.is_aligned and log.form != "stream":
        del steps["flag_starts"]
    if not steps["same_step"].any():
        return "none"
    # Gymnasium gives the step that only resets no reward and no flag.
    reward = log.flag("reward")
    is_unpaid = not (steps["next_step"] & (reward | log.is_flagged)).any()
    chance = np.mean(~reward[log.is_kept]) ** steps["next_step"].sum()
    if not is_unpaid:
        del steps["next_step"]
    elif chance < _CHANCE**2 and surprise.log_odds(steps["next_step"]) > -CLEAR:
        return "next_step"

    odds = {reset: surprise.log_odds(rows) for reset, rows in steps.items()}
    if odds.get("next_step", 0) > CLEAR:
        return "next_step"
    if odds.get("flag_starts", 0) > CLEAR + max(odds["same_step"], 0):
        return "flag_starts"
    if odds["same_step"] > CLEAR or log.form == "stream":
        return "next_step" if odds["same_step"] < 0 < odds.get("next_step", 0) else "same_step"
    if log.episodes == "listed" and not (log.is_last & log.is_flagged & suspects)[:-1].any():
        return "none"
    if odds.get("next_step", -1) < 0 and (log.form == "pairs" or odds["same_step"] > 0):
        return "same_step"  # which at worst loses each episode's last step
    if odds["same_step"] < 0 < odds.get("next_step", 0):
        return "next_step"
    first = int(np.argmax(suspects))
    raise ambiguity(
        f"The observations go straight on in episode {log.is_last[:first].sum()} after its end in "
        f"row {log.row[first]}, and the steps do not show which one spans the reset.",
        "reset",
        same_step="the flagged step leads to the next episode's first observation",
        next_step="the step after it does (Gymnasium's default)",
        none="the flags mark no reset",
    )
