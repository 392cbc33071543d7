"""Poses in a world whose actions change speeds that no observation shows."""

import numpy as np
import scipy.linalg
import scipy.spatial

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping import rings
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.loops import holes
from gwm_jax.mapping.memory.frame import Frame, Path, efforts, has_poses, principal

_SCREENED, _QUERIES, _LIKE, _FEWEST = 10_000, 1000, 16, 200  # transitions
_APART, _LEADING = 20, 8  # the steps between two that are compared; principal components
_MOST_COLUMNS, _SLIGHT = 6, 1e-3  # of a vector that are coordinates as they stand; a variance
_CENTRES, _ROUNDS, _RIDGE = 128, 4, 1e-6
_HARMONICS, _FORCE_HARMONICS = 8, 3  # of the angle, in its correction and in what pulls on it
_KEPT_SPEEDS = (0.5, 0.8, 0.95, 1.0)  # the shares of a step that may carry over to the next
_DRIVEN = 0.5  # the share of an action's variance that a coordinate's acceleration must explain


def hidden_share(table: Dataset, line: Timeline) -> float:
    """The share of an observation's change that it takes the observation before to tell.

    Among transitions of nearly the same observation and action, the one that came the same way is
    set against the rest.
    """
    rows = np.flatnonzero(line.earlier(1) >= 0)[:_SCREENED]
    if len(rows) < _FEWEST:
        return 0.0
    x, at = principal(table, line.frame[: line.before[rows[-1]] + 2]), line.before[rows]
    last, step, effort = x[at] - x[at - 1], x[at + 1] - x[at], efforts(table, line)[rows]
    energy = np.mean(step**2) * step.shape[1]
    points = np.hstack([x[at, :_LEADING], np.sqrt(energy) * effort / 2])
    own, others = map(np.flatnonzero, np.arange(len(at)) // _APART % 2 == [[0], [1]])
    own = own[:: 1 + len(own) // _QUERIES]
    like = others[scipy.spatial.KDTree(points[others]).query(points[own], _LIKE, eps=1.0)[1]]
    before, after = (np.sum((y[own, None] - y[like]) ** 2, axis=2) for y in (last, step))
    alone, informed = after[:, 0].mean(), after[np.arange(len(own)), before.argmin(axis=1)].mean()
    return float((alone - informed) / (max(alone, 2 * energy) or 1))


def path(table: Dataset, line: Timeline, mapped: Mapped) -> Path | None:
    """The angles that the observations trace, and the coordinates that they hold or imply."""
    effort, is_vector = efforts(table, line), len(table.frames.shape) == 2
    frames = table.frames[line.frame].astype(float) if is_vector else np.zeros((line.size, 0))
    traced = [(frames @ m[:-1] + m[-1]) @ [1, 1j] for m in rings.find_rings(frames)]
    angles, free = list(map(np.angle, traced)), _columns(frames, traced)
    if not is_vector or free.shape[1] > _MOST_COLUMNS:
        if has_poses(mapped) and len(mapped.best.positions):
            return Path.of(mapped, line)
        basis = _bumps(principal(table, line.frame))
        graph = mapped.graph
        if not angles and (hole := holes.find(graph)) is not None:
            is_known = np.isin(line.frame, graph.frame)
            rough = np.exp(1j * hole[np.searchsorted(graph.frame, line.frame[is_known])])
            angles = [_evened(np.angle(basis @ _fit(basis[is_known], rough)), line, effort)]
            # Evening magnifies the noise where it stretches the angle, so that is smoothed again.
            smooth = np.angle(basis @ _fit(basis, np.exp(1j * angles[0])))
            angles = [_evened(smooth, line, effort)]
        free = free[:, :0] if angles else _accelerated(basis, line, effort)
    pose = np.column_stack([*angles, (free - free.mean(axis=0)) / free.std(axis=0)])
    return (
        Path(Frame(len(angles), free.shape[1]), pose, np.ones(line.size, bool))
        if pose.size
        else None
    )


def _columns(frames: np.ndarray, traced: list[np.ndarray]) -> np.ndarray:
    """As few of the vectors' (S, D) entries as span what the rings leave open."""
    x = frames[:, np.ptp(frames, axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    if not x.size:
        return x
    known = np.column_stack([np.ones(len(x)), *map(np.real, traced), *map(np.imag, traced)])
    _, sizes, order = scipy.linalg.qr(x - known @ _fit(known, x), mode="economic", pivoting=True)
    return x[:, np.sort(order[: np.sum(np.diag(sizes) ** 2 > _SLIGHT * len(x))])]


def _bumps(x: np.ndarray) -> np.ndarray:
    """(S, K) smooth features of points, in which most functions of them are linear."""
    centres = np.random.default_rng(0).permutation(np.unique(x, axis=0))[:_CENTRES]
    squares = scipy.spatial.distance.cdist(x, centres, "sqeuclidean")
    return np.column_stack([np.exp(-squares / np.quantile(squares, 1 / 4)), np.ones(len(x))])


def _fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    products = inputs.T @ inputs
    ridge = _RIDGE * np.diag(np.diag(products) + _RIDGE)
    return np.linalg.solve(products + ridge, inputs.T @ targets)


def _evened(angle: np.ndarray, line: Timeline, effort: np.ndarray) -> np.ndarray:
    """The angle (S,) in which an action has one effect everywhere, and speed itself has none.

    In any other, a steady speed looks like an acceleration. Plain least squares would sooner shrink
    the noise where the log dwells, so those two conditions are its instruments.
    """
    rows = np.flatnonzero(line.earlier(1) >= 0)
    at, effort = line.before[rows], effort[rows]
    for _ in range(_ROUNDS):
        turn = np.angle(np.exp(1j * line.change(angle)))
        waves = np.exp(1j * angle[:, None] * np.arange(1, _HARMONICS + 1)).view(float)
        steps, last = line.change(waves), turn[rows - 1, None]
        forces = np.hstack([effort, waves[at, : 2 * _FORCE_HARMONICS], last])
        known = np.hstack([forces, *(waves[at] * x[:, None] for x in (*effort.T, last[:, 0] ** 2))])
        design = known @ _fit(known, np.hstack([steps[rows - 1] - steps[rows], forces]))
        angle = angle + waves @ _fit(design, turn[rows] - last[:, 0])[: waves.shape[1]]
    return angle


def _accelerated(basis: np.ndarray, line: Timeline, effort: np.ndarray) -> np.ndarray:
    """(S, K) the functions of the observation whose accelerations are the actions."""
    rows, steps = np.flatnonzero(line.earlier(1) >= 0), line.change(basis)
    axes, sizes, _ = np.linalg.svd(effort[rows] - effort[rows].mean(axis=0), full_matrices=False)
    actions, fits = axes[:, sizes**2 > _SLIGHT * sizes[0] ** 2], []
    for kept in _KEPT_SPEEDS:
        bends = steps[rows] - kept * steps[rows - 1]
        explained = actions.T @ bends @ (weights := _fit(bends, actions))
        shares, mixes = np.linalg.eigh((explained + explained.T) / 2)
        fits.append((shares.sum(), weights @ mixes[:, shares > _DRIVEN]))
    return basis @ max(fits, key=lambda fit: fit[0])[1]
