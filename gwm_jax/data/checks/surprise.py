"""Whether some steps are jumps: more like a pair of unrelated frames than like the other steps."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from gwm_jax.data.checks.sketch import Sketch, spread
from gwm_jax.data.log import Log, following

CLEAR = 3.0  # log odds
_SAMPLE = 6000
_FEWEST = 8
_BLOCK = 2**16
_MOST_KINDS = 64  # of action, to be read as categories
_MOST_REGRESSORS = 400
_LEAST_JUMP = 0.1  # of the distance between unrelated frames
_LEAST_SCALE = 0.02  # of a feature's range
_RIDGE = 1e-6
_SLOW = 3.0  # a feature is slow if unrelated frames differ in it by so many steps
_MOST_FEATURES = 0.6

# From rows, and the frames that they are said to lead to.
_Size = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Measure(NamedTuple):
    """One size of a step, and the threshold that best tells steps from unrelated frames."""

    size: _Size
    usual: float  # the upper quartile of ordinary steps
    unrelated: float  # the median of unrelated frames
    threshold: float
    false_alarms: float  # the share of ordinary steps above the threshold
    hits: float  # and of unrelated frames

    @property
    def power(self) -> float:
        return self.hits - self.false_alarms


class Surprise:
    """What a log's `ordinary` steps (N,) are like, by length and by a linear model's error."""

    def __init__(self, log: Log, sketch: Sketch, ordinary: np.ndarray) -> None:
        self._log, self._sketch = log, sketch
        self._rows = spread(np.flatnonzero(ordinary & sketch.sees(log)), _SAMPLE)
        self.is_usable = len(self._rows) >= _FEWEST

    @functools.cached_property
    def length(self) -> Measure:
        def size(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return np.linalg.norm(self._change(rows, targets), axis=1)

        return self._measure(size, self._rows)

    @functools.cached_property
    def error(self) -> Measure:
        """Fitted on half of the steps, and measured on the other."""
        rows, log = self._rows[::2], self._log
        # Either row's action may be the one that moves it.
        stored = log.by_row["action"]
        columns, vectors = (stored, following(stored)), action_vectors(stored[self._rows])
        width = self._sketch.features.shape[1] * 2 * vectors(stored[:1]).shape[1]
        is_table = width <= min(_MOST_REGRESSORS, len(rows) // 2)

        def inputs(rows: np.ndarray) -> np.ndarray:
            x = self._sketch.features[log.source[rows]]
            action = np.hstack([vectors(column[rows]) for column in columns])
            mixed = [(x[:, None] * action[:, :, None]).reshape(len(x), -1)] if is_table else []
            return np.hstack([np.ones((len(x), 1), np.float32), x, action, *mixed])

        x, y = inputs(rows).astype(float), self._change(rows, log.target[rows])
        error = np.linalg.norm(y, axis=1)
        for _ in range(3):  # without the jumps that may be among them
            is_inlier = error <= (3 * np.quantile(error, 0.75) or np.inf)
            weights = ridge(x[is_inlier], y[is_inlier])
            error = np.linalg.norm(y - x @ weights, axis=1) + 0.2 * np.linalg.norm(y, axis=1).mean()

        def size(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return np.linalg.norm(self._change(rows, targets) - inputs(rows) @ weights, axis=1)

        return self._measure(size, self._rows[1::2])

    @property
    def best(self) -> Measure:
        """The length, unless the error tells far better: a model may never have met these rows."""
        is_enough = self.length.power > 0.9 or self.length.power + 0.05 > self.error.power
        return self.length if is_enough else self.error

    def sizes(self, measure: Measure, rows: np.ndarray) -> np.ndarray:
        pieces = np.array_split(rows, 1 + len(rows) // _BLOCK)
        return np.concatenate([measure.size(own, self._log.target[own]) for own in pieces])

    def log_odds(self, is_suspect: np.ndarray) -> float:
        """That these steps (N,) are jumps, against their being ordinary. Near 0, nothing tells."""
        rows = spread(np.flatnonzero(is_suspect & self._sketch.sees(self._log)), _SAMPLE)
        if not self.is_usable or not len(rows):
            return 0.0
        above = np.sum(self.sizes(self.best, rows) > self.best.threshold)
        return float(log_odds(self.best, above, len(rows)))

    def are_ordinary(self, is_suspect: np.ndarray) -> bool:
        """Whether these steps (N,) are clearly no jumps, and are predicted as well as others."""
        if self.log_odds(is_suspect) > -CLEAR:
            return False
        rows = spread(np.flatnonzero(is_suspect & self._sketch.sees(self._log)), _SAMPLE)
        limit = 2 * self.error.usual + 0.1 * self.length.usual
        return bool(np.median(self.sizes(self.error, rows)) <= limit)

    def move_everything(self, rows: np.ndarray) -> bool:
        """Whether these steps upset most slow features. A reset does; a bounce or a wrap, few."""
        usual, unrelated, theirs = (
            np.median(np.abs(self._change(own, targets)), axis=0)
            for own, targets in (
                (self._rows, self._log.target[self._rows]),
                (self._rows, self._shuffled(self._rows)),
                (rows, self._log.target[rows]),
            )
        )
        is_slow = unrelated > _SLOW * usual
        return (
            not is_slow.any() or np.mean(theirs[is_slow] > 1.5 * usual[is_slow]) >= _MOST_FEATURES
        )

    @functools.cached_property
    def _gain(self) -> np.ndarray:
        steps = np.abs(self._sketch.change(self._log, self._rows))
        return 1 / np.maximum(np.quantile(steps, 0.75, axis=0), _LEAST_SCALE).astype(np.float32)

    def _change(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        features = self._sketch.features
        return (features[targets] - features[self._log.source[rows]]) * self._gain

    def _shuffled(self, rows: np.ndarray) -> np.ndarray:
        return self._log.target[np.random.default_rng(0).permutation(rows)]

    def _measure(self, size: _Size, rows: np.ndarray) -> Measure:
        real = size(rows, self._log.target[rows])
        repeated = np.resize(rows, max(len(rows), 256))
        false = size(repeated, self._shuffled(repeated))
        usual, unrelated = float(np.quantile(real, 0.75)), float(np.median(false))
        threshold = max(np.sqrt(usual * unrelated), _LEAST_JUMP * unrelated) * (1 + 1e-4)
        shares = ((np.sum(x > threshold) + 1) / (len(x) + 2) for x in (real, false))
        return Measure(size, usual, unrelated, threshold, *shares)


def log_odds(measure: Measure, above: npt.ArrayLike, count: npt.ArrayLike) -> np.ndarray:
    """That `count` steps are jumps, if so many are `above` the measure's threshold."""
    if measure.power < 0.15:
        return np.zeros_like(above, float)
    hits, false_alarms = min(measure.hits, 0.9), max(measure.false_alarms, 0.01)
    return np.multiply(above, np.log(hits / false_alarms)) + np.subtract(count, above) * np.log(
        (1 - hits) / (1 - false_alarms)
    )


def action_vectors(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A map from stored actions to numbers (B, A): one-hot, if `sample` has few kinds."""

    def flat(action: np.ndarray) -> np.ndarray:
        return np.nan_to_num(action.reshape(len(action), -1).astype(np.float32), posinf=0, neginf=0)

    rows = flat(sample)
    kinds = np.unique(rows, axis=0)
    if len(kinds) <= min(_MOST_KINDS, len(rows) // 4):
        return lambda action: (flat(action)[:, None] == kinds).all(axis=2).astype(np.float32)
    centre, spread_ = rows.mean(axis=0), rows.std(axis=0)
    return lambda action: (flat(action) - centre) / np.where(spread_ > 0, spread_, np.inf)


def ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Least-squares weights (P, K), with just enough penalty for columns that repeat others."""
    gram = x.T @ x
    return np.linalg.solve(gram + np.diag(_RIDGE * np.diag(gram) + 1e-9), x.T @ y)
