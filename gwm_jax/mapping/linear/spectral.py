"""Circles as eigenfunctions: complex f with f(s') ≈ exp(iθ_a) f(s) for every action a.

With f linear in whitened features, the best f for given turns θ is the top eigenvector of a small
Hermitian matrix, and the best θ for a given f is a phase. Alternating finds the world's modes.
"""

import math

import numpy as np
import scipy.linalg
import threadpoolctl

from gwm_jax.mapping.features import MAX_FEATURES, whitened
from gwm_jax.mapping.linear import basis
from gwm_jax.mapping.linear.winding import Edges
from gwm_jax.mapping.modes import (
    EXACT,
    HALF_TURN,
    ON_CIRCLE,
    Mode,
    anchored,
    clean_turns,
    independent,
)

_SEARCH_FEATURES = 96
_MAX_STARTS = 96
_MOST_MOMENTS = 2**23  # numbers in a matrix for each action, so many actions get fewer features
MAX_TRANSITIONS = 30_000
_MAX_RESIDUAL = 0.3
_PREFER_STILL = 0.2  # the weight of slowness beside predictability
_SAME_MODE = 0.03  # radians
_MOST_ACTIONS = 16  # whose own maps give starts
_NO_TURN = 0.01
_PREFER_SLOW = 0.02  # added to a start's residual for each radian of its turns
_START_BINS = 20  # to a radian
_ROUNDS = 30
_SETTLED = 1e-5  # radians
_SETTLED_SHARE = 0.003  # the same for each unit of residual
_WIDEST_GAP = 2.5  # the steps of a circle that may be empty


# NumPy and SciPy each bring a pool of threads. Used in turn, each waits on the other's.
@threadpoolctl.threadpool_limits.wrap(1, "blas")
def find_circles(
    features: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    action: np.ndarray,
    action_count: int,
    limit: int | None,
) -> list[Mode]:
    """Independent circles.

    Args:
        features: (F, D), one row a frame. Only the rows that the transitions name affect the fit.
        source: (N,) the frame before each transition.
        target: (N,) the frame after it.
        action: (N,) indices below `action_count`.
        action_count: A.
        limit: how many to give, if need be from modes that no loop is seen to go round. With None,
            all that one does go round.
    """
    rng = np.random.default_rng(0)
    most = min(MAX_FEATURES, math.isqrt(_MOST_MOMENTS // action_count))
    white = whitened(features, np.concatenate([source, target]), most=most)
    moments = _cross_moments(white[source], white[target], action, action_count)
    before = _cross_moments(white[source], white[source], action, action_count)
    # Searching among the slowest of the predictable features is quick.
    shares = np.maximum(np.bincount(action, minlength=action_count), 1) / len(action)
    merit = moments @ moments.mT / shares[:, None, None] + _PREFER_STILL * (moments + moments.mT)
    slow = np.linalg.eigh(merit.sum(axis=0))[1][:, -_SEARCH_FEATURES:]
    small, maps = slow.T @ moments @ slow, np.linalg.pinv(before, 1e-8, hermitian=True) @ moments
    # Otherwise a quiet mix of two neighbouring harmonics would beat either.
    noise = np.eye(white.shape[1]) - (before + moments.mT @ maps).sum(axis=0) / 2

    seen = np.union1d(source, target)

    def mode(weights: np.ndarray, residual: float) -> Mode:
        values = white @ weights.real + 1j * (white @ weights.imag)
        turns = clean_turns(_turns(moments, weights), residual)
        return anchored(Mode(turns, residual, values), source)

    def refine(rough: Mode) -> Mode:
        is_whole = white.shape[1] <= _SEARCH_FEATURES or rough.residual < EXACT
        return rough if is_whole else mode(*_alternate(moments, noise, rough.turns))

    modes: list[Mode] = []
    for turns in _starts(small, slow.T @ before @ slow, rng):
        if not any(_is_near(turns, other.turns, _SAME_MODE) for other in modes):
            weights, residual = _alternate(small, slow.T @ noise @ slow, turns)
            if residual < _MAX_RESIDUAL:
                modes.append(mode(slow @ weights, residual))
    modes = [m for m in modes if m.turns.any() and _goes_round(m, seen)]
    edges = Edges(white, source, target)
    winding = [m for m in modes if edges.winds(m, action)]
    circles = basis.simplest(winding, lambda mode, known: edges.drifts(mode, known, action))
    if limit is None:
        return basis.merged(circles)
    circles = basis.merged(circles) if len(circles) > limit else circles
    circles = sorted(circles, key=lambda circle: max(circle.residual, EXACT))[:limit]
    # Alternating signs nearly fit any chain of states, so a period of 2 must fit exactly.
    guesses = [m for m in modes if m.period > HALF_TURN or m.residual < EXACT]
    return independent(guesses, limit, refine, [refine(circle) for circle in circles])


def _is_near(a: np.ndarray, b: np.ndarray, radians: float) -> bool:
    return any(np.abs(np.exp(1j * a) - np.exp(1j * c)).max() < radians for c in (b, -b))


def _cross_moments(x: np.ndarray, y: np.ndarray, action: np.ndarray, count: int) -> np.ndarray:
    """(A, K, K): each action's part of the mean of x yᵀ."""
    return np.stack([x[action == a].T @ y[action == a] for a in range(count)]) / len(x)


def _turns(moments: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.angle((moments @ weights.real + 1j * (moments @ weights.imag)) @ weights.conj())


def _starts(moments: np.ndarray, before: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Turns to start from: those of the eigenvectors of each action's least-squares map."""
    maps = np.linalg.pinv(before, rcond=1e-8, hermitian=True) @ moments
    mixes = np.tensordot(rng.dirichlet(np.ones(len(maps)), 2), maps, 1)
    scored: dict[bytes, tuple[float, np.ndarray]] = {}
    for matrix in (*mixes, *maps[:_MOST_ACTIONS]):
        values, vectors = np.linalg.eig(matrix)
        vectors = vectors[:, values.imag >= 0]
        overlaps = np.einsum("kv,akv->va", vectors.conj(), moments @ vectors)
        for turns, fit in zip(np.angle(overlaps), np.abs(overlaps).sum(1), strict=True):
            if np.abs(turns).max() > _NO_TURN:
                # Among equally good starts, slow ones are the fundamentals.
                score = 1 - fit + _PREFER_SLOW * np.linalg.norm(turns)
                name = (np.round(turns * _START_BINS) + 0.0).tobytes()
                if score < scored.get(name, (math.inf,))[0]:
                    scored[name] = score, turns
    return [turns for _, turns in sorted(scored.values(), key=lambda s: s[0])[:_MAX_STARTS]]


def _alternate(
    moments: np.ndarray, noise: np.ndarray, turns: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weights and residual of the mode that `turns` leads to.

    `noise` (K, K) is the error that no linear prediction avoids. It is not counted.
    """
    top = [moments.shape[1] - 1] * 2
    for round_ in range(_ROUNDS):
        matrix = np.tensordot(np.cos(turns), moments, 1) - 1j * np.tensordot(
            np.sin(turns), moments, 1
        )
        matrix = (matrix + matrix.conj().T) / 2
        weights = scipy.linalg.eigh(matrix + noise, subset_by_index=top)[1][:, 0]
        previous, turns = turns, _turns(moments, weights)
        residual = max(1 - float((weights.conj() @ matrix @ weights).real), 0.0)
        if round_ and residual > 2 * _MAX_RESIDUAL:
            break
        if (
            np.abs(np.exp(1j * turns) - np.exp(1j * previous)).max()
            < _SETTLED + _SETTLED_SHARE * residual
        ):
            break
    return weights, residual


def _goes_round(mode: Mode, frames: np.ndarray) -> bool:
    """Whether the states fill the circle. A walled axis fits well too, but covers only an arc."""
    values = mode.values[frames]
    phases = np.sort(np.angle(values[np.abs(values) > ON_CIRCLE]))
    gaps = np.diff(phases, append=phases[0] + math.tau)
    return bool(gaps.max() < _WIDEST_GAP * np.abs(mode.turns).max())
