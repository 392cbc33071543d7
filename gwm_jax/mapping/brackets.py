"""The gains of any group whose steps do not commute, from how far they fail to.

Each action moves the observations along a vector field V. Doing one action and then another
differs from the other order by the Lie bracket [V_i, V_j]. The gains W are those under which the
group's own brackets are the same.
"""

import dataclasses
import itertools

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.spatial

from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import features
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.pose_graph import PoseGraph

_MOST_ACTIONS = 12
_MOVES = 20_000  # that the fields are fitted to
_CENTRES = 400  # of the radial features
_FEATURES = 20  # for each action
_UNKNOWNS = 900  # features times actions, at most
_MOVES_AN_UNKNOWN = 5
_PROBES = 16  # functions of the observation, on which the fields are compared
_USUAL_GAIN = 0.3  # where the brackets leave a gain open
_TOWARDS_START = 0.01  # the weight that settles those
_INDEPENDENT = 0.1  # a field's own part, over the largest
_STARTS = 6


@dataclasses.dataclass(frozen=True)
class Fields:
    """A actions' fields and then their pairs' brackets, as rows with the right inner products."""

    rows: np.ndarray  # (A + A(A − 1) / 2, n)
    actions: int

    @classmethod
    def of(cls, graph: PoseGraph) -> "Fields | None":
        moves, count = np.flatnonzero(graph.is_move)[:_MOVES], graph.action.shape[1]
        size = min(min(_UNKNOWNS, len(moves) // _MOVES_AN_UNKNOWN) // count, _FEATURES * count)
        if not 2 <= count <= _MOST_ACTIONS or size < _PROBES:
            return None
        states, ends = np.unique([graph.source[moves], graph.target[moves]], return_inverse=True)
        before, after = _smooth_features(graph.principal[states], ends, size)[ends]
        middle, change = (before + after) / 2, after - before
        design = (graph.action[moves, :, None].astype(np.float32) * middle[:, None]).reshape(
            len(moves), -1
        )
        products, sides = (design.T @ design).astype(float), (design.T @ change).astype(float)
        slopes = np.linalg.solve(products + 1e-5 * len(moves) * np.eye(len(products)), sides)
        total = (change.T @ change)[:-1, :-1] + 1e-6 * len(moves) * np.eye(change.shape[1] - 1)
        probes = scipy.linalg.eigh((slopes.T @ sides)[:-1, :-1], total)[1][:, -_PROBES:]
        maps = slopes.reshape(count, -1, slopes.shape[1])
        fields = maps[:, :, :-1] @ probes
        pairs = itertools.combinations(range(count), 2)
        rows = np.array([*fields, *(maps[i] @ fields[j] - maps[j] @ fields[i] for i, j in pairs)])
        rows = rows.reshape(len(rows), -1)
        return cls(np.linalg.qr(rows.T).R.T / (np.linalg.norm(rows[count:]) or 1), count)

    @property
    def span(self) -> int:
        """The number of independent ways in which the actions move."""
        return rank(self.rows[: self.actions])

    def gains(self, group: LatentGroup) -> tuple[np.ndarray, float]:
        """W (A, K), and the share of the brackets' energy that it leaves unexplained."""
        constants, (i, j) = Algebra(group).structure_constants(), np.triu_indices(self.actions, 1)

        def left(gains: np.ndarray) -> np.ndarray:
            made = np.vstack([gains, np.einsum("pk,pl,klm->pm", gains[i], gains[j], constants)])
            return self.rows - made @ np.linalg.lstsq(made, self.rows)[0]

        def fitted(start: np.ndarray) -> np.ndarray:
            def residuals(flat: np.ndarray) -> np.ndarray:
                return np.append(
                    left(flat.reshape(start.shape)), _TOWARDS_START * (flat - start.ravel())
                )

            found = scipy.optimize.least_squares(residuals, start.ravel(), ftol=1e-3, max_nfev=30)
            return found.x.reshape(start.shape)

        shape, rng = (self.actions, group.step_size), np.random.default_rng(0)
        starts = [np.eye(*shape), -np.eye(*shape), *rng.normal(size=(_STARTS, *shape)) / 2]
        found = [fitted(_USUAL_GAIN * start) for start in starts]
        misfits = np.array([np.sum(left(each) ** 2) for each in found])
        best = np.argmax(misfits <= 1.1 * misfits.min() + _TOWARDS_START)
        # Rough features hide a part of each bracket, and the gains are too small by as much.
        return found[best] / np.sqrt(max(1 - misfits[best], _INDEPENDENT)), float(misfits[best])


def rank(rows: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(rows, rtol=_INDEPENDENT))


def _smooth_features(x: np.ndarray, ends: np.ndarray, size: int) -> np.ndarray:
    """(S, ≤ size) the whitened functions of points (S, D) that change least over moves, and 1."""
    rng = np.random.default_rng(0)
    squares = scipy.spatial.distance.cdist(x, rng.permutation(x)[:_CENTRES], "sqeuclidean")
    radial = np.exp(-squares / (np.quantile(squares[::10], 0.1) or 1))
    white = features.whitened(np.hstack([x, radial]), ends.ravel(), np.float32)
    change = white[ends[1], :-1] - white[ends[0], :-1]
    slowest = np.linalg.eigh(change.T @ change)[1][:, : size - 1]
    return np.column_stack([white[:, :-1] @ slowest, white[:, -1]])
