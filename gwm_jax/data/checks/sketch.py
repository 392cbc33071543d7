"""A few numbers for each frame of a log: all that the checks read of it."""

import math
from typing import NamedTuple, Self

import numpy as np

from gwm_jax.data import scans, spaces
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.frames import blocks, finite_rows, not_finite
from gwm_jax.data.log import NO_FRAME, Log, following
from gwm_jax.data.pca import principal_axes
from gwm_jax.data.thumbnails import thumbnails

_FEATURES = 48
_FITTED_FRAMES = 2000
_BLOCK_NUMBERS = 2**17  # small enough to stay in the cache
# Frames of more than _WIDE numbers are sampled, up to _BUDGET numbers but at least _FEWEST frames.
_WIDE = 256
_BUDGET = 2**26
_FEWEST = 1000
_FARTHEST = 3.0  # median ranges
_STRETCHES = 24
_IN_ORDER = 0.6  # the share of rows that begin where the one before ended


class Sketch(NamedTuple):
    """Of F frames. One more entry, which is never seen, answers for NO_FRAME."""

    features: np.ndarray  # (F + 1, K) with a range near 1
    digest: np.ndarray  # equal for equal frames
    is_blank: np.ndarray  # all zeros, or all NaN
    is_finite: np.ndarray
    is_seen: np.ndarray
    is_sample: bool

    @classmethod
    def of(cls, log: Log, sample: bool) -> Self:
        count, size = log.frames.shape[0], math.prod(log.frames.shape[1:])
        room = max(_FEWEST, _BUDGET // size) // (2 if log.form == "pairs" else 1)
        is_sample = sample and size > _WIDE and len(log) > room
        rows = _sampled_rows(log, room) if is_sample else slice(None)
        is_seen = np.zeros(count + 1, bool)
        is_seen[log.source[rows]] = is_seen[log.target[rows]] = True
        is_seen[NO_FRAME] = False
        seen = np.flatnonzero(is_seen)
        reduce, is_infinite = _Reducer(log, seen), np.zeros(count + 1, bool)
        sketch = cls(
            np.zeros((count + 1, reduce.width), np.float32),
            np.zeros(count + 1, np.uint64),
            np.zeros(count + 1, bool),
            np.ones(count + 1, bool),
            is_seen,
            is_sample,
        )
        for block in blocks(log.frames, seen, _BLOCK_NUMBERS):
            at, seen = seen[: len(block)], seen[len(block) :]
            flat = block.reshape(len(block), -1)
            sketch.digest[at] = _digests(flat)
            sketch.is_finite[at] = is_finite = finite_rows(flat)
            sketch.is_blank[at] = ~flat.any(axis=1)
            sketch.is_blank[at[~is_finite]] = np.isnan(flat[~is_finite]).all(axis=1)
            sketch.features[at] = reduce(block)
            is_infinite[at[~is_finite]] = np.isinf(flat[~is_finite]).any(axis=1)
        if is_infinite.any():
            raise bad_frame(log, is_infinite)
        for row in np.flatnonzero(~sketch.is_finite & ~sketch.is_blank):  # or it would be a jump
            sketch.features[row] = sketch.features[row - 1]
        return sketch

    def sees(self, log: Log) -> np.ndarray:
        """(N,) the kept steps of which both frames were read."""
        return log.is_kept & self.is_seen[log.source] & self.is_seen[log.target]

    def is_same(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether these frames are known to be identical."""
        return (a == b) | (self.is_seen[a] & self.is_seen[b] & (self.digest[a] == self.digest[b]))

    def is_chained(self, log: Log) -> np.ndarray:
        """(N,) whether the next row begins where this one ends."""
        return np.append(self.is_same(log.target[:-1], log.source[1:]), False)

    def is_broken(self, log: Log) -> np.ndarray:
        """(N,) whether the next row is known to begin elsewhere."""
        is_known = self.is_seen[log.target] & following(self.is_seen[log.source])
        return is_known & ~self.is_chained(log)

    def is_in_order(self, log: Log) -> bool:
        """Whether rows follow each other in time, rather than being shuffled or listed by state."""
        inner = (
            self.sees(log) & following(self.is_seen[log.source]) & ~log.is_last & ~log.is_flagged
        )
        return (
            log.form == "stream"
            or not inner.any()
            or self.is_chained(log)[inner].mean() > _IN_ORDER
        )

    def change(self, log: Log, rows: np.ndarray) -> np.ndarray:
        """(len(rows), K) each step's change of the features."""
        return self.features[log.target[rows]] - self.features[log.source[rows]]


def bad_frame(log: Log, is_bad: np.ndarray) -> Exception:
    """The error for the first row that uses one of these frames."""
    role, frames = ("obs", log.source) if is_bad[log.source].any() else ("next_obs", log.target)
    return not_finite(f"'{role}'", log.row[is_bad[frames]].min())


def spread(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `rows`: always the same ones, in order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def _sampled_rows(log: Log, room: int) -> np.ndarray:
    """A long stretch from the start, the last rows, and short stretches round some ends."""
    reach = room // (4 * _STRETCHES)
    ends = spread(np.flatnonzero(log.is_last | log.is_flagged), _STRETCHES // 2)
    centres = np.union1d(ends, np.linspace(0, len(log) - 1, _STRETCHES - len(ends)).astype(int))
    around = (centres[:, None] + np.arange(-reach, reach)).clip(0, len(log) - 1)
    return np.union1d(np.arange(room // 2), around)


def _digests(flat: np.ndarray) -> np.ndarray:
    """A quick 64-bit hash of each row."""
    # Adding 0 turns -0.0 into 0.0, which is the same observation in other bytes.
    raw = np.ascontiguousarray(flat + 0 if flat.dtype.kind == "f" else flat).view(np.uint8)
    words = (np.pad(raw, ((0, 0), (0, -raw.shape[1] % 8))) if raw.shape[1] % 8 else raw).view(
        np.uint64
    )
    odd = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
    return (words ^ (words >> 29)) @ odd


class _Reducer:
    """Frames to features: vectors scaled by their range, and anything wide projected."""

    def __init__(self, log: Log, seen: np.ndarray) -> None:
        self._format = ObservationFormat.of(log.frames)
        self._categories = log.extras.get("obs_categories")
        most = min(_FITTED_FRAMES, max(_FEWEST // 4, _BUDGET // 8 // self._format.size))
        # In short stretches, which are quicker to read.
        stretches = spread(np.arange(len(seen)), most // 4)[:, None] + np.arange(4)
        sample = blocks(log.frames, seen[np.unique(stretches % len(seen))], _BLOCK_NUMBERS)
        x = np.concatenate([self._flat(block) for block in sample]).astype(float)
        self._farthest = None
        if len(self._format.shape) == 1 and scans.kind_of(x) and (x > 0).any():
            self._farthest = _FARTHEST * np.median(x[x > 0])
        x = self._bounded(x)
        is_real = np.isfinite(x).all(axis=1) & x.any(axis=1)
        x = x[is_real] if is_real.any() else np.zeros_like(x)
        extent = np.ptp(x, axis=0)
        # One scale for all pixels keeps the nearly constant ones from being blown up.
        extent = np.full_like(extent, extent.max()) if self._format.is_image else extent
        self._centre, self._gain = x.mean(axis=0), 1 / np.where(extent > 0, extent, 1)
        self._basis = None
        if x.shape[1] > _FEATURES:
            axes = principal_axes((x - self._centre) * self._gain, _FEATURES)[0]
            self._basis = axes.astype(np.float32)
        self.width = min(x.shape[1], _FEATURES)

    def __call__(self, block: np.ndarray) -> np.ndarray:
        x = self._bounded(self._flat(block)) - self._centre
        x = np.multiply(x, self._gain, out=x).astype(np.float32)
        x[~np.isfinite(x)] = 0
        return x if self._basis is None else x @ self._basis

    def _bounded(self, x: np.ndarray) -> np.ndarray:
        """In a range scan, a beam with no return would outweigh all the others."""
        if self._farthest is None:
            return x
        is_missed = (x <= 0) & x.any(axis=1, keepdims=True)
        return np.where(is_missed, self._farthest, np.minimum(x, self._farthest))

    def _flat(self, block: np.ndarray) -> np.ndarray:
        if self._categories is not None and not self._format.has_pixels:
            return spaces.one_hot(block.reshape(len(block), -1), self._categories)
        return thumbnails(self._format.arranged(block), self._format).reshape(len(block), -1)
