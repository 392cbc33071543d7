"""The compiled part of training: a scan of updates, for every member, across devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend import core
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from gwm_jax.training.devices import Placement
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables

_ON_CPU = {
    "xla_cpu_prefer_vector_width": 512,  # XLA keeps to 256 bits unless told, even with AVX-512
    "xla_backend_optimization_level": 1,  # small loops run faster so, and compile sooner
}
Terms = dict[str, jax.Array]
_Carry = tuple[optax.Params, optax.OptState, Variables]


class State(NamedTuple):
    """All that changes in training. Keys are derived from the step, so they need no state."""

    variables: Variables
    optimizer: optax.OptState


def initial_state(phase: Phase, variables: Variables) -> State:
    """The state, on the host, with which all members begin `phase`."""
    start = jax.jit(jax.vmap(lambda v: phase.optimizer.init(_flatten_trained(phase, v)[0])))
    return State(variables, jax.device_get(start(variables)))


def compile_chunk(
    phase: Phase, length: int, placement: Placement, state: State, keys: ArrayLike, inputs: Inputs
) -> Callable[..., tuple[State, Terms]]:
    """A function that takes every member through steps `start` to `stop`, at most `length`.

    It maps (state, keys, inputs, start, stop) to the new state and each term's mean, (members,).
    """
    scanned = _scan_of_updates(phase, length, placement)
    traced = scanned.trace(state, keys, inputs, np.int32(0), np.int32(length))
    if jax.default_backend() != "cpu" or not _has_convolution(traced.jaxpr.jaxpr):
        return scanned
    # Inside a loop, XLA's CPU kernel for a convolution's gradient is about 20 times slower.
    single = _scan_of_updates(phase, 1, placement)

    def stepwise(
        state: State, keys: jax.Array, inputs: Inputs, start: np.int32, stop: np.int32
    ) -> tuple[State, Terms]:
        each = []
        for step in np.arange(start, stop, dtype=np.int32):
            state, terms = jax.block_until_ready(single(state, keys, inputs, step, step + 1))
            each.append(terms)
        return state, jax.tree.map(lambda *values: sum(values) / len(values), *each)

    return stepwise


def _has_convolution(jaxpr: core.Jaxpr) -> bool:
    return any(
        equation.primitive is core.primitives.conv_general_dilated_p
        or any(map(_has_convolution, core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _scan_of_updates(phase: Phase, length: int, placement: Placement) -> jax.stages.Wrapped:
    def one_member(
        state: State, key: jax.Array, inputs: Inputs, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Terms]:
        # As one vector, the optimiser is a few fused loops rather than a few for each array.
        flat, unflatten = _flatten_trained(phase, state.variables)

        def with_trained(flat: jax.Array, collections: Variables) -> Variables:
            return collections | {"params": state.variables["params"] | unflatten(flat)}

        def loss(
            flat: jax.Array, collections: Variables, batch: object, step: jax.Array
        ) -> tuple[jax.Array, Outcome]:
            outcome = phase.loss(with_trained(flat, collections), batch, inputs, step / phase.steps)
            return outcome.total, outcome

        def update(carry: _Carry, step_and_batch: tuple[jax.Array, object]) -> tuple[_Carry, Terms]:
            (flat, optimizer, collections), (step, batch) = carry, step_and_batch
            outcome: Outcome
            gradient, outcome = jax.grad(loss, has_aux=True)(flat, collections, batch, step)
            change, optimizer = phase.optimizer.update(gradient, optimizer, flat)
            if (factor := phase.rate_factor(collections)) is not None:
                change *= factor
            new = optax.apply_updates(flat, change), optimizer, collections | dict(outcome.carried)
            # Steps past `stop` are undone, so a short last chunk needs no second compilation.
            new = jax.tree.map(lambda new, old: jnp.where(step < stop, new, old), new, carry)
            return new, {"total": outcome.total, **outcome.terms}

        steps = start + jnp.arange(length)
        batches = jax.vmap(lambda step: phase.sample(jax.random.fold_in(key, step), inputs))(steps)
        collections = {name: value for name, value in state.variables.items() if name != "params"}
        unroll = 0 if length == 1 else 1  # only 0 removes a loop of one trip; True leaves it
        (flat, optimizer, collections), terms = jax.lax.scan(
            update, (flat, state.optimizer, collections), (steps, batches), unroll=unroll
        )
        means = {name: jnp.mean(values, where=steps < stop) for name, values in terms.items()}
        return State(with_trained(flat, collections), optimizer), means

    def one_device(
        state: State, keys: jax.Array, inputs: Inputs, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Terms]:
        def member(mapped: tuple[State, jax.Array, object]) -> tuple[State, Terms]:
            state, key, own = mapped
            key = jax.random.wrap_key_data(key, impl="threefry2x32")
            return one_member(state, key, Inputs(inputs.shared, own), start, stop)

        axis = "members" if placement.mesh.shape["batch"] > 1 else None
        return jax.vmap(member, spmd_axis_name=axis)((state, keys, inputs.own))

    def sharing_batches(*arguments: Any) -> tuple[State, Terms]:
        with jax.sharding.use_abstract_mesh(placement.mesh.abstract_mesh):
            return one_device(*arguments)

    split, whole = PartitionSpec("members"), PartitionSpec()
    is_optimised = not jax.config.read("jax_disable_most_optimizations")
    options = _ON_CPU if is_optimised and jax.default_backend() == "cpu" else {}
    if placement.mesh.shape["batch"] > 1:
        return jax.jit(
            sharing_batches,
            out_shardings=jax.NamedSharding(placement.mesh, split),
            compiler_options=options,
        )
    return jax.jit(
        jax.shard_map(
            one_device,
            mesh=placement.mesh,
            in_specs=(split, split, Inputs(whole, split), whole, whole),
            out_specs=split,
            check_vma=False,
        ),
        compiler_options=options,
    )


def _flatten_trained(
    phase: Phase, variables: Variables
) -> tuple[jax.Array, Callable[[jax.Array], Variables]]:
    params = variables["params"]
    return ravel_pytree({name: params[name] for name in phase.trains or params if name in params})
