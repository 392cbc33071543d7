"""Whether transitions go round a circle or along a line.

Give each transition the step that its action should make. On a line these steps are the differences
of some function of the state. Round a circle they cannot be, as they add up along a loop.
"""

import math
from typing import NamedTuple

import numpy as np

from gwm_jax.mapping.modes import EXACT, HALF_TURN, Mode, gaps

_CUTS = 64
_CHAIN = 0.8  # the share of a half turn's actions that is a function of the state
_MISTURNED = 0.005  # the share of half turns that may fail
_NEARLY_EXACT = 10 * EXACT
# Looping shows above this share of the energy, plus so many residuals.
_ROUNDING = 1e-6
_LOOPING_RESIDUALS = 1000
_DRIFTING_RESIDUALS = 5
_ROUND = 0.01  # the variance of a circle's modulus, beside twice its residual
_EVEN = 0.3  # the least-crossed cut, over the mean
_LOOPING = 0.9  # a share of the energy
_LEAST_LOOPING = 0.55  # the same after allowing for chance
_SURE_LINE = 0.45
_SLIGHT = 0.1  # an action's part of the weakest line, over its fair share
_AT_THE_WALL = 40  # one step in so many is among the furthest
_BLOCKED = 0.5  # their progress, in steps


class Lines(NamedTuple):
    """D free coordinates, each with the share of its steps that is a function of the state."""

    shares: np.ndarray  # (D,)
    place: np.ndarray  # (F, D)


class Edges:
    """N transitions between the rows of whitened features (F, K)."""

    def __init__(self, white: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
        self.white, self.source, self.target = white, source, target
        self._changes = _orthonormal(self.change(white))

    def change(self, values: np.ndarray) -> np.ndarray:
        return values[self.target] - values[self.source]

    def winds(self, mode: Mode, action: np.ndarray) -> bool:
        """Whether some loop of transitions goes round the mode, which pins its period down."""
        step, phase = mode.turns[action], np.angle(mode.values)
        error = np.angle(np.exp(1j * (self.change(phase) - step)))
        if mode.period < HALF_TURN:
            # Half a turn has no direction. Alternating signs fit any chain, but for its walls.
            taken = _orthonormal((action[:, None] == np.flatnonzero(mode.turns)).astype(float))
            is_chain = np.linalg.norm(self._changes.T @ taken, 2) ** 2 > _CHAIN
            return bool(
                not is_chain and np.mean(np.abs(error[step != 0]) > math.pi / 2) < _MISTURNED
            )
        energy = np.mean(step**2)
        looping = energy - np.sum((step @ self._changes) ** 2) / len(step)
        if (
            mode.residual < _NEARLY_EXACT
            and looping > (_ROUNDING + _LOOPING_RESIDUALS * mode.residual) * energy
        ):
            return True
        # Noise alone could leave that much, so ask for loops all round, in even numbers.
        chance = self._changes.shape[1] / len(step)
        start = phase[self.source, None] - np.linspace(0, math.tau, _CUTS, endpoint=False)
        crossed = np.sign(step) @ (
            (start + (step + error)[:, None]) // math.tau - start // math.tau
        )
        is_round = np.var(np.abs(mode.values)) < _ROUND + 2 * mode.residual
        is_even = is_round and crossed.min() > _EVEN * crossed.mean()
        return bool(is_even and looping > max(_LEAST_LOOPING, _LOOPING - 2 * chance) * energy)

    def drifts(self, mode: Mode, circles: list[Mode], action: np.ndarray) -> bool:
        """Whether the mode is a harmonic of exact `circles`, plus steps that go round no loop.

        Along a line the phase may advance at any rate, so a circle has endless such copies.
        """
        if any(circle.residual >= EXACT for circle in circles):
            return False
        taken = np.eye(len(mode.turns))[action] / math.sqrt(len(action))
        explained = taken.T @ self._changes
        for gap in gaps(mode, circles):
            energy = gap**2 @ np.sum(taken**2, axis=0)
            looping = energy - np.sum(gap @ (explained @ explained.T) * gap, axis=1)
            if (
                looping < np.minimum(energy / 2, _ROUNDING + _DRIFTING_RESIDUALS * mode.residual)
            ).any():
                return True
        return False

    def lines(self, travel: np.ndarray, known: np.ndarray, least: float) -> Lines:
        """The mixes of `travel` (N, T) that are differences, apart from the `known` (N, Z)."""
        known = _orthonormal(known)
        changes, travel = (
            x - known @ (known.T @ x) for x in (self.change(self.white), _orthonormal(travel))
        )
        to_unit = _to_orthonormal(changes, 1e-6)
        axes, sizes, _ = np.linalg.svd(to_unit.T @ (changes.T @ travel), full_matrices=False)
        chance = np.sqrt([to_unit.shape[1], travel.shape[1]]).sum() ** 2 / len(travel)
        is_line = sizes**2 > min(_SURE_LINE, least + 2 * chance)
        return Lines(sizes[is_line] ** 2, self.white @ (to_unit @ axes[:, is_line]))

    def strides(self, lines: Lines, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each action's mean step (A, D), 0 if slight, and whether it ever meets a wall (A,)."""
        change, count = self.change(lines.place), action.max() + 1
        middle = lines.place[self.source] + change / 2
        steps, is_blocked = np.zeros((count, change.shape[1])), np.zeros(count, bool)
        for number in np.unique(action):
            is_taken = action == number
            step = change[is_taken].mean(axis=0)
            if step @ step * is_taken.sum() > _SLIGHT * lines.shares.min() / count:
                progress = change[is_taken] @ step / (step @ step)
                furthest = np.argsort(middle[is_taken] @ step)[
                    -(1 + len(progress) // _AT_THE_WALL) :
                ]
                stays = (self.source == self.target)[is_taken].any()
                steps[number], is_blocked[number] = (
                    step,
                    stays or progress[furthest].mean() < _BLOCKED,
                )
        return steps, is_blocked


def _to_orthonormal(columns: np.ndarray, floor: float) -> np.ndarray:
    """What makes `columns` orthonormal, leaving out those with a mean square below `floor`."""
    squares, axes = np.linalg.eigh(columns.T.astype(float) @ columns)
    is_kept = squares > floor * len(columns)
    return axes[:, is_kept] / np.sqrt(squares[is_kept])


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return columns @ _to_orthonormal(columns, 1e-9)
