"""Circles by path integration, for states that never repeat and for continuous actions.

Along a run, a circle's angle is its first value plus the sum of the turns. So the f that we seek,
turned back by that sum, stands still. Over one step a poor linear fit to pixels drowns this in
noise, and any slow function passes for a circle. Over hundreds of steps neither happens.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse

from gwm_jax.layout.features import whitened, with_random_features
from gwm_jax.layout.modes import Mode, clean_turns, independent, reduced

MAX_TRANSITIONS = 40_000
_SEARCH_FEATURES = 96
_STARTS = 12
_LENGTHS = (1, 4, 16, 64, 256)
_MAX_RESIDUAL = 0.3
_WOUND = 2  # the variance of the angle along a run, from which its winding shows
_REFITS = 3
_FEWER_RUNS = 0.8  # for a rung of the ladder to be worth climbing
_SAME_MODE, _SAME_START = 0.25, 0.15  # turns that differ by less than this share are the same
_MOST_ACTIONS, _START_SAMPLE = 16, 10_000
_NEAR_ONE = 1.001  # keeps the merit of an undamped eigenvalue finite
_PREFER_LARGE = 0.75  # the power of a start's mean squared turn that divides its error
_NO_TURN = 1e-3
_SMALL_TURN = 0.15  # of the largest
_AS_GOOD = 1.5  # a residual, over the one with the small turns
# A line's travel is a function of the state to within so many residuals, plus this share of it.
_LINE_RESIDUALS, _LINE_SHARE = 5, 1e-3


class _Runs(NamedTuple):
    """Consecutive transitions in runs, with the M frames of all runs laid end to end."""

    frame: np.ndarray  # (M,)
    travel: np.ndarray  # (M, A) the sum of the actions since the run began, less its mean
    run: np.ndarray  # (M,) which run
    size: np.ndarray  # (R,) frames in each run

    def sums(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each run's sum of `weights` (M,) times `values` (M, ...)."""
        weights = np.ones(len(self.run), np.float32) if weights is None else weights
        layout = weights, np.arange(len(self.run)), np.append(0, np.cumsum(self.size))
        return scipy.sparse.csr_array(layout) @ values

    def centred(self, values: np.ndarray) -> np.ndarray:
        """`values` (M, K) less their mean over each run."""
        return values - (self.sums(values) / self.size[:, None].astype(values.dtype))[self.run]


def find_circles(
    features: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    action: np.ndarray,
    limit: int,
) -> list[Mode]:
    """Up to `limit` independent circles, each turned by `action @ turns`.

    Args:
        features: (F, D), one row for each frame that the transitions name.
        source: (N,) the frame before each transition, in order of time.
        target: (N,) the frame after it.
        action: (N, A) one-hot rows, or continuous actions with a deviation near 1.
        limit: stop after so many.
    """
    rng = np.random.default_rng(0)
    rows = np.concatenate([source, target])
    white = whitened(with_random_features(features, rng), rows, rng, np.float32)
    moment = white[source].T @ white[target]
    slow = white @ np.linalg.eigh(moment + moment.T)[1][:, -_SEARCH_FEATURES:]
    ladder = [_cut(source, target, action, length) for length in _LENGTHS]
    ladder = [b for a, b in zip([None, *ladder], ladder, strict=False) if _is_longer(b, a)]

    def follow(turns: np.ndarray) -> Mode | None:
        """Goes from the shortest runs that wind enough to the longest that keep in phase."""
        spreads = [np.var(runs.travel @ turns) for runs in ladder]
        best = None
        for runs in ladder[min(int(np.searchsorted(spreads, _WOUND)), len(ladder) - 1) :]:
            for _ in range(_REFITS):
                phasors = _unit(_steadiest(slow, runs, turns))
                turns, residual = _fit_turns(phasors, runs, turns)
            if residual > _MAX_RESIDUAL:
                break
            best = runs, Mode(turns, residual, phasors)
        mode = best and _polished(white, *best)
        return mode and best and _straightened(white, slow, best[0], mode)

    starts = _starts(slow[source], slow[target], action)
    modes: list[Mode] = []
    for turns in starts:
        if not any(_is_near(turns, mode.turns, _SAME_MODE) for mode in modes):
            modes += filter(None, [follow(turns)])
    if limit == 1:
        return independent(modes, limit, lambda mode: mode)
    circles = independent(modes, len(modes), lambda mode: mode)
    return reduced(_without_helices(circles, white, ladder[-1])[:limit])


def _cut(source: np.ndarray, target: np.ndarray, action: np.ndarray, length: int) -> _Runs:
    """Runs of at most `length` transitions."""
    row = np.arange(len(source))
    begins = np.append(True, source[1:] != target[:-1])
    run = np.cumsum((row - np.maximum.accumulate(row * begins)) % length == 0) - 1
    frame = np.zeros(len(row) + run[-1] + 1, int)
    steps = np.zeros((len(frame), action.shape[1]))
    frame[row + run], frame[row + run + 1], steps[row + run + 1] = source, target, action
    size = np.bincount(run) + 1
    runs = _Runs(frame, steps.cumsum(axis=0), np.repeat(np.arange(len(size)), size), size)
    return runs._replace(travel=runs.centred(runs.travel))


def _is_longer(runs: _Runs, shorter: _Runs | None) -> bool:
    return shorter is None or len(runs.size) < _FEWER_RUNS * len(shorter.size)


def _is_near(a: np.ndarray, b: np.ndarray, share: float) -> bool:
    return bool(min(np.linalg.norm(a - b), np.linalg.norm(a + b)) < share * np.linalg.norm(b))


def _unit(values: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.angle(values))


def _starts(before: np.ndarray, after: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
    """Rough turns, from the eigenvectors of the least-squares map of each kind of step."""
    vectors = []
    for is_taken in (action > action.mean(axis=0)).T[:_MOST_ACTIONS]:
        x, y = before[is_taken], after[is_taken]
        values, basis = np.linalg.eig(np.linalg.pinv(x.T @ x, 1e-5, hermitian=True) @ (x.T @ y))
        # By how much of the function survives a step, against how far the step turns it.
        merit = np.where(values.imag > 0, np.abs(values.imag) / (_NEAR_ONE - np.abs(values)), -1)
        vectors.append(basis[:, np.argsort(-np.abs(merit) * (merit > 0))[:_STARTS]])
    weights = np.hstack(vectors).astype(np.complex64)
    f, g = (x[:: 1 + len(x) // _START_SAMPLE] @ weights for x in (before, after))
    action = action[:: 1 + len(action) // _START_SAMPLE]
    scored = []
    for overlap in (g * f.conj()).T:
        root = np.sqrt(np.abs(overlap))
        turns = np.linalg.lstsq(action * root[:, None], np.angle(overlap) * root)[0]
        unexplained = np.average(1 - np.cos(np.angle(overlap) - action @ turns), weights=root**2)
        scored.append(
            (unexplained / max(np.mean(np.square(action @ turns)), 1e-9) ** _PREFER_LARGE, turns)
        )
    starts: list[np.ndarray] = []
    for _, turns in sorted(scored, key=lambda pair: pair[0]):
        if np.abs(turns).max() > _NO_TURN and not any(
            _is_near(turns, s, _SAME_START) for s in starts
        ):
            starts.append(turns)
    return starts[:_STARTS]


def _steadiest(features: np.ndarray, runs: _Runs, turns: np.ndarray) -> np.ndarray:
    """The linear function (F,) that stands stillest when it is turned back along the runs."""
    phase, x = (runs.travel @ turns).astype(np.float32), features[runs.frame]
    sums = runs.sums(x, np.cos(phase)) - 1j * runs.sums(x, np.sin(phase))
    matrix = sums.conj().T @ (sums / runs.size[:, None].astype(np.float32))
    weights = scipy.linalg.eigh(matrix, subset_by_index=[len(matrix) - 1] * 2)[1][:, 0]
    return features @ weights.real + 1j * (features @ weights.imag)


def _fit_turns(phasors: np.ndarray, runs: _Runs, turns: np.ndarray) -> tuple[np.ndarray, float]:
    """The turns, near these, that best explain unit `phasors` (F,), and their residual."""
    along = phasors[runs.frame]

    def residual(turns: np.ndarray) -> tuple[float, np.ndarray]:
        turned_back = along * np.exp(-1j * (runs.travel @ turns))
        error = turned_back * _unit(runs.sums(turned_back)).conj()[runs.run]
        return 1 - error.real.mean(), -error.imag @ runs.travel / len(error)

    best = scipy.optimize.minimize(residual, turns, jac=True, method="L-BFGS-B", tol=1e-7)
    return best.x, max(float(best.fun), 0.0)


def _polished(white: np.ndarray, runs: _Runs, mode: Mode) -> Mode | None:
    """The mode refitted on all the features, with integrated values; None if it is no circle."""
    x, turns, phasors = white[runs.frame], mode.turns, mode.values
    for _ in range(_REFITS):
        integrated = np.exp(1j * (runs.travel @ turns))
        integrated *= _unit(runs.sums(phasors[runs.frame] * integrated.conj()))[runs.run]
        fitted = white @ (x.T @ np.stack([integrated.real, integrated.imag], 1).astype(np.float32))
        phasors = _unit(fitted @ [1, 1j])
        turns, residual = _fit_turns(phasors, runs, turns)
    if _is_line(turns, residual, _unexplained(x, runs), runs):
        return None
    values = np.zeros(len(white), complex)
    values[runs.frame] = integrated
    return Mode(clean_turns(turns, residual), residual, values)


def _straightened(white: np.ndarray, slow: np.ndarray, runs: _Runs, mode: Mode) -> Mode:
    """A circle plus a little of a line fits too. Prefers the fit without the small turns."""
    is_large = np.abs(mode.turns) > _SMALL_TURN * np.abs(mode.turns).max()
    if not mode.turns[~is_large].any():
        return mode
    turns = mode.turns * is_large
    rough = Mode(turns, mode.residual, _unit(_steadiest(slow, runs, turns)))
    plain = _polished(white, runs._replace(travel=runs.travel * is_large), rough)
    return plain if plain and plain.residual < _AS_GOOD * mode.residual else mode


def _unexplained(x: np.ndarray, runs: _Runs) -> np.ndarray:
    """The part (M, A) of the runs' travel that no linear function of features (M, K) follows."""
    x = runs.centred(x)
    slope = np.linalg.pinv(x.T @ x, 1e-6, hermitian=True) @ (x.T @ runs.travel.astype(np.float32))
    return runs.travel - x @ slope


def _is_line(turns: np.ndarray, residual: float, unexplained: np.ndarray, runs: _Runs) -> bool:
    """A line can be wound round a circle at any pitch. Unlike a circle, it can be unwound too."""
    error = np.mean(np.square(unexplained @ turns))
    return bool(error < _LINE_RESIDUALS * residual + _LINE_SHARE * np.std(runs.travel @ turns))


def _without_helices(modes: list[Mode], white: np.ndarray, runs: _Runs) -> list[Mode]:
    """Drops each mode that is only earlier ones plus a wound line."""
    unexplained, kept = _unexplained(white[runs.frame], runs), modes[:1]
    for mode in modes[1:]:
        basis = np.stack([each.turns for each in kept], axis=1)
        shares = np.linalg.lstsq(unexplained @ basis, unexplained @ mode.turns)[0]
        if not _is_line(mode.turns - basis @ shares, mode.residual, unexplained, runs):
            kept.append(mode)
    return kept
