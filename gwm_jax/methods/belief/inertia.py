"""Poses in a world whose actions change speeds that no observation shows."""

import numpy as np
import scipy.linalg
import scipy.spatial

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping import rings
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.features_of_steps import normalised_actions, principal
from gwm_jax.mapping.loops import holes
from gwm_jax.mapping.pose_kind import PoseKind, has_poses
from gwm_jax.methods.belief.trajectory import Trajectory

_MOST_COLUMNS = 6  # of a vector, that are taken as coordinates as they stand
_LEAST_VARIANCE = 1e-3  # as a share, of a column or an action that counts
_CENTRES = 128  # of the radial basis functions
_ROUNDS = 4  # of reparametrising an angle
_RIDGE = 1e-6
_HARMONICS = 8  # of the angle, in its correction
_FORCE_HARMONICS = 3  # of the angle, in the force on it
_KEPT_SPEEDS = (0.5, 0.8, 0.95, 1.0)  # the shares of a step that may carry over to the next
_DRIVEN = 0.5  # the share of an action's variance that a coordinate's acceleration must explain


def path(table: Dataset, line: Timeline, mapped: Mapped) -> Trajectory | None:
    """The angles that the observations trace, and the coordinates that they hold or imply."""
    effort, is_vector = normalised_actions(table, line), len(table.frames.shape) == 2
    frames = table.frames[line.frame].astype(float) if is_vector else np.zeros((line.size, 0))
    traced = [(frames @ m[:-1] + m[-1]) @ [1, 1j] for m in rings.find_rings(frames)]
    angles, free = list(map(np.angle, traced)), _columns(frames, traced)
    if not is_vector or free.shape[1] > _MOST_COLUMNS:
        if has_poses(mapped) and (mapped.best.is_measured or len(mapped.best.positions)):
            return Trajectory.of(mapped, line)
        basis = _radial_basis(principal(table, line.frame))
        if not angles and (circle := _rough_angle(mapped)):
            frame, angle = circle
            is_known = np.isin(line.frame, frame)
            rough = np.exp(1j * angle[np.searchsorted(frame, line.frame[is_known])])
            angles = [_reparametrised(np.angle(basis @ _fit(basis[is_known], rough)), line, effort)]
            # That magnifies the noise where it stretches the angle, so it is smoothed again.
            smooth = np.angle(basis @ _fit(basis, np.exp(1j * angles[0])))
            angles = [_reparametrised(smooth, line, effort)]
        free = free[:, :0] if angles else _accelerated(basis, line, effort)
    pose = np.column_stack([*angles, (free - free.mean(axis=0)) / free.std(axis=0)])
    return (
        Trajectory(PoseKind(len(angles), free.shape[1]), pose, np.ones(line.size, bool))
        if pose.size
        else None
    )


def _rough_angle(mapped: Mapped) -> tuple[np.ndarray, np.ndarray] | None:
    """Some frames (S,) and their angles: round a hole in the graph, or else on the map's circle."""
    if (hole := holes.find(mapped.graph)) is not None:
        return mapped.graph.frame, hole
    if not has_poses(mapped) or not len(mapped.best.circles):
        return None
    graph, found = mapped.placed(mapped.best)
    return graph.frame, found.poses[:, found.circles[0]]


def _columns(frames: np.ndarray, traced: list[np.ndarray]) -> np.ndarray:
    """As few of the vectors' (S, D) entries as span what the rings leave open."""
    x = frames[:, np.ptp(frames, axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    if not x.size:
        return x
    known = np.column_stack([np.ones(len(x)), *map(np.real, traced), *map(np.imag, traced)])
    _, sizes, order = scipy.linalg.qr(x - known @ _fit(known, x), mode="economic", pivoting=True)
    return x[:, np.sort(order[: np.sum(np.diag(sizes) ** 2 > _LEAST_VARIANCE * len(x))])]


def _radial_basis(x: np.ndarray) -> np.ndarray:
    """(S, K) smooth features of points, in which most functions of them are linear."""
    centres = np.random.default_rng(0).permutation(np.unique(x, axis=0))[:_CENTRES]
    squares = scipy.spatial.distance.cdist(x, centres, "sqeuclidean")
    return np.column_stack([np.exp(-squares / np.quantile(squares, 1 / 4)), np.ones(len(x))])


def _fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    products = inputs.T @ inputs
    ridge = _RIDGE * np.diag(np.diag(products) + _RIDGE)
    return np.linalg.solve(products + ridge, inputs.T @ targets)


def _reparametrised(angle: np.ndarray, line: Timeline, effort: np.ndarray) -> np.ndarray:
    """The angle (S,) in which an action has one effect everywhere, and speed itself has none.

    In any other, a steady speed looks like an acceleration. Plain least squares would sooner shrink
    the noise where the log dwells, so those two conditions are its instruments.
    """
    rows = np.flatnonzero(line.earlier(1) >= 0)
    at, effort = line.before[rows], effort[rows]
    for _ in range(_ROUNDS):
        turn = wrapped(line.change(angle))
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
    actions, fits = axes[:, sizes**2 > _LEAST_VARIANCE * sizes[0] ** 2], []
    for kept in _KEPT_SPEEDS:
        bends = steps[rows] - kept * steps[rows - 1]
        explained = actions.T @ bends @ (weights := _fit(bends, actions))
        shares, mixes = np.linalg.eigh((explained + explained.T) / 2)
        fits.append((shares.sum(), weights @ mixes[:, shares > _DRIVEN]))
    return basis @ max(fits, key=lambda fit: fit[0])[1]
