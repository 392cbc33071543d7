"""Training the reward and termination heads."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from gwm_jax import losses
from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.models.network import Network
from gwm_jax.training.members import Members, of_member
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Round
from gwm_jax.training.samplers import Pool, pools

HEADS = {"reward": "reward", "termination": "terminal"}  # each loss, and the array that it needs
_STEPS = 2000
_BATCH = 256


def head_losses(data: Dataset) -> dict[str, float]:
    """A weight for each head whose array the data has."""
    return {name: 1.0 for name, array in HEADS.items() if getattr(data, array) is not None}


class _Outcomes(NamedTuple):
    source: np.ndarray
    action: np.ndarray
    observed: dict[str, np.ndarray]  # by head


class _Encoded(NamedTuple):
    rows: Pool
    z: np.ndarray  # of every frame


def heads_phase(
    network: Network,
    members: Members,
    main_steps: int,
    last: Callable[[], tuple[Round, Dataset]],
    terms: dict[str, losses.Term],
    latents: Callable[[Variables, jax.Array], jax.Array],
) -> Phase:
    """The heads send no gradient to the encoder, so they learn last, from its final `latents`."""
    encode = jax.jit(latents)

    def inputs(variables: Variables, _: int) -> Inputs:
        (data, train), table = last()
        z = [
            in_blocks(
                functools.partial(encode, jax.device_put(of_member(variables, n))), table.frames
            )
            for n in range(len(members))
        ]
        observed = {name: getattr(data, HEADS[name]).astype(np.float32) for name in terms}
        shared = _Outcomes(table.source, table.action, observed)
        return Inputs(shared, _Encoded(members.stack(pools(train)), np.stack(z)))

    def loss(variables: Variables, rows: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        source, action, observed = inputs.shared
        z = inputs.own.z[source[rows]]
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
        steps=min(_STEPS, main_steps),
        trains=tuple(f"head_{name}" for name in terms),
        optimizer=optax.adam(optax.cosine_decay_schedule(1e-2, min(_STEPS, main_steps))),
        inputs=inputs,
        sample=lambda key, inputs: inputs.own.rows.draw(key, _BATCH),
        loss=loss,
    )
