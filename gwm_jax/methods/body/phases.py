"""Training on rollouts, with an unsquared error."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_single_precision, jit_for_one_use
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread
from gwm_jax.methods.body.network import NO_BLANKS, Blanks, Dynamics
from gwm_jax.methods.body.space import Space, State
from gwm_jax.training.devices import over_devices
from gwm_jax.training.members import Members
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import Pool, pools

_SMOOTHING = 1e-3  # below this share of no change's error, an error counts as a square
_LEAST_CHANGE = 0.05  # in the latent, so that a part that hardly moves is not made much of
_WINDOWS = 2000  # on which no change's error is measured


class Rollouts(NamedTuple):
    """A log in the latent, and each part's root mean square change over the horizon."""

    states: State  # of each frame
    source: np.ndarray
    target: np.ndarray
    action: np.ndarray
    left: np.ndarray  # (N,) the training rows that follow each in its run, itself included
    change: (
        np.ndarray
    )  # (horizon, 1, parts) the same for each step; infinite for one that never changes

    @classmethod
    def of(
        cls,
        dynamics: Dynamics,
        variables: Variables,
        table: Dataset,
        rows: np.ndarray,
        horizon: int,
    ) -> "Rollouts":
        """No rollout from one of `rows` leaves them."""
        is_own = np.isin(np.arange(len(table) + 1), rows)
        ends = np.flatnonzero(
            ~(table.continues & (is_own[:-1] == is_own[1:]))
            | (np.arange(len(table)) == len(table) - 1)
        )
        left = ends[np.searchsorted(ends, np.arange(len(table)))] + 1 - np.arange(len(table))
        starts = spread(table.run_starts(rows, horizon), _WINDOWS)

        @jit_for_one_use
        @in_single_precision
        def measure(variables: Variables, frames: Any, first: Any, later: Any) -> Any:
            states: Any = dynamics.apply(variables, frames, method="read")
            return states, dynamics.space.errors(_take(states, first), _take(states, later))

        pairs = table.source[starts], table.target[starts + horizon - 1]
        states, squares = jax.device_get(measure(variables, table.frames, *pairs))
        change = np.sqrt(squares.mean(axis=0))
        change = np.tile(
            np.where(change > 0, np.maximum(change, _LEAST_CHANGE), np.inf), (horizon, 1, 1)
        )
        moves = table.source, table.target, table.action, left.astype(np.int32)
        return cls(states, *moves, change)

    def errors(
        self,
        dynamics: Dynamics,
        variables: Variables,
        starts: jax.Array,
        blanks: Blanks = NO_BLANKS,
    ) -> jax.Array:
        """(B, parts) the mean of log(1 + error / `change`) along a rollout from each of `starts`.

        So a rollout that runs away cannot drown the others.
        One that meets the end of its run stops there, so that a run's last steps count too.
        """
        starts, ahead = over_devices(starts), np.c_[: len(self.change)]
        rows, is_real = (
            starts + jnp.minimum(ahead, self.left[starts] - 1),
            ahead < self.left[starts],
        )
        apply: Any = functools.partial(dynamics.apply, variables)
        first = apply(_take(self.states, self.source[starts]), blanks, method="started")

        def advance(state: State, action: jax.Array) -> tuple[State, State]:
            # Nothing here is decoded, so the way in which a rotation is spelt can stay as it is.
            state = apply(state, action, blanks)._replace(spelt=state.spelt)
            return state, state._replace(lag=state.lag[:, :0])

        predicted = jax.lax.scan(advance, first, self.action[rows])[1]
        flat = jax.tree.map(lambda x: x.reshape(rows.size, x.shape[-1]), predicted)
        squares = dynamics.space.errors(flat, _take(self.states, self.target[rows.ravel()]))
        errors = jnp.log1p(
            jnp.sqrt(squares.reshape(*rows.shape, -1) / self.change**2 + _SMOOTHING**2)
        )
        return jnp.where(is_real[..., None], errors, 0).mean(axis=0)


def own_variables(variables: Variables, name: str) -> Variables:
    """Those of one of the network's `Dynamics`."""
    return {collection: variables[collection][name] for collection in ("params", "constants")}


def weights(space: Space) -> np.ndarray:
    """(parts,) each one's share of the loss, which goes by its degrees of freedom."""
    counts = [1 if p.role in ("heading", "angle") else min(len(p.columns), 3) for p in space.parts]
    return np.divide(counts, sum(counts))


def rollout_phase(
    name: str,
    dynamics: Dynamics,
    rollouts: Rollouts,
    starts: Sequence[np.ndarray],
    members: Members,
    schedule: tuple[Optimizer, int, int],
    objective: Callable[[Rollouts, Variables, jax.Array], jax.Array] | None = None,
) -> Phase:
    """Trains the `Dynamics` of this name, for the `schedule`'s steps and batch size."""
    optimizer, steps, batch_size = schedule
    shares = weights(dynamics.space)

    def loss(
        variables: Variables, key: jax.Array, inputs: Inputs[Rollouts, Pool], _: jax.Array
    ) -> Outcome:
        rows = inputs.own.draw(key, max(1, batch_size // len(rollouts.change)))
        if objective:
            return Outcome(jnp.mean(objective(inputs.shared, variables, rows) @ shares))
        errors = inputs.shared.errors(dynamics, own_variables(variables, name), rows)
        return Outcome(jnp.mean(errors @ shares))

    return Phase(
        name="main" if name == "body" else name,
        steps=steps,
        trains=(name,),
        optimizer=optimizer.over(steps),
        inputs=lambda *_: Inputs(rollouts, members.stack(pools(starts))),
        sample=lambda key, _: key,
        loss=loss,
        rate_factor=optimizer.rate_factor,
    )


def _take(states: State, rows: Any) -> State:
    return jax.tree.map(lambda leaf: leaf[rows], states)
