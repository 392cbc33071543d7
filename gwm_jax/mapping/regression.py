"""A linear fit that outliers do not move."""

import numpy as np

_ROUNDS = 12
_WIDTH = 2.0  # of Cauchy's kernel, in median errors


def robust_fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Weights (D, K) from `inputs` (N, D) to each column of `targets` (N, K)."""
    columns = []
    for target in targets.T:
        root = np.ones(len(target))
        for _ in range(_ROUNDS):
            weights = np.linalg.lstsq(inputs * root[:, None], target * root)[0]
            error = np.abs(inputs @ weights - target)
            root = 1 / np.hypot(1, error / (_WIDTH * np.median(error) or np.inf))
        columns.append(weights)
    return np.column_stack(columns)
