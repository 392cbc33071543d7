"""What moves before a still camera, if it differs from the rest in colour."""

from typing import NamedTuple, Self

import numpy as np

_BEHIND = 0.15  # the quantile of a pixel's values that is taken for the background
_FAINT = 0.3  # of the strongest contrast. Reflections and noise are below it.
_MOST_AREA = 0.1  # of the frame
_SLENDER = 1.5  # the area of a disc with the same spread, over its own
_SHORTEST = 1.5  # pixels of spread


class Foreground(NamedTuple):
    """A pixel's share in it is its colour along one direction, less the background's."""

    colour: np.ndarray  # (C,) scaled so that the strongest contrast is 1
    background: np.ndarray  # (H, W) along that

    @classmethod
    def of(cls, frames: np.ndarray) -> Self:
        """From a sample (N, H, W, C). What moves is seldom at any one pixel, so it skews it."""
        frames = frames.astype(np.float32)
        off = (frames - np.median(frames, axis=0)).reshape(-1, frames.shape[-1])
        colour = np.sum(off**2, axis=1) @ off
        colour /= np.linalg.norm(colour) or 1
        background = np.quantile(along := frames @ colour, _BEHIND, axis=0)
        strongest = np.median((along - background).max(axis=(1, 2))) or np.inf
        return cls(colour / strongest, background / strongest)

    def shares(self, frames: np.ndarray) -> np.ndarray:
        """(N, H, W) from 0 to 1."""
        contrast = frames.astype(np.float32) @ self.colour - self.background
        return ((contrast - _FAINT) / (1 - _FAINT)).clip(0, 1)


def places(height: int, width: int) -> np.ndarray:
    """(H·W, 2) each pixel's column and row."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T


def is_slender(shares: np.ndarray) -> bool:
    """Whether a foreground (N, H, W) is small and thin, as a pole or an arm is."""
    at, shares = places(*shares.shape[1:]), shares.reshape(len(shares), -1)
    area = shares.sum(axis=1)
    weights = shares / np.maximum(area, 1e-6)[:, None]
    variance = weights @ np.sum(at**2, axis=1) - np.sum((weights @ at) ** 2, axis=1)
    covered = np.sum(shares > 0, axis=1)
    return bool(
        np.median(covered) < _MOST_AREA * len(at)
        and np.median(variance) > _SHORTEST**2
        and np.median(2 * np.pi * variance / np.maximum(covered, 1)) > _SLENDER
    )
