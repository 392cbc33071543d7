"""Pictures made small, for searches that need no detail."""

import math

import numpy as np

from gwm_jax.data.formats import ObservationFormat

_SIDE = 16


def thumbnails(block: np.ndarray, observations: ObservationFormat) -> np.ndarray:
    """A canonical batch with its picture made small."""
    if observations.image_part:
        start, image = observations.image_part
        before, pixels, after = np.split(block, [start, start + math.prod(image.shape)], axis=1)
        small = pooled(image.canonical(pixels.reshape(-1, *image.shape)), _SIDE)
        return np.hstack([small.reshape(len(block), -1), before, after])
    return pooled(block, _SIDE) if observations.is_image else block


def pooled(images: np.ndarray, side: int) -> np.ndarray:
    """Images (B, H, W, C) summed over blocks of pixels, down to about `side` cells."""
    rows, columns = (np.arange(0, n, math.ceil(n / side)) for n in images.shape[1:3])
    return np.add.reduceat(np.add.reduceat(images, rows, 1, np.float32), columns, 2)
