"""Whether a latent has the world's geometry, which ranking alone does not show."""

import numpy as np
import numpy.typing as npt


def angle_error(angle: npt.ArrayLike, true_angle: npt.ArrayLike) -> float:
    """The mean absolute error in degrees, after the best sign and offset.

    Both arguments are (N,), in radians. The offset is the circular mean of the differences.

    Example:
        >>> from gwm_jax import metrics
        >>> round(metrics.angle_error([5.0, 4.0, 3.0], [0.0, 1.0, 2.0]), 6)
        0.0
    """
    errors = []
    for sign in (1, -1):
        offset = np.exp(1j * (sign * np.asarray(angle, float) - np.asarray(true_angle, float)))
        errors.append(np.mean(np.abs(np.angle(offset * np.exp(-1j * np.angle(offset.sum()))))))
    return float(np.degrees(np.min(errors)))


def r_squared(latent: npt.ArrayLike, true: npt.ArrayLike) -> float:
    """The share of the variance of `true` (N, K) that an affine map of `latent` (N, D) explains.

    NaN if the latent is not finite or the truth does not vary.

    Example:
        >>> from gwm_jax import metrics
        >>> round(metrics.r_squared([[0], [1], [2]], [[7], [5], [3]]), 6)
        1.0
    """
    inputs, targets = np.asarray(latent, float), np.asarray(true, float)
    if not np.isfinite(inputs).all() or not np.ptp(targets, axis=0).any():
        return float("nan")
    inputs, targets = inputs - inputs.mean(0), targets - targets.mean(0)
    residual = targets - inputs @ np.linalg.lstsq(inputs, targets)[0]
    return float(1 - np.sum(residual**2) / np.sum(targets**2))
