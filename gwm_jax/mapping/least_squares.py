"""The linear algebra of every solve: sparse least squares over the nodes of a graph."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from gwm_jax.threads import in_threads

_NEGLIGIBLE = 1e-3  # an edge of less weight is left out, so that it fills no factorisation
_GAUGE = 1e-12  # a ridge, as a share of the diagonal, that fixes each connected part's frame
_UNOBSERVED = 1e-8  # the share of the largest information below which an unknown stays as it is
_TOLERANCE = 1e-3  # of conjugate gradients
_MOST_ITERATIONS = 200


def solve(
    size: int,
    ends: tuple[np.ndarray, np.ndarray],
    slopes: tuple[np.ndarray, np.ndarray],
    shared: np.ndarray,
    wanted: np.ndarray,
    weight: np.ndarray,
    patch: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The x (S, K, R) and y (G, R) that minimise Σ weight · ‖A x_i + B x_j + C y − wanted‖².

    Args:
        size: S, the number of nodes.
        ends: i and j, each (E,). An end of −1 is held at 0.
        slopes: A and B, each (E, K, K).
        shared: C, (E, K, G).
        wanted: (E, K, R), for R separate problems.
        weight: (E,).
        patch: (S,) for a graph whose edges join distant nodes, as closures do. Those would fill
            a factorisation, so conjugate gradients solve it, with one only of the patches' offsets.
    """
    is_kept = (weight > _NEGLIGIBLE) | (patch is not None)
    root, (_, width, count) = np.sqrt(weight[is_kept])[:, None, None], wanted.shape
    nodes = np.column_stack(ends)[is_kept]
    blocks = np.stack(slopes, axis=1)[is_kept] * root[..., None] * (nodes >= 0)[..., None, None]
    layout = blocks.reshape(-1, width, width), nodes.ravel().clip(0), 2 * np.arange(len(nodes) + 1)
    design = scipy.sparse.bsr_array(layout, (len(nodes) * width, size * width))
    columns = np.concatenate([wanted, shared], axis=2)[is_kept] * root
    columns, transposed = columns.reshape(-1, columns.shape[2]), design.T
    matrix, sides = (transposed @ design).tocsr(), transposed @ columns
    diagonal = matrix.diagonal()
    matrix.setdiag(diagonal + _GAUGE * (diagonal + diagonal.mean() + _GAUGE))
    solved = _inverse_of(matrix)(sides) if patch is None else _iterated(matrix, sides, patch)
    # The shared unknowns would fill the matrix too, so they come from its Schur complement.
    reduced = columns[:, count:].T @ columns - sides[:, count:].T @ solved
    y = np.linalg.lstsq(reduced[:, count:], reduced[:, :count], rcond=_UNOBSERVED)[0]
    return (solved[:, :count] - solved[:, count:] @ y).reshape(size, width, count), y


def membership(number: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """(N, count) one-hot rows."""
    layout = np.ones(len(number)), number, np.arange(len(number) + 1)
    return scipy.sparse.csr_array(layout, (len(number), count))


def _iterated(matrix: scipy.sparse.csr_array, sides: np.ndarray, patch: np.ndarray) -> np.ndarray:
    width, diagonal = len(sides) // len(patch), matrix.diagonal()
    coarse = (patch[:, None] * width + np.arange(width)).ravel()
    onto = membership(coarse, coarse.max() + 1).T.tocsr()
    of_patches = _inverse_of(onto @ matrix @ onto.T)
    near = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda x: x / diagonal + of_patches(onto @ x)[coarse], dtype=float
    )
    options = {"rtol": _TOLERANCE, "maxiter": _MOST_ITERATIONS, "M": near}
    each = in_threads(lambda side: scipy.sparse.linalg.cg(matrix, side, **options)[0], sides.T)
    return np.column_stack(list(each))


def _inverse_of(matrix: scipy.sparse.sparray) -> Callable[[np.ndarray], np.ndarray]:
    symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", **symmetric).solve
