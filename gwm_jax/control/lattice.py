"""The decision process of a world whose states recur: each state is a prototype."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.control import mdp
from gwm_jax.control.mdp import Mdp, StepMetric
from gwm_jax.control.policy import successors
from gwm_jax.data.dataset import Dataset
from gwm_jax.models.world_model import WorldModel

_GROWTH_ROUNDS = 2
_NEW_POINT = 0.6  # spacings from any other
_GUESS = 0.02  # what a predicted move costs beyond a step, so that a recorded one wins a tie


def build(model: WorldModel, seen: np.ndarray, records: Dataset | None) -> Mdp:
    """Over the latents `seen` (S, D), and those that the model predicts in the gaps between them.

    A move goes where the `records`, whose states those are, say. Any other goes to the point that
    is nearest to its prediction, so errors never add up along a plan.
    """
    width = model.actions.width
    source = target = action = np.zeros(0, int)
    if records is not None:
        source, target = np.searchsorted(records.states(), [records.source, records.target])
        action = records.action

    def guesses(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_gap = np.ones((width, len(points)), bool)
        is_gap[action, source] = False
        after = in_blocks(lambda z: _successors(model, z), points).swapaxes(0, 1)
        return is_gap, after

    spacing = np.median(_distances(model, seen, seen, lambda d: jnp.sort(d)[:, 1 % len(seen)]))
    points, apart = seen, _NEW_POINT * spacing
    for _ in range(_GROWTH_ROUNDS):
        is_gap, after = guesses(points)
        if len(new := after[is_gap]):
            new = new[_distances(model, new, points, lambda d: d.min(axis=1)) > apart][: len(seen)]
        if len(new):
            first_near = _distances(model, new, new, lambda d: jnp.argmax(d <= apart, 1))
            points = np.concatenate([points, new[first_near == np.arange(len(new))]])
    size, (is_gap, after) = len(points), guesses(points)
    snapped = _distances(model, np.concatenate(after), points, lambda d: d.argmin(axis=1))
    outcomes = [
        mdp.counted(source[action == a], target[action == a], size)
        + mdp.counted(np.flatnonzero(is_gap[a]), guessed[is_gap[a]], size)
        for a, guessed in enumerate(snapped.reshape(width, size))
    ]
    return Mdp.of(
        StepMetric(model.group),
        points,
        outcomes,
        mdp.final(target, records and records.terminal, size),  # type: ignore[arg-type]
        is_exact=True,
        cost=1 + _GUESS * is_gap,
        travel=np.zeros(is_gap.shape),
        spacing=spacing,
        stride=spacing,
    )


@jax.jit
def _successors(model: WorldModel, z: jax.Array) -> jax.Array:
    return successors(model, z, jnp.arange(model.actions.width)).swapaxes(0, 1)


def _distances(
    model: WorldModel, a: np.ndarray, b: np.ndarray, reduce: Callable[[jax.Array], jax.Array]
) -> np.ndarray:
    return in_blocks(jax.jit(lambda block: reduce(model.group.pairwise_distance(block, b))), a)
