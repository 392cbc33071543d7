"""The features in which observations are compared."""

import numpy as np
import scipy.cluster.hierarchy

from gwm_jax.data.frames import blocks
from gwm_jax.data.pca import principal_axes
from gwm_jax.data.thumbnails import pooled
from gwm_jax.threads import in_threads

MAX_FEATURES = 1024
_MAX_CLUSTERED = 3000
_MAX_LEVELS = 64
_FEWEST_CLUSTERED = 5
_LINKAGE_GAP = 1.3  # noisy copies end where the linkage grows by this factor
_WITHIN_STEP = 0.6  # below this share of a long step
_LONG_STEP = 0.9  # the quantile of the steps' lengths that counts as long
_LEAST_MERGED = 5  # one frame in so many is a copy, at least
_ABOVE_NOISE = 1.3  # a singular value, over the largest that noise gives
_ROUNDING = 0.65  # the power of the type's epsilon below which a feature is constant


def coarse(frames: np.ndarray, side: int) -> np.ndarray:
    """(F, D): vectors as they are, or images (F, H, W, C) averaged down to about `side` cells."""
    if frames.ndim != 4:
        return frames.reshape(len(frames), -1)
    small = in_threads(lambda block: pooled(block, side).reshape(len(block), -1), blocks(frames))
    return np.concatenate(list(small))


def with_levels(features: np.ndarray) -> np.ndarray:
    """Appends a one-hot form of each column with few values, as a cell's number has."""
    if features.shape[1] > _MAX_LEVELS // 4:
        return features
    levels = [np.unique(column) for column in features.T]
    pairs = zip(features.T, levels, strict=True)
    return np.hstack([features, *(c[:, None] == v for c, v in pairs if 2 < len(v) <= _MAX_LEVELS)])


def denoised(
    features: np.ndarray, source: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """If a few frames are noisy copies of fewer states: the states' features, and each frame's.

    Otherwise every frame is its own state. With many frames, noise averages out unaided.
    """
    unchanged = features, np.arange(len(features))
    if not _FEWEST_CLUSTERED <= len(features) <= _MAX_CLUSTERED:
        return unchanged
    x = features - features.mean(axis=0, dtype=float)
    tree = scipy.cluster.hierarchy.linkage(x, "single")
    heights, stride = (
        tree[:, 2],
        np.quantile(np.linalg.norm(x[target] - x[source], axis=1), _LONG_STEP),
    )
    is_gap = (heights[1:] > _LINKAGE_GAP * heights[:-1]) & (heights[:-1] < _WITHIN_STEP * stride)
    is_gap[: len(x) // _LEAST_MERGED] = False
    if not is_gap.any():
        return unchanged
    state = scipy.cluster.hierarchy.fcluster(tree, heights[np.argmax(is_gap)], "distance") - 1
    counts = np.bincount(state)[:, None]
    means = np.zeros((len(counts), x.shape[1]))
    np.add.at(means, state, x / counts[state])
    noise = np.sqrt(np.sum((x - means[state]) ** 2) / (len(x) - len(means)) / x.shape[1])
    # Directions of pure noise would let a linear function take any value at any state.
    _, sizes, axes = np.linalg.svd(means * np.sqrt(counts), full_matrices=False)
    is_signal = sizes > _ABOVE_NOISE * noise * np.sqrt(means.shape).sum()
    return (means @ axes[is_signal].T, state) if is_signal.any() else unchanged


def farthest_points(x: np.ndarray, most: int, finest: float = 0.0) -> tuple[np.ndarray, float]:
    """Rows of `x` (N, F) that cover it, and how far any row then is from one of them."""
    columns = np.ascontiguousarray(x.T, np.float32)
    rows, left = [np.square(x - x.mean(axis=0)).sum(axis=1).argmax()], np.full(len(x), np.inf, "f")
    while True:
        np.minimum(left, np.square(columns - columns[:, rows[-1], None]).sum(axis=0), out=left)
        if len(rows) == most or left.max() <= finest**2:
            return np.array(rows), float(np.sqrt(left.max()))
        rows.append(left.argmax())


def whitened(
    features: np.ndarray,
    rows: np.ndarray,
    dtype: type = np.float64,
    most: int = MAX_FEATURES,
) -> np.ndarray:
    """Features (F, K), orthonormal under the distribution of `rows`. The last is a constant."""
    distinct, counts = np.unique(rows, return_counts=True)
    share: np.ndarray = (counts / counts.sum()).astype(dtype)
    sample: np.ndarray = features[distinct].astype(dtype)
    centre = share @ sample
    sample -= centre
    scale = np.sqrt(share @ sample**2)
    noise = np.finfo(dtype).eps ** _ROUNDING
    scale = np.where(scale > noise * np.abs(centre), scale, np.inf)
    sample *= np.sqrt(share)[:, None] / scale
    axes, variances = principal_axes(sample, most, is_rough=True)
    is_kept = variances > noise * variances[0]
    projection = axes[:, is_kept] / np.sqrt(variances[is_kept]) / scale[:, None]
    projection = np.pad(projection, ((0, 0), (0, 1))).astype(dtype)
    white = np.concatenate([(block - centre) @ projection for block in blocks(features)])
    white[:, -1] = 1
    return white
