"""Values so far from zero that float32 would lose their steps, as map coordinates are."""

import numpy as np

from gwm_jax.data.frames import Frames

_SAMPLE = 2048
_FAR = 100  # ranges from zero
_OFF_CENTRE = 2  # ranges from zero, within which centring gains nothing
_COARSE = 1e-3  # float32's spacing, in steps


def offset(frames: Frames) -> np.ndarray | None:
    """What to subtract from flat frames (D,) before they become float32, if anything."""
    if frames.dtype.itemsize < 8 and frames.dtype not in (np.int32, np.uint32):
        return None
    x = frames[:_SAMPLE].astype(float)
    x = x.reshape(len(x), -1)
    x = x[np.isfinite(x).all(axis=1) & x.any(axis=1)]
    if len(x) < 2:
        return None
    size, extent, steps = np.abs(x[0]), np.ptp(x, axis=0), np.abs(np.diff(x, axis=0))
    is_coarse = np.finfo(np.float32).eps * size > _COARSE * np.quantile(steps, 0.9, axis=0)
    is_far = (extent > 0) & (size > extent * np.where(is_coarse, _OFF_CENTRE, _FAR))
    return np.where(is_far, x[0], 0.0) if is_far.any() else None
