"""Intervals for predictions, from the disagreement of a run's seeds."""

import dataclasses
import os
from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gwm_jax.data import Transitions
from gwm_jax.errors import InputError
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.nearest import as_seen
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings
from gwm_jax.runs.start import Start
from gwm_jax.runs.stored import Run

_WINDOWS = 1000
_FEWEST_ROWS = 100


class Interval(NamedTuple):
    """Observations (T, ..., *shape) in the log's units. Each column has its own bounds."""

    low: jax.Array
    mean: jax.Array
    high: jax.Array


@flax.struct.dataclass
class Ensemble:
    """What `gwm.ensemble` returns. It is a pytree."""

    models: WorldModel  # stacked
    floor: jax.Array  # (H, *shape) the seeds' usual disagreement after each step, on the log
    factor: jax.Array  # (H, *shape) by which disagreement becomes a half width

    def interval(self, obs: ArrayLike, actions: ArrayLike, dt: ArrayLike | None = None) -> Interval:
        """After each of the `actions` (T, ...), from observations (..., *shape).

        Its half width is factor · √(disagreement² + floor²), so it grows away from the log.
        """
        mean, deviation = self._spread(obs, actions, dt)
        if len(mean) > len(self.floor):
            raise InputError(
                f"There are {len(mean)} actions, but the intervals are calibrated for "
                f"{len(self.floor)} steps. Give gwm.ensemble a longer horizon, and runs as long."
            )
        shape = len(mean), *[1] * (mean.ndim - self.floor.ndim), *self.floor.shape[1:]
        floor, factor = (x[: len(mean)].reshape(shape) for x in (self.floor, self.factor))
        width = factor * (deviation**2 + floor**2) ** 0.5
        return Interval(mean - width, mean, mean + width)

    def _spread(self, obs: ArrayLike, actions: ArrayLike, dt: ArrayLike | None) -> tuple:
        count = len(jax.tree.leaves(self.models)[0])
        each = [jax.tree.map(lambda leaf, n=n: leaf[n], self.models) for n in range(count)]
        # Around the first seed's, so that an angle does not fall apart where it wraps.
        first, *others = (
            model.decode(model.rollout(model.encode(obs), actions, dt)) for model in each
        )
        apart = jnp.stack([0 * first, *(each[0].change(first, other) for other in others)])
        return first + apart.mean(axis=0), apart.std(axis=0, ddof=1)


def ensemble(
    run: Run | str | os.PathLike[str], data: Transitions, *, level: float = 0.9, horizon: int = 50
) -> Ensemble:
    """A run's seeds as one predictor, whose intervals hold the truth with this `level`.

    It is calibrated, for each column and step ahead, on rows that no seed was trained on: the
    held-out ones of the run's own log, or all of any other.

    Args:
        run: one with several seeds, whose models `decode`; or its folder.
        data: a log of the same world.
        level: the share of values that an interval should hold.
        horizon: the most steps ahead, if the data has runs so long.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("Pendulum-v1", transitions=2000).collect()
        >>> run = gwm.train(data, "auto", seeds=2, steps=20)
        >>> low, mean, high = gwm.ensemble(run, data).interval(data.obs[0], data.action[:5])
        >>> mean.shape, bool((low < high).all())
        ((5, 3), True)
    """
    start = Start.of(run, OwnParts())
    if len(start.models) < 2 or not 0 < level < 1:
        raise InputError("An ensemble takes a run of 2 seeds or more, and a level between 0 and 1.")
    indexed, rows = as_seen(start.models[0], data)[1], np.arange(len(data))
    for model in start.models:
        own = start._replace(models=[model], origin=model.origin or start.origin)
        if chosen := own.holdout(data, {}):
            held = Settings.of(own.method, own.origin.split).splits(indexed)[0].test
            rows = (
                np.intersect1d(rows, held) if "split" in chosen else rows[rows >= own.origin.rows]
            )
    if len(rows) < _FEWEST_ROWS:
        raise InputError(
            f"Only {len(rows)} rows are new to every seed. Give another log, or train with "
            "--config.shared_split and a holdout."
        )
    horizon = indexed.longest_run([rows], horizon, share=0.2)
    steps = spread(indexed.run_starts(rows, horizon), _WINDOWS) + np.c_[:horizon]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *start.models)
    plain, actions = Ensemble(stacked, jnp.zeros(0), jnp.zeros(0)), stacked.actions
    action, dt = indexed.action[steps], None
    if actions.dt is not None:
        action, dt = action[..., :-1], action[..., -1] * actions.dt
    action = (
        actions.stored()[action]
        if actions.is_discrete
        else action.reshape(*steps.shape, *actions.shape)
    )
    first, true = (
        indexed.frames[indexed.source[steps[0]]],
        indexed.frames[indexed.target[steps].ravel()],
    )
    mean, deviation = plain._spread(first, action, dt)
    error = np.abs(start.models[0].change(mean, true.reshape(mean.shape)))
    floor = np.median(deviation, axis=1) + np.finfo(np.float32).eps * (
        1 + np.abs(mean).mean(axis=1)
    )
    factor = np.quantile(error / np.hypot(deviation, floor[:, None]), level, axis=1)
    return dataclasses.replace(plain, floor=jnp.asarray(floor), factor=jnp.asarray(factor))
