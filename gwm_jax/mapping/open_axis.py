"""Whether a log shows both that an axis is no circle, and where it ends."""

import numpy as np

from gwm_jax.data.formats import ActionFormat

_NO_STEP = 1e-6
_DISTINCT_WALLS = 0.5  # the singular value from which their directions differ


def open_axis(steps: np.ndarray, is_blocked: np.ndarray, actions: ActionFormat) -> str:
    """A doubt, unless the blocked ones among these `steps` (A, D) meet a wall along every axis."""
    lengths = np.linalg.norm(steps, axis=1)
    moves = lengths > _NO_STEP
    walls = steps[is_blocked & moves] / lengths[is_blocked & moves, None]
    if len(walls) and np.linalg.matrix_rank(walls, _DISTINCT_WALLS) >= steps.shape[1]:
        return ""
    return (
        f"Actions {actions.numbers(np.flatnonzero(moves & ~is_blocked))} move along an axis that "
        "neither closes into a loop nor ends at a wall, so it could be a line or a circle of any "
        "period. Collect more of it."
    )
