"""The linear algebra of every solve: sparse least squares over the nodes of a graph."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from gwm_jax.mapping.pose_graph import PoseGraph, membership
from gwm_jax.threads import in_threads

_NEGLIGIBLE = 1e-3  # an edge of less weight is left out, so that it fills no factorisation
_GAUGE = 1e-12  # a ridge, as a share of the diagonal, that fixes each connected part's frame
_UNOBSERVED = 1e-8  # the share of the largest information below which an unknown stays as it is
_TOLERANCE = 1e-3  # of conjugate gradients
_MOST_ITERATIONS = 200
_WORTH_REUSING = 8  # iterations, beyond which a factorisation is made anew

Inverse = Callable[[np.ndarray], np.ndarray]


class NormalEquations:
    """For the x (S, K) and y (G,) that minimise Σ weight · ‖A x_i + B x_j + C y − wanted‖².

    They are factorised, and that is kept as a preconditioner for as long as it serves, since one
    round of Gauss-Newton is much like the last. But look-alikes join distant nodes, which would
    fill a factorisation. Given each node's `patch` (S,), only the patches' offsets are factorised.
    """

    def __init__(self, size: int, patch: np.ndarray | None = None) -> None:
        self._size, self._patch = size, patch
        self._inverse: Inverse | None = None

    def solve(
        self,
        ends: tuple[np.ndarray, np.ndarray],
        slopes: tuple[np.ndarray, np.ndarray],
        shared: np.ndarray,
        wanted: np.ndarray,
        weight: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """x (S, K, R) and y (G, R), for R right-hand sides.

        Args:
            ends: i and j, each (E,). An end of −1 is held at 0.
            slopes: A and B, each (E, K, K).
            shared: C, (E, K, G).
            wanted: (E, K, R).
            weight: (E,), at most 1.
        """
        is_kept = (weight > _NEGLIGIBLE) | (self._patch is not None)
        root, (_, width, count) = np.sqrt(weight[is_kept])[:, None, None], wanted.shape
        nodes = np.column_stack(ends)[is_kept]
        blocks = np.stack(slopes, axis=1)[is_kept] * root[..., None] * (nodes >= 0)[..., None, None]
        layout = (
            blocks.reshape(-1, width, width),
            nodes.ravel().clip(0),
            2 * np.arange(len(nodes) + 1),
        )
        design = scipy.sparse.bsr_array(layout, (len(nodes) * width, self._size * width))
        columns = np.concatenate([wanted, shared], axis=2)[is_kept] * root
        columns, transposed = columns.reshape(-1, columns.shape[2]), design.T
        matrix, sides = (transposed @ design).tocsr(), transposed @ columns
        diagonal = matrix.diagonal()
        matrix.setdiag(diagonal + _GAUGE * (diagonal + diagonal.mean() + _GAUGE))
        solved = (
            self._factorised(matrix, sides)
            if self._patch is None
            else self._iterated(matrix, sides)
        )
        # The shared unknowns would fill the matrix, so they come from its Schur complement.
        reduced = columns[:, count:].T @ columns - sides[:, count:].T @ solved
        y = np.linalg.lstsq(reduced[:, count:], reduced[:, :count], rcond=_UNOBSERVED)[0]
        return (solved[:, :count] - solved[:, count:] @ y).reshape(self._size, width, count), y

    def _factorised(self, matrix: scipy.sparse.csr_array, sides: np.ndarray) -> np.ndarray:
        if self._inverse and sides.shape[1] == 1:
            solved, is_short = _conjugate_gradients(
                matrix, sides[:, 0], self._inverse, _WORTH_REUSING
            )
            if not is_short:
                return solved[:, None]
        self._inverse = _inverse_of(matrix)
        return self._inverse(sides)

    def _iterated(self, matrix: scipy.sparse.csr_array, sides: np.ndarray) -> np.ndarray:
        assert self._patch is not None
        width, diagonal = len(sides) // self._size, matrix.diagonal()
        coarse = (self._patch[:, None] * width + np.arange(width)).ravel()
        onto = membership(coarse, coarse.max() + 1).T.tocsr()
        of_patches = _inverse_of(onto @ matrix @ onto.T)

        def solved(side: np.ndarray) -> np.ndarray:
            def inverse(x: np.ndarray) -> np.ndarray:
                return x / diagonal + of_patches(onto @ x)[coarse]

            return _conjugate_gradients(matrix, side, inverse, _MOST_ITERATIONS)[0]

        return np.column_stack(list(in_threads(solved, sides.T)))


def integrate(graph: PoseGraph, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Values (S, K) that each edge changes by its step (E, K), as nearly as can be.

    They are real or complex as the steps are.
    """
    normal = NormalEquations(graph.size, None if graph.is_lattice else graph.patch)
    one, wanted = np.ones((len(steps), 1, 1)), np.ascontiguousarray(steps).view(float)[:, None]
    values = normal.solve((graph.source, graph.target), (-one, one), one[..., :0], wanted, weights)[
        0
    ]
    return np.ascontiguousarray(values[:, 0]).view(steps.dtype)


def _conjugate_gradients(
    matrix: scipy.sparse.csr_array, side: np.ndarray, inverse: Inverse, iterations: int
) -> tuple[np.ndarray, int]:
    near = scipy.sparse.linalg.LinearOperator(matrix.shape, inverse, dtype=float)
    return scipy.sparse.linalg.cg(matrix, side, rtol=_TOLERANCE, maxiter=iterations, M=near)


def _inverse_of(matrix: scipy.sparse.sparray) -> Inverse:
    symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", **symmetric).solve
