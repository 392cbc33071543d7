"""A value for each state, such that each edge changes it by its step, as nearly as can be."""

import concurrent.futures
from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from gwm_jax.layout.pose_graph import PoseGraph, membership
from gwm_jax.threads import cores

_RIDGE = 1e-9  # fixes each connected part's offset
_TOLERANCE, _MOST_ITERATIONS = 1e-3, 200


def solve(
    graph: PoseGraph, steps: np.ndarray, weights: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Values (S, K), real or complex as the `steps` (E, K) are. `start` is a guess at them."""
    incidence = membership(graph.target, graph.size) - membership(graph.source, graph.size)
    laplacian = (incidence.T @ (incidence * weights[:, None])).tocsr()
    laplacian += _RIDGE * scipy.sparse.eye_array(graph.size)
    start = np.zeros((graph.size, steps.shape[1]), steps.dtype) if start is None else start
    wanted = incidence.T @ ((steps - graph.change(start)) * weights[:, None])
    columns = np.ascontiguousarray(wanted).view(float)
    if graph.is_lattice:
        solved = _factorised(laplacian)(columns)
    else:  # look-alikes join distant states, which would fill a factorisation
        options = {
            "rtol": _TOLERANCE,
            "maxiter": _MOST_ITERATIONS,
            "M": _two_level(graph, laplacian),
        }
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            each = pool.map(lambda b: scipy.sparse.linalg.cg(laplacian, b, **options)[0], columns.T)
        solved = np.column_stack(list(each))
    return start + np.ascontiguousarray(solved).view(wanted.dtype)


def _factorised(matrix: scipy.sparse.sparray) -> Callable[[np.ndarray], np.ndarray]:
    symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", **symmetric).solve


def _two_level(
    graph: PoseGraph, laplacian: scipy.sparse.sparray
) -> scipy.sparse.linalg.LinearOperator:
    """A preconditioner: each state alone, plus an exact solve for the offsets of whole patches."""
    onto, diagonal = membership(graph.patch, graph.patch.max() + 1).T.tocsr(), laplacian.diagonal()
    coarse = _factorised(onto @ laplacian @ onto.T)
    return scipy.sparse.linalg.LinearOperator(
        laplacian.shape, lambda x: x / diagonal + coarse(onto @ x)[graph.patch], dtype=float
    )
