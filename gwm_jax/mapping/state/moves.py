"""Transitions of a state vector, and the two fits by which readings of it are compared."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.state import spellings
from gwm_jax.mapping.state.columns import Part

IS_RATE = 0.8  # the correlation of a column with a pose's speed
_FLOOR = 1e-4  # of a residual's variance, as a share of the whole: below it, all fits tie


@dataclasses.dataclass(frozen=True)
class Moves:
    """N steps between vectors of D columns."""

    before: np.ndarray  # (N, D)
    after: np.ndarray  # (N, D)
    action: np.ndarray  # (N, A) floats, or one-hot
    duration: np.ndarray  # (N, 1) in median steps

    @property
    def instants(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, D) midway through each step, and at its end: when a rate may match the step's speed.

        The end is for a step in which the speed settles, as a servo's does.
        """
        return (self.before + self.after) / 2, self.after

    @property
    def is_moving(self) -> np.ndarray:
        """(D,) whether a column changes by more than rounding, as a resting body's does not."""
        rounding = np.spacing(np.abs(self.before).max(axis=0).astype(np.float32))
        return np.abs(self.after - self.before).max(axis=0) > rounding

    def speed(self, part: Part) -> np.ndarray:
        """(N, K) how fast a part changes. A rotation's is in the body's frame."""
        if part.role in ("heading", "angle"):
            start, end = (spellings.angle(part, x) for x in (self.before, self.after))
            return wrapped(end - start)[:, None] / self.duration
        if part.role in ("position", "vector", "line"):
            return part.of(self.after - self.before) / self.duration
        start, end = (spellings.rotation(part, x) for x in (self.before, self.after))
        turn = start.mT @ end
        return (turn - turn.mT)[:, [2, 0, 1], [1, 2, 0]] / (2 * self.duration)

    def matches(self, parts: Sequence[Part], columns: Sequence[int]) -> np.ndarray:
        """(2, K, C) `as_rate` at both `instants`, for the parts' K speeds and these columns."""
        speeds = np.hstack([self.before[:, :0], *map(self.speed, parts)])
        return np.stack(
            [_normalised(speeds).T @ _normalised(instant[:, columns]) for instant in self.instants]
        )

    def causes(self, without: Collection[int]) -> np.ndarray:
        """(N, K) an orthonormal basis for the action, a constant and the other columns."""
        x = np.hstack([np.delete(self.before, list(without), axis=1), self.action])
        return basis(np.column_stack([x - x.mean(axis=0), np.ones(len(x))]))


def basis(x: np.ndarray) -> np.ndarray:
    """Orthonormal columns with the span of those of x (N, K)."""
    axes, sizes, _ = np.linalg.svd(_normalised(x), full_matrices=False)
    return axes[:, sizes > 1e-6]


def as_rate(speed: np.ndarray, rate: np.ndarray) -> float:
    """The correlation, about 0, of two arrays (N, K). At 1, one is the other times a factor."""
    return float(np.sum(speed * rate) / (np.linalg.norm(speed) * np.linalg.norm(rate) + 1e-30))


def surprise(target: np.ndarray, causes: np.ndarray, more: np.ndarray) -> float:
    """Nats, up to a constant, that a linear fit leaves of `target` (N, K): ½ log det of the rest.

    It is fitted to an orthonormal basis of `causes`, and to some `more`.
    """
    rest, more = (x - causes @ (causes.T @ x) for x in (target, more))
    rest = rest - more @ np.linalg.lstsq(more, rest, rcond=1e-6)[0]
    floor = _FLOOR * np.mean(target**2) + 1e-30
    return float(
        np.linalg.slogdet(rest.T @ rest / len(rest) + floor * np.eye(rest.shape[1]))[1] / 2
    )


def _normalised(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=0) + 1e-30)
