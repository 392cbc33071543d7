"""Pictures made small, for searches that need no detail."""

import math

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.frames import blocks

_SIDE = 16


def thumbnails(block: np.ndarray, observations: ObservationFormat) -> np.ndarray:
    """A canonical batch with its picture made small."""
    if observations.image_part:
        start, image = observations.image_part
        before, pixels, after = np.split(block, [start, start + math.prod(image.shape)], axis=1)
        small = pooled(image.canonical(pixels.reshape(-1, *image.shape)), _SIDE)
        return np.hstack([small.reshape(len(block), -1), before, after])
    return pooled(block, _SIDE) if observations.is_image else block


def flat_thumbnails(data: Dataset, frames: np.ndarray) -> np.ndarray:
    """(len(frames), D) these rows of `data.frames`, small and flat."""
    small = (
        thumbnails(data.observations.canonical(b), data.observations)
        for b in blocks(data.frames, frames)
    )
    return np.concatenate([block.reshape(len(block), -1) for block in small]).astype(float)


def pooled(images: np.ndarray, side: int) -> np.ndarray:
    """Images (B, H, W, C) summed over blocks of pixels, down to about `side` cells."""
    return summed(images, *(math.ceil(count / side) for count in images.shape[1:3]))


def summed(images: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The same over blocks of this size."""
    for axis, block in ((1, rows), (2, columns)):
        # Strided sums, which NumPy does many times faster than `reduceat`.
        lines = images.swapaxes(0, axis)
        total = lines[::block].astype(np.float32)
        for offset in range(1, block):
            part = lines[offset::block]
            total[: len(part)] += part
        images = total.swapaxes(0, axis)
    return images
