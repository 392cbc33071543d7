"""The compiled part of training: a scan of updates, for every member, across devices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import NamedSharding, PartitionSpec

from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables


class State(NamedTuple):
    """All that changes in training. Keys are derived from the step, so they need no state."""

    variables: Variables
    optimizer: Any


class Layout:
    """Spreads members evenly over the devices, with copies of the first few as padding."""

    def __init__(self, members: int) -> None:
        self.members = members
        each = math.ceil(members / jax.local_device_count())
        devices = jax.local_devices()[: math.ceil(members / each)]
        self.mesh = jax.sharding.Mesh(np.array(devices), ("members",))
        self._rows = np.arange(each * len(devices)) % members

    def scatter(self, tree: Any) -> Any:
        """Puts arrays with a leading axis of members on the devices."""
        tree = jax.tree.map(lambda leaf: np.asarray(leaf)[self._rows], tree)
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec("members")))

    def gather(self, tree: Any) -> Any:
        """The inverse of `scatter`, as NumPy arrays."""
        return jax.tree.map(lambda leaf: np.array(leaf)[: self.members], tree)

    def place(self, inputs: Inputs) -> Inputs:
        shared = jax.device_put(inputs.shared, NamedSharding(self.mesh, PartitionSpec()))
        return Inputs(shared, self.scatter(inputs.own))


def initial_state(phase: Phase, variables: Variables) -> State:
    """The state, on the host, with which all members begin `phase`."""
    start = jax.jit(jax.vmap(lambda v: phase.optimizer.init(_flatten_trained(phase, v)[0])))
    return State(variables, jax.device_get(start(variables)))


def compile_chunk(phase: Phase, length: int, layout: Layout) -> jax.stages.Wrapped:
    """A function that takes every member through steps `start` to `stop`, at most `length`.

    It maps (state, keys, inputs, start, stop) to the new state and each term's mean, (members,).
    """

    def one_member(
        state: State, key: jax.Array, inputs: Inputs, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Any]:
        # As one vector, the optimiser is a few fused loops rather than a few for each array.
        flat, unflatten = _flatten_trained(phase, state.variables)

        def with_trained(flat: jax.Array, collections: Variables) -> Variables:
            return collections | {"params": state.variables["params"] | unflatten(flat)}

        def loss(flat: jax.Array, collections: Variables, batch: Any, step: jax.Array) -> Any:
            outcome = phase.loss(with_trained(flat, collections), batch, inputs, step / phase.steps)
            return outcome.total, outcome

        def update(carry: Any, step_and_batch: Any) -> tuple[Any, Any]:
            (flat, optimizer, collections), (step, batch) = carry, step_and_batch
            outcome: Outcome
            gradient, outcome = jax.grad(loss, has_aux=True)(flat, collections, batch, step)
            change, optimizer = phase.optimizer.update(gradient, optimizer, flat)
            new = optax.apply_updates(flat, change), optimizer, collections | dict(outcome.carried)
            # Steps past `stop` are undone, so a short last chunk needs no second compilation.
            new = jax.tree.map(lambda new, old: jnp.where(step < stop, new, old), new, carry)
            return new, {"total": outcome.total, **outcome.terms}

        steps = start + jnp.arange(length)
        batches = jax.vmap(lambda step: phase.sample(jax.random.fold_in(key, step), inputs))(steps)
        collections = {name: value for name, value in state.variables.items() if name != "params"}
        (flat, optimizer, collections), terms = jax.lax.scan(
            update, (flat, state.optimizer, collections), (steps, batches)
        )
        means = {name: jnp.mean(values, where=steps < stop) for name, values in terms.items()}
        return State(with_trained(flat, collections), optimizer), means

    def one_device(
        state: State, keys: jax.Array, inputs: Inputs, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Any]:
        def member(mapped: Any) -> tuple[State, Any]:
            state, key, own = mapped
            key = jax.random.wrap_key_data(key, impl="threefry2x32")
            return one_member(state, key, Inputs(inputs.shared, own), start, stop)

        return jax.vmap(member)((state, keys, inputs.own))

    split, whole = PartitionSpec("members"), PartitionSpec()
    return jax.jit(
        jax.shard_map(
            one_device,
            mesh=layout.mesh,
            in_specs=(split, split, Inputs(whole, split), whole, whole),
            out_specs=split,
            check_vma=False,
        )
    )


def _flatten_trained(phase: Phase, variables: Variables) -> tuple[jax.Array, Callable[..., Any]]:
    params = variables["params"]
    return ravel_pytree({name: params[name] for name in phase.trains if name in params})
