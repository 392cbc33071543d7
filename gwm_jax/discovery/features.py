"""The features in which circles are looked for."""

import math

import numpy as np

from gwm_jax.data.transitions import blocks

_MAX_FEATURES = 1024
_RANDOM_FEATURES = 384


def coarse(frames: np.ndarray, side: int) -> np.ndarray:
    """(F, D): vectors as they are, or images (F, H, W, C) averaged down to about `side` cells."""
    if frames.ndim != 4:
        return frames.reshape(len(frames), -1)
    rows, columns = (np.arange(0, n, math.ceil(n / side)) for n in frames.shape[1:3])
    parts = [
        np.add.reduceat(np.add.reduceat(block, rows, 1, np.float32), columns, 2)
        for block in blocks(frames)
    ]
    return np.concatenate(parts).reshape(len(frames), -1)


def with_random_features(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Appends a random tanh layer, so that a linear fit can follow a curved function."""
    x = features - features.mean(axis=0, dtype=np.float64)
    x = (x / np.maximum(x.std(axis=0), 1e-30)).astype(np.float32)
    weights = rng.normal(scale=2 / math.sqrt(x.shape[1]), size=(x.shape[1], _RANDOM_FEATURES))
    bias = rng.normal(size=_RANDOM_FEATURES)
    return np.hstack([x, np.tanh(x @ weights.astype(np.float32) + bias.astype(np.float32))])


def whitened(
    features: np.ndarray, rows: np.ndarray, rng: np.random.Generator, dtype: type = np.float64
) -> np.ndarray:
    """Features (F, K), orthonormal under the distribution of `rows`. The last is a constant."""
    distinct, counts = np.unique(rows, return_counts=True)
    share = (counts / counts.sum()).astype(dtype)
    sample: np.ndarray = features[distinct].astype(dtype)
    centre = share @ sample
    sample -= centre
    scale = np.sqrt(share @ sample**2)
    noise = np.finfo(dtype).eps ** 0.65
    scale = np.where(scale > noise * np.abs(centre), scale, np.inf)
    sample *= np.sqrt(share)[:, None] / scale
    basis = np.eye(min(sample.shape[1], _MAX_FEATURES))
    if sample.shape[1] > _MAX_FEATURES:
        # A randomised range finder: close to the leading principal components, and much quicker.
        basis = np.linalg.qr(sample.T @ rng.normal(size=(len(sample), _MAX_FEATURES)))[0]
        sample = sample @ basis
    variances, axes = np.linalg.eigh(sample.T @ sample)
    is_kept = variances > noise * variances[-1]
    projection = basis @ (axes[:, is_kept] / np.sqrt(variances[is_kept])) / scale[:, None]
    projection = np.pad(projection, ((0, 0), (0, 1))).astype(dtype)
    white = np.concatenate([(block - centre) @ projection for block in blocks(features)])
    white[:, -1] = 1
    return white
