"""Circles that the observations themselves trace, as the cosine and sine of an angle do.

A pendulum turns by its speed, not by its action, so no search over actions can find its circle.
"""

import itertools

import numpy as np

from gwm_jax.mapping.features import whitened

_MAX_FEATURES = 32
_SAMPLE = 5000
_TOLERANCE = 0.05  # of a fitted quadric
_UNIT = 0.005  # of two squares that add up to 1
_ROWS_A_TERM = 5  # of the quadric
_WIDEST_GAP = 1  # radians of a ring that may be empty


def find_rings(frames: np.ndarray) -> list[np.ndarray]:
    """For vectors (F, D): affine maps (D + 1, 2) that send them all round the unit circle."""
    if frames.ndim != 2 or not 2 <= frames.shape[1] <= _MAX_FEATURES:
        return []
    rng = np.random.default_rng(0)
    frames = rng.permutation(frames)[:_SAMPLE].astype(float)
    return _in_columns(frames) or _in_mixes(frames, rng)


def _in_columns(frames: np.ndarray) -> list[np.ndarray]:
    """Two columns whose squares add up to 1. These need not go all round."""
    maps, squares = list[np.ndarray](), frames**2
    for pair in map(list, itertools.combinations(np.flatnonzero(squares.std(axis=0) > _UNIT), 2)):
        is_free = not any(each[pair].any() for each in maps)
        if is_free and np.abs(squares[:, pair].sum(axis=1) - 1).mean() < _UNIT:
            maps.append(np.eye(frames.shape[1] + 1)[:, pair])
    return [] if np.isin(frames, (-1, 0, 1)).all() else maps


def _in_mixes(frames: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    x = whitened(frames, np.arange(len(frames)))
    if x.shape[1] < 3 or len(x) < _ROWS_A_TERM * x.shape[1] ** 2 or not len(forms := _quadrics(x)):
        return []
    # Each ring has a quadric of rank 2. Two random mixes of them share their eigenvectors.
    first, second = np.tensordot(rng.uniform(1, 2, (2, len(forms))), forms[:, :-1, :-1], 1)
    sizes, axes = np.linalg.eigh(first)
    span = axes[:, np.argsort(-np.abs(sizes))[: 2 * len(forms)]]
    first, second = span.T @ first @ span, span.T @ second @ span
    ratios, vectors = np.linalg.eig(np.linalg.pinv(first) @ second)
    planes = span @ first @ (vectors.real + vectors.imag)[:, np.argsort(ratios.real)]
    rings = [_on_circle(x[:, :-1] @ planes[:, at : at + 2]) for at in range(0, len(ratios) - 1, 2)]
    inputs = np.column_stack([frames - frames.mean(axis=0), np.ones(len(frames))])
    maps = [np.linalg.lstsq(inputs, ring)[0] for ring in rings if ring is not None]
    return [np.vstack([m[:-1], m[-1] - frames.mean(axis=0) @ m[:-1]]) for m in maps]


def _quadrics(x: np.ndarray) -> np.ndarray:
    """The symmetric Q (n, K, K) with xᵀQx ≈ 0 on every row of x (F, K), whose last column is 1."""
    i, j = np.triu_indices(x.shape[1])
    _, sizes, axes = np.linalg.svd(x[:, i] * x[:, j] / np.sqrt(len(x)), full_matrices=False)
    forms = np.zeros((int(np.sum(sizes < _TOLERANCE)), x.shape[1], x.shape[1]))
    forms[:, i, j] = axes[sizes < _TOLERANCE]
    return (forms + forms.mT) / 2


def _on_circle(points: np.ndarray) -> np.ndarray | None:
    """Points (F, 2) mapped onto the unit circle, if they go all round an ellipse."""
    points = points @ np.linalg.pinv(np.linalg.qr(points, "r")) * np.sqrt(len(points))
    forms = _quadrics(np.column_stack([points, np.ones(len(points))]))
    if len(forms) != 1 or np.linalg.det(forms[0, :2, :2]) <= 0:
        return None
    form = forms[0] * np.sign(forms[0, 0, 0])
    ring = (points + np.linalg.solve(form[:2, :2], form[:2, 2])) @ np.linalg.cholesky(form[:2, :2])
    ring /= np.linalg.norm(ring, axis=1).mean()
    angles = np.sort(np.arctan2(*ring.T))
    return ring if np.diff(angles, append=angles[0] + 2 * np.pi).max() < _WIDEST_GAP else None
