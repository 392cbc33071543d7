"""What a search has found, and the dictionary that users get of it."""

import math
from typing import Any, NamedTuple

import numpy as np

from gwm_jax.data.formats import ActionFormat

_FREE_IF_NOTHING = 3
_NO_STEP = 1e-6
_DISTINCT_WALLS = 0.5  # the singular value from which their directions differ


class Findings(NamedTuple):
    turns: list[np.ndarray]  # (A,) of each circle, for a unit of action; 0 if a speed turns it
    residuals: list[float]
    free: int  # dimensions, a body's plane among them
    doubt: str  # why the answer cannot be trusted, if it cannot
    has_body: bool = False  # the first circle is the heading of moves in a plane

    def as_dictionary(self, actions: ActionFormat) -> dict[str, Any]:
        count, free, doubt = len(self.turns), self.free, self.doubt
        if not count and not free:
            doubt = "No function of the observations turns or moves steadily with the actions."
            free = _FREE_IF_NOTHING
        certain = "Loops of transitions go round each circle."
        if self.has_body:
            certain += " They close only if moves follow the heading."
        return {
            "verdict": "cannot_tell" if doubt else "found" if count else "no_circle",
            "latent": spec(count, free, self.has_body),
            "circles": [
                _circle(*pair, actions) for pair in zip(self.turns, self.residuals, strict=True)
            ],
            "free_dimensions": free,
            "reason": doubt or (certain if count else "No loop goes round any axis."),
        }


def spec(circles: int, free: int, has_body: bool = False) -> str:
    circles, free = circles - has_body, free - 2 * has_body
    return "x".join(["SE2"] * has_body + ["S1"] * circles + [f"R{free}"] * (free > 0))


def names(numbers: np.ndarray, actions: ActionFormat) -> list[float]:
    labels = (float(actions.labels[number]) for number in numbers)
    return [label if label % 1 else int(label) for label in labels]


def open_axis(steps: np.ndarray, is_blocked: np.ndarray, actions: ActionFormat) -> str:
    """A doubt, unless the blocked ones among these `steps` (A, D) meet a wall along every axis."""
    lengths = np.linalg.norm(steps, axis=1)
    moves = lengths > _NO_STEP
    walls = steps[is_blocked & moves] / lengths[is_blocked & moves, None]
    if len(walls) and np.linalg.matrix_rank(walls, _DISTINCT_WALLS) >= steps.shape[1]:
        return ""
    return (
        f"Actions {names(np.flatnonzero(moves & ~is_blocked), actions)} move along an axis that "
        "neither closes into a loop nor ends at a wall, so it could be a line or a circle of any "
        "period. Collect more of it."
    )


def _circle(turns: np.ndarray, residual: float, actions: ActionFormat) -> dict[str, Any]:
    moved = np.flatnonzero(turns)
    if not len(moved):
        return {"period": None, "actions": [], "turns": [], "residual": None}
    return {
        "period": round(math.tau / float(np.abs(turns[moved]).min()), 4),
        "actions": names(moved, actions),
        "turns": turns[moved].round(6).tolist(),
        "residual": float(f"{residual:.3g}"),
    }
