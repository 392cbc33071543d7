"""Training the group model's reward and termination heads."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from gwm_jax import losses
from gwm_jax.config import Config
from gwm_jax.data.table import Table
from gwm_jax.methods.base import Snapshot, by_member, members, of_member
from gwm_jax.models.group_network import GroupNetwork
from gwm_jax.training.blocks import in_blocks
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import pools

HEADS = {"reward": "reward", "termination": "terminal"}  # each loss, and the array that it needs
_STEPS = 2000
_BATCH = 256


def heads_phase(
    network: GroupNetwork,
    config: Config,
    last: Callable[[], tuple[Snapshot, Table]],
    terms: dict[str, losses.Term],
) -> Phase:
    """The heads send no gradient to the encoder, so they learn last, from its final latents."""

    @jax.jit
    def encode(variables: Variables, shrunk: jax.Array) -> jax.Array:
        return network.space.coordinates(network.apply(variables, shrunk, method="point"))  # type: ignore[arg-type]

    def inputs(variables: Variables, _: int) -> Inputs:
        (data, train), table = last()
        z = [
            in_blocks(
                functools.partial(encode, jax.device_put(of_member(variables, n))), table.frames
            )
            for n in range(len(members(config)))
        ]
        observed = {name: getattr(data, HEADS[name]).astype(np.float32) for name in terms}
        shared = table.source, table.action, observed
        return Inputs(shared, (by_member(config, pools(train)), np.stack(z)))

    def loss(variables: Variables, rows: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        source, action, observed = inputs.shared
        z = inputs.own[1][source[rows]]
        pairs: dict[str, Any] = {
            HEADS[name]: (
                network.apply(variables, z, action[rows], name, method="outcome"),
                observed[name][rows],
            )
            for name in terms
        }
        return Outcome(*losses.weighted_sum(terms, network.group, losses.Latents(z, z, z, **pairs)))

    return Phase(
        name="heads",
        steps=min(_STEPS, config.steps),
        trains=tuple(f"head_{name}" for name in terms),
        optimizer=optax.adam(optax.cosine_decay_schedule(1e-2, min(_STEPS, config.steps))),
        inputs=inputs,
        sample=lambda key, inputs: inputs.own[0].draw(key, _BATCH),
        loss=loss,
    )
