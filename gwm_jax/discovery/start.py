"""The spectral start: the circles that the data shows, laid onto a latent space."""

import math
from typing import NamedTuple

import numpy as np
import scipy.optimize

from gwm_jax.discovery.modes import Mode
from gwm_jax.groups import Circle, LatentGroup
from gwm_jax.groups.product import factors_of


class Start(NamedTuple):
    """One seed's starting point. A step has S coordinates."""

    steps: np.ndarray  # (A, S) each action's step
    moves: np.ndarray  # (A, S) whether the action may move the coordinate
    is_found: np.ndarray  # (S,) whether a circle was found for the coordinate
    residual: np.ndarray  # (S,) that circle's residual, else infinity
    place: np.ndarray  # (F, S) the step from the identity to each frame, on those coordinates
    is_placed: np.ndarray  # (F,) whether that is known


def count_circles(group: LatentGroup) -> int:
    return len(_circles(group))


def lay_out(group: LatentGroup, modes: list[Mode], moves: np.ndarray, frames: int) -> Start:
    """Gives each of the group's circles one of `modes`, while they last.

    Args:
        group: the latent space.
        modes: at most one for each circle.
        moves: (A, S), which coordinates the user allows each action to move.
        frames: F.
    """
    start = Start(
        steps=np.zeros(moves.shape, np.float32),
        moves=moves.copy(),
        is_found=np.zeros(group.step_size, bool),
        residual=np.full(group.step_size, np.inf),
        place=np.zeros((frames, group.step_size), np.float32),
        is_placed=np.ones(frames, bool),
    )
    # Ordered by action, circles come out alike for every seed.
    modes = sorted(modes, key=lambda mode: tuple(mode.turns == 0))
    circles = _circles(group)
    clashes = np.array(
        [[np.sum((m.turns != 0) & ~moves[:, at]) for at, _ in circles] for m in modes]
    ).reshape(len(modes), len(circles))
    order = 1e-3 * np.square(np.arange(len(modes))[:, None] - np.arange(len(circles)))
    for row, column in zip(*scipy.optimize.linear_sum_assignment(clashes + order), strict=True):
        if clashes[row, column]:
            continue
        mode, (at, circle) = modes[row], circles[column]
        start.steps[:, at] = mode.turns * circle.period / math.tau
        start.place[:, at] = np.angle(mode.values) * circle.period / math.tau
        start.is_placed[mode.values == 0] = False
        start.is_found[at], start.residual[at] = True, mode.residual
        if moves[:, at].all():
            start.moves[:, at] = mode.turns != 0
    return start


def found_coordinates(space: LatentGroup, is_found: np.ndarray) -> np.ndarray:
    """Which coordinates of a point of `space` belong to a circle that was found, (size,)."""
    factors = factors_of(space)
    offsets = np.cumsum([0] + [factor.step_size for factor in factors[:-1]])
    return np.repeat(is_found[offsets], [factor.size for factor in factors])


def _circles(group: LatentGroup) -> list[tuple[int, Circle]]:
    """Each circle, with its coordinate in a step."""
    factors = factors_of(group)
    offsets = np.cumsum([0] + [factor.step_size for factor in factors[:-1]])
    return [(int(at), f) for at, f in zip(offsets, factors, strict=True) if isinstance(f, Circle)]
