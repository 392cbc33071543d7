"""What a method hands the trainer."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import optax

# Flax collections by name. The trainer's copy has a leading axis of members (seeds × restarts).
Variables = dict[str, Any]


_Shared = TypeVar("_Shared")
_Own = TypeVar("_Own")
_Batch = TypeVar("_Batch")


class Inputs(NamedTuple, Generic[_Shared, _Own]):
    """The arrays that a phase reads. Its functions see one member's slice of `own`."""

    shared: _Shared  # the same for every member, and stored once
    own: _Own  # with a leading axis of members


class Outcome(NamedTuple):
    """The result of a loss on one batch."""

    total: jax.Array
    terms: Mapping[str, jax.Array] = {}  # scalars for the log
    carried: Variables = {}  # noqa: RUF012  # collections to replace, such as batch statistics


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase(Generic[_Shared, _Own, _Batch]):
    """A stretch of training with one loss and one optimiser. Functions are for a single member.

    Attributes:
        name: for the log and the progress bar.
        steps: the exact number of updates.
        trains: the entries of `variables["params"]` to update, or None for all.
        optimizer: applied to those entries as one flat vector.
        inputs: (all members' variables, step) to the arrays to read from that step on. It runs on
            the host and must give the same result when called again, as a resumed run does.
        sample: (key, inputs) to a batch. A whole chunk of steps is sampled at once, so return row
            numbers and leave gathering the observations to `loss`.
        loss: (variables, batch, inputs, share of the phase done) to an `Outcome`.
        refresh_every: call `inputs` again every so many steps. It must keep its shapes.
        rate_factor: variables to None, or to what multiplies each update: a number, or one for
            each entry of the flat vector.
    """

    name: str
    steps: int
    trains: tuple[str, ...] | None = None
    optimizer: optax.GradientTransformation
    inputs: Callable[[Variables, int], Inputs[_Shared, _Own]]
    sample: Callable[[jax.Array, Inputs[_Shared, _Own]], _Batch]
    loss: Callable[[Variables, _Batch, Inputs[_Shared, _Own], jax.Array], Outcome]
    refresh_every: int | None = None
    rate_factor: Callable[[Variables], jax.Array | None] = lambda _: None
