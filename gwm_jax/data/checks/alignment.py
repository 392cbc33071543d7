"""Whether a row's action leads on to the next row, or led to its own.

An action that leads on is told by the step after its row. One that led here is told by the step
before, beyond all that a policy could have read off the row's observation and the past.
"""

import math
from typing import NamedTuple

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions, ambiguity
from gwm_jax.data.checks.sketch import Sketch, spread
from gwm_jax.data.checks.surprise import Surprise, action_vectors, ridge
from gwm_jax.data.log import NO_FRAME, Log, counted, following, preceding
from gwm_jax.errors import InputError

_SAMPLE = 4000
_FLOOR = 0.01  # of the action's variance, below which nothing is left to explain
_CHANCE = 1e-3
# Shares of the action's unexplained variance: the least that counts, the least that a policy's own
# curvature cannot account for, and the least that overrules a layout's certain convention.
_SLIGHT, _STRONG, _OVERRULING = 0.03, 0.25, 0.5
_RIVAL = 0.75
_FREE = 0.3  # a policy that the past explains less of is mostly random
_CLEAR = 3.5  # standard errors
_SPARE = 0.1  # the share of the steps that may be left out rather than refuse the log
_READINGS = {
    "leads_on": "each row's action was taken after its observation",
    "led_here": "it led to that observation",
}
_ARRIVING = ("action", "reward", "terminal", "dt")


class _Gains(NamedTuple):
    """The share of what is unknown of the action that each explains; 0 if it could be chance."""

    past: float = 0.0  # the row's observation, and the action before
    before: float = 0.0  # the steps before, given the past
    after: float = 0.0  # the step after, given the past
    after_too: float = 0.0  # the step after, given all the rest


class _Fit(NamedTuple):
    variance: float  # of the residual
    freedom: int


def check(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    goes_on = ~log.is_last & ~sketch.is_broken(log)
    if "lacks_frame" in log.by_row:
        return _short_episodes(log, sketch, assumed, goes_on)
    if assumed.action or assumed.checks or not sketch.is_in_order(log):
        alignment, why = assumed.action or log.alignment, "as assumed"
    else:
        alignment, why = _alignment(log, sketch, goes_on)
    if alignment == "leads_on":
        return (
            log.noting(f"Each row's action leads to the next row, {why}.")
            if log.form == "stream"
            else log
        )
    is_mend = log.alignment != alignment and not assumed.action
    log = _shifted(log, np.ones(len(log), bool), goes_on)
    rows = counted(int(log.is_kept.sum()), "action")
    return log.noting(
        f"Moved {rows} back a row: each led to its own row's observation, {why}.", is_mend
    )


def _shifted(log: Log, is_late: np.ndarray, goes_on: np.ndarray) -> Log:
    """With each of these steps given the action, and its outcome, of the row that it reached."""
    names = [n for n in _ARRIVING if n in log.by_row and (n != "dt" or "time" not in log.by_frame)]
    names = names if log.form == "stream" or "lacks_frame" in log.by_row else ["action"]
    columns = {name: log.by_row[name].copy() for name in names}
    for column in columns.values():
        column[is_late] = following(column)[is_late]
    return log.with_columns(**columns).replace(is_kept=log.is_kept & (goes_on | ~is_late))


def _alignment(log: Log, sketch: Sketch, goes_on: np.ndarray) -> tuple[str, str]:
    """The reading, and the evidence for it."""
    action = log.by_row["action"].reshape(len(log), -1)
    is_first, is_missing = ~preceding(goes_on), np.isnan(action).all(axis=1)
    is_first &= ~is_first[np.minimum(np.arange(len(log)) + 1, len(log) - 1)]  # not a lone row
    if is_missing.any() and is_first.any() and is_missing[is_first].all():
        return "led_here", "as every episode's first action is NaN"
    if log.form == "stream" and is_missing[log.is_last].all():
        return "leads_on", "as every episode's last action is NaN"

    gains = _gains(log, sketch, goes_on)
    bar = _OVERRULING if log.is_aligned else _SLIGHT if gains.past < _FREE else _STRONG
    # A policy that is a function of the state leaves its trace in both steps.
    is_late = gains.before >= bar and gains.after < _RIVAL * gains.before
    if is_late and gains.after_too < gains.before / (5 if log.is_aligned else 2):
        return "led_here", "as the steps show"
    if gains.after and not gains.before:
        return "leads_on", "as the steps show"
    if not log.is_aligned and _is_filler(action, is_first):
        return "led_here", "as every episode's first action is a filler"
    if is_late and not log.is_aligned and gains.before >= _STRONG:
        raise ambiguity(
            f"The step before a row explains {gains.before:.0%} of its action, and the step after "
            f"it {gains.after:.0%}.",
            "action",
            **_READINGS,
        )
    if gains.after > 2 * gains.before and log.alignment == "leads_on":
        return "leads_on", "as the steps show"
    _require_order(log, sketch)
    return log.alignment, "by the layout's convention; the steps do not show it"


def _require_order(log: Log, sketch: Sketch) -> None:
    """A stream that nothing marks as one might be any table of observations and actions."""
    marks = {*log.by_row, *log.by_frame} & {"terminal", "timeout", "dt", "time"}
    is_marked = log.episodes != "unlisted" or marks
    if log.form == "stream" and not is_marked and log.alignment == "leads_on":
        surprise = Surprise(log, sketch, log.is_kept)
        if surprise.is_usable and surprise.best.power < 0.15 + 1 / math.sqrt(len(log)):
            raise InputError(
                "The data has no 'next_obs', and its rows do not seem to follow each other. Add "
                "it or, if they do, give --assume=action=leads_on or --assume=action=led_here."
            )


def _is_filler(action: np.ndarray, is_first: np.ndarray) -> bool:
    """Whether every episode begins with zeros, or with a value that is found nowhere else."""
    if not is_first.any():
        return False
    is_like = (action == action[is_first][0]).all(axis=1)
    if not is_like[is_first].all() or is_like[preceding(is_first)].mean() > 0.75:
        return False
    share, count = is_like[~is_first].mean(), int(is_first.sum())
    is_plain = not action[is_first][0].any() or (share == 0 and count > 2)
    return bool(is_plain and count > 1 and share**count < _CHANCE)


def _gains(log: Log, sketch: Sketch, goes_on: np.ndarray) -> _Gains:
    is_step = _without_jumps(log, sketch)
    is_linked = is_step & goes_on
    rows = spread(np.flatnonzero(is_step & preceding(is_linked & preceding(is_linked))), _SAMPLE)
    history = 2
    if len(rows) < is_step.sum() / 4:  # episodes of two or three steps
        rows, history = spread(np.flatnonzero(is_step & preceding(is_linked)), _SAMPLE), 1
    if not len(rows):
        return _Gains()
    stored, describe = log.by_row["action"], _StepFeatures(log, sketch, rows)
    vectors = action_vectors(stored[rows])
    y = vectors(stored[rows]).astype(float)
    past = np.hstack([describe.place(rows), vectors(stored[rows - 1])])
    # Under a force, it takes two steps to show an action.
    before = np.hstack([describe(rows - 1 - back) for back in range(history)])
    total, after = float(np.sum(y.var(axis=0))), describe(rows)
    if not total or len(rows) < 3 + sum(block.shape[1] for block in (past, before, after)):
        return _Gains()

    def fit(*blocks: np.ndarray) -> _Fit:
        x = np.hstack([np.ones((len(rows), 1)), *blocks])
        freedom = len(rows) - x.shape[1]
        return _Fit(float(np.sum((y - x @ ridge(x, y)) ** 2)) / freedom, freedom)

    def gain(small: _Fit, large: _Fit) -> float:
        share = (small.variance - large.variance) / (small.variance + _FLOOR * total)
        return share if share > _SLIGHT and _is_significant(small, large) else 0.0

    plain, late = fit(past), fit(past, before)
    return _Gains(
        gain(fit(), plain),
        gain(plain, late),
        gain(plain, fit(past, after)),
        gain(late, fit(past, before, after)),
    )


def _is_significant(small: _Fit, large: _Fit) -> bool:
    """The F test of two nested fits, by Chernoff's bound on its beta distribution."""
    left = max(large.variance * large.freedom / (small.variance * small.freedom), 1e-30)
    chance = large.freedom / small.freedom  # the share that useless columns would leave
    surprise = chance * math.log(chance / left) + (1 - chance) * math.log((1 - chance) / (1 - left))
    return left < chance and small.freedom / 2 * surprise > -math.log(_CHANCE)


def _without_jumps(log: Log, sketch: Sketch) -> np.ndarray:
    """(N,) the steps to fit on, from the start of the log. One teleport would outweigh many."""
    rows = np.flatnonzero(sketch.sees(log))[: 25 * _SAMPLE]
    is_step = np.zeros(len(log), bool)
    if len(rows):
        lengths = np.linalg.norm(sketch.change(log, rows), axis=1)
        is_step[rows] = lengths <= (3 * np.quantile(lengths, 0.85) or np.inf)
    return is_step


class _StepFeatures:
    """What a linear fit needs to tell an action from its step, in no more columns than rows allow.

    The products of change and place let it follow a move in the body's own frame.
    """

    def __init__(self, log: Log, sketch: Sketch, rows: np.ndarray) -> None:
        self._log, self._sketch = log, sketch
        x = sketch.features[log.source[rows]].astype(float)
        self._centre = x.mean(axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T, bias=True)))
        order = np.flatnonzero(variances > 1e-12 * variances[-1])[::-1]
        self._axes = axes[:, order[: max(2, len(rows) // 12)]]
        self._mixed = min(8, math.isqrt(len(rows) // 40)) if len(rows) >= 160 else 0

    def place(self, rows: np.ndarray) -> np.ndarray:
        x = self._place(rows)
        i, j = np.triu_indices(min(self._mixed, x.shape[1]))
        return np.hstack([x, x[:, i] * x[:, j]])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        change = self._sketch.change(self._log, rows) @ self._axes
        mixed = change[:, : self._mixed, None] * self._place(rows)[:, None, : self._mixed]
        length = np.linalg.norm(change, axis=1, keepdims=True)
        return np.hstack([change, length, mixed.reshape(len(rows), mixed[0].size)])

    def _place(self, rows: np.ndarray) -> np.ndarray:
        return (self._sketch.features[self._log.source[rows]] - self._centre) @ self._axes


def _short_episodes(log: Log, sketch: Sketch, assumed: Assumptions, goes_on: np.ndarray) -> Log:
    """Among whole episodes, those that lack an observation: their last, or their first."""
    is_short, episode = log.by_row["lacks_frame"], np.cumsum(log.is_last) - log.is_last
    count = len(np.unique(episode[is_short]))
    lead = np.full(
        episode[-1] + 1, {"leads_on": np.inf, "led_here": -np.inf}.get(assumed.action or "", 0.0)
    )
    if assumed.checks and not assumed.action:
        lead[:] = np.inf
    elif not assumed.action:
        lead = _lead(log, sketch, is_short, episode)
    is_late, is_unclear = (
        is_short & (lead[episode] < -_CLEAR),
        is_short & (np.abs(lead[episode]) <= _CLEAR),
    )
    if np.sum(is_unclear & log.is_kept) > _SPARE * log.is_kept.sum():
        raise ambiguity(
            f"Of its episodes, {count} lack an observation, and the steps do not show which.",
            "action",
            leads_on="they lack their last",
            led_here="they lack their first",
        )
    log = _shifted(log, is_late, goes_on & (log.target != NO_FRAME))
    log = log.cut(
        is_unclear, "of episodes that lack an observation, which may be the first or last"
    )
    late, known = (len(np.unique(episode[rows])) for rows in (is_late, is_short & ~is_unclear))
    if not known:
        return log
    text = f"Left out a step of {counted(known, 'episode')}: "
    text += f"{late} lack the first observation, and {known - late} the last."
    return log.noting(text, is_mend=True)


def _lead(log: Log, sketch: Sketch, is_short: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """For each episode, by how many standard errors its steps fit their own row's action better."""
    count, is_step = episode[-1] + 1, _without_jumps(log, sketch)
    whole, rows = (
        spread(np.flatnonzero(is_step & ~is_short), _SAMPLE),
        np.flatnonzero(is_step & is_short),
    )
    if len(whole) < 8 or not len(rows):
        return np.zeros(count)
    stored, describe = log.by_row["action"], _StepFeatures(log, sketch, whole)
    vectors = action_vectors(stored[whole])
    x, known = (np.column_stack([np.ones(len(own)), describe(own)]) for own in (rows, whole))
    told = x @ ridge(known, vectors(stored[whole]))
    own, next_ = (np.sum((told - vectors(stored[rows + n])) ** 2, axis=1) for n in (0, 1))
    # Pooled, since a few steps would not show their own spread.
    gain, steps = next_ - own, np.bincount(episode[rows], minlength=count)
    mean = np.bincount(episode[rows], gain, count) / np.maximum(steps, 1)
    return mean * np.sqrt(steps) / (np.std(gain - mean[episode[rows]]) + 1e-9)
