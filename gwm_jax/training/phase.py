"""What a method hands the trainer."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax

# Flax collections by name. The trainer's copy has a leading axis of members (seeds × restarts).
Variables = dict[str, Any]


class Inputs(NamedTuple):
    """The arrays that a phase reads. Its functions see one member's slice of `own`."""

    shared: Any  # the same for every member, and stored once
    own: Any  # with a leading axis of members


class Outcome(NamedTuple):
    """The result of a loss on one batch."""

    total: jax.Array
    terms: Mapping[str, jax.Array]  # scalars for the log
    carried: Mapping[str, Any] = {}  # collections to replace, such as batch statistics


@dataclasses.dataclass(frozen=True)
class Phase:
    """A stretch of training with one loss and one optimiser. Functions are for a single member.

    Attributes:
        name: for the log and the progress bar.
        steps: the exact number of updates.
        trains: the entries of `variables["params"]` to update. The rest stay frozen.
        optimizer: applied to those entries as one flat vector.
        inputs: (all members' variables, step) to the arrays to read from that step on. It runs on
            the host and must give the same result when called again, as a resumed run does.
        sample: (key, inputs) to a batch. A whole chunk of steps is sampled at once, so return row
            numbers and leave gathering the observations to `loss`.
        loss: (variables, batch, inputs, share of the phase done) to an `Outcome`.
        refresh_every: call `inputs` again every so many steps. It must keep its shapes.
        rate_factor: variables to a number that multiplies each update.
    """

    name: str
    steps: int
    trains: tuple[str, ...]
    optimizer: optax.GradientTransformation
    inputs: Callable[[Variables, int], Inputs]
    sample: Callable[[jax.Array, Inputs], Any]
    loss: Callable[[Variables, Any, Inputs, jax.Array], Outcome]
    refresh_every: int | None = None
    rate_factor: Callable[[Variables], Any] | None = None
