"""Principal axes, for the checks on a log and for maps."""

import numpy as np


def principal_axes(
    x: np.ndarray, count: int, is_rough: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` leading axes (D, K) of centred rows (N, D), and their sums of squares (K,).

    Wide rows go through a randomised range finder (Halko et al. 2011). Unless it `is_rough`, that
    takes twice as many directions as are wanted, and one power iteration.
    """
    size = count if is_rough else 2 * count
    basis = np.eye(min(x.shape[1], size), dtype=x.dtype)
    if x.shape[1] > size:
        sketch = x.T @ np.random.default_rng(0).normal(size=(len(x), size)).astype(x.dtype)
        basis = np.linalg.qr(sketch if is_rough else x.T @ (x @ sketch))[0]
        x = x @ basis
    squares, axes = np.linalg.eigh(x.T @ x)
    return basis @ axes[:, ::-1][:, :count], squares[::-1][:count]
