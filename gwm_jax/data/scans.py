"""Telling a range scan from any other vector."""

import numpy as np

SAMPLE = 2000  # observations that are looked at
_FEWEST_BEAMS = 12
_FEWEST_MISSES = 20  # fewer entries that are not finite are a fault, and no scanner's habit
_ALIKE = 0.4  # the mean correlation of neighbouring entries, less that of distant ones
_SEAM = 0.1  # by which that of the first and last may fall short


def kind_of(vectors: np.ndarray) -> str | None:
    """If observations (N, ...) are many distances, each much like the next: "scan" or "fan".

    In a scan the beams go all round. Ranks are compared, as a beam may have no return.
    """
    x = vectors[:: 1 + len(vectors) // (2 * SAMPLE)].astype(float)
    x = np.nan_to_num(x.reshape(len(x), -1), nan=0)
    is_range = (x.min(axis=0) >= 0) & (np.ptp(x, axis=0) > 0)
    if is_range.sum() < _FEWEST_BEAMS:
        return None
    x = np.column_stack([np.sort(own).searchsorted(own) for own in x.T[is_range]])
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    near, far = (np.mean(x[:, gap:] * x[:, :-gap]) for gap in (1, x.shape[1] // 4))
    if near - far <= _ALIKE:
        return None
    return "scan" if is_range.all() and np.mean(x[:, 0] * x[:, -1]) > near - _SEAM else "fan"


def with_no_return_as_zero(frames: np.ndarray) -> np.ndarray:
    """Scans (F, B) with 0 for infinity and NaN, unless a whole scan is so. Else the same array."""
    if frames.ndim != 2 or frames.dtype.kind != "f" or frames.shape[1] < _FEWEST_BEAMS:
        return frames
    is_missed = ~np.isfinite(frames)
    if not is_missed.any():
        return frames
    is_read = ~np.isnan(frames).all(axis=1)
    is_missed &= is_read[:, None]
    if is_missed.sum() < _FEWEST_MISSES:
        return frames
    mended = np.where(is_missed, 0, frames)
    is_scan = not (mended < 0).any() and kind_of(mended[is_read])
    return mended if is_scan else frames
