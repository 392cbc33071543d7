"""Reading observations off a latent, by a few regressions that need no training."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.optimize

from gwm_jax.data.pca import principal_axes
from gwm_jax.mapping.features import farthest_points

_NEIGHBOURS = (1, 4, 16)  # that are averaged. The best number depends on the noise.
_COMPARED = 40  # features in which neighbours are sought
_FITTED = 128  # features that the linear fit reads
_HINT = 0.2  # the spread of all hints, over that of the other features
_RIDGE = 1e-4
_NUGGET = 0.02  # the share of an observation's variance that interpolation takes for noise
_CENTRES = 32  # for each part of a latent
_MOST_CENTRES = 1024  # for all parts


def guesses(
    known: np.ndarray, seen: np.ndarray, asked: np.ndarray, true: np.ndarray, hints: int = 0
) -> Iterator[np.ndarray]:
    """Several predictions (Q, D) of what is `true` at the `asked` features.

    They are a linear fit to what was `seen` (N, D) at the `known` features; means of the nearest
    neighbours, of what was seen and of what that fit leaves; and an interpolation between them.
    Features are (N, F), or (N, K, F) for K objects. `true` only sets how much each feature counts
    among neighbours. The last `hints` features count for little at first.
    """
    count, both, mean = len(known), np.concatenate([known, asked]), seen.mean(axis=0)
    x = _standardised(both.reshape(len(both), -1), count)
    terms = _leading(x, count, _FITTED)
    if both.ndim == 3:
        terms = np.hstack([terms, _standardised(_bumps(x.reshape(both.shape), count), count)])
    gram = terms[:count].T @ terms[:count] + _RIDGE * count * np.eye(terms.shape[1], dtype="f")
    fitted = terms @ np.linalg.solve(gram, terms[:count].T @ (seen - mean)) + mean
    yield fitted[count:]
    own, extra = np.split(x, [x.shape[1] - hints], axis=1)
    own = _leading(own, count, _COMPARED)
    x = np.hstack([own, _HINT * np.sqrt(np.sum(own.var(axis=0)) / max(hints, 1)) * extra])
    near = _nearest(x[:count], x[count:])
    weighted = x * _relevance(x[:count], seen, x[count:], true, near)
    for points, rows in ((x, near), (weighted, _nearest(weighted[:count], weighted[count:]))):
        weights = _kriging_weights(points[rows] - points[count:, None])
        yield (weights[:, None] @ seen[rows])[:, 0]
        for start, values in ((0, seen), (fitted[count:], seen - fitted[:count])):
            total = np.zeros_like(true)
            for used, column in enumerate(rows.T, 1):
                total += values[column]
                if used in _NEIGHBOURS:
                    yield start + total / used


def best(candidates: Iterable[np.ndarray], true: np.ndarray) -> np.ndarray:
    """(Q, D) for each entry, the candidate with the least squared error.

    The odd rows choose for the even ones and the reverse, or a longer list would win by luck.
    """
    result, least = np.zeros_like(true), np.full((2, true.shape[1]), np.inf)
    half = np.arange(len(true)) % 2
    for guess in candidates:
        squares = np.square(guess - true)
        error = np.array([squares[1::2].sum(axis=0), squares[::2].sum(axis=0)])
        error[:, ~np.isfinite(guess).all(axis=0)] = np.inf
        result, least = np.where((error < least)[half], guess, result), np.fmin(error, least)
    return result


def _standardised(x: np.ndarray, count: int) -> np.ndarray:
    """By the first `count` rows. What is constant in those says nothing."""
    spread = x[:count].std(axis=0)
    spread = np.where(spread > 1e-4 * spread.max(), spread, np.inf)
    return ((x - x[:count].mean(axis=0)) / spread).astype(np.float32)


def _leading(x: np.ndarray, count: int, most: int) -> np.ndarray:
    return x if x.shape[1] <= most else x @ principal_axes(x[:count], most)[0]


def _bumps(parts: np.ndarray, count: int) -> np.ndarray:
    """(N, K·C) how near each part is to each of its C centres. A frame is a sum over parts."""
    columns, most = [], max(1, min(_CENTRES, _MOST_CENTRES // parts.shape[1]))
    for part in parts.swapaxes(0, 1):
        rows, width = farthest_points(part[:count], most)
        apart = np.sum((part[:, None] - part[rows]) ** 2, axis=2) / (width**2 or 1)
        weights = np.exp(apart.min(axis=1, keepdims=True) - apart)
        columns.append(weights / weights.sum(axis=1, keepdims=True))
    return np.hstack(columns)


def _nearest(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """(Q, n) rows of `known`, nearest first."""
    apart, count = np.sum(known**2, axis=1) - 2 * asked @ known.T, min(_NEIGHBOURS[-1], len(known))
    near = np.argpartition(apart, count - 1, axis=1)[:, :count]
    return np.take_along_axis(near, np.take_along_axis(apart, near, 1).argsort(axis=1), 1)


def _kriging_weights(offsets: np.ndarray) -> np.ndarray:
    """(Q, n) of neighbours at these offsets (Q, n, F), by a Gaussian process as wide as they lie.

    A mean of neighbours blurs a small body, which would look like a loss where the sample is thin.
    """
    squares = np.sum(offsets**2, axis=2)
    width = 2 * squares.max(axis=1, keepdims=True) + np.finfo(np.float32).tiny
    between = squares[:, :, None] + squares[:, None] - 2 * offsets @ offsets.mT
    kernel = np.exp(-between / width[..., None]) + _NUGGET * np.eye(offsets.shape[1], dtype="f")
    weights = np.linalg.solve(kernel, np.exp(-squares / width)[..., None])[..., 0]
    return weights + (1 - weights.sum(axis=1, keepdims=True)) / weights.shape[1]


def _relevance(
    known: np.ndarray, seen: np.ndarray, asked: np.ndarray, true: np.ndarray, near: np.ndarray
) -> np.ndarray:
    """(F,) a scale for each feature, by how much neighbours that differ in it look unlike."""
    columns = near.T[::3]
    apart = np.concatenate([(known[rows] - asked) ** 2 for rows in columns])
    unlike = np.concatenate([np.sum((seen[rows] - true) ** 2, axis=1) for rows in columns])
    design = np.column_stack([apart, np.ones(len(apart))])
    weights = scipy.optimize.nnls(design, unlike, maxiter=100 * design.shape[1])[0][:-1]
    return np.sqrt(weights / weights.max() if weights.any() else weights + 1).astype(np.float32)
