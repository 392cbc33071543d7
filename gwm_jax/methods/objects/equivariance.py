"""Whether an object model treats slots alike, and library objects alike."""

import dataclasses
import functools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax import metrics
from gwm_jax.blocks import jit_for_one_use
from gwm_jax.envs.sprites import Painted
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import Permutations
from gwm_jax.methods.objects.latents import SlotLatent
from gwm_jax.methods.objects.network import ObjectNetwork
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.checkpoints import json_numbers

_SAMPLE = 256


def measure(trained: Trained) -> Metrics:
    """The errors by seed, in units of the mean predicted step, so that shrinking gains nothing."""
    errors: dict[str, list[float]] = {}
    data = trained.data
    for model, own in zip(trained.models, trained.scored, strict=True):
        own, network = spread(own, _SAMPLE), cast(ObjectNetwork, model.network)
        encode = functools.partial(scoring.encode_frames, model, frames=data.source[own])
        codes = np.array(network.action_codes)
        # A permuted action may be one that the data never had.
        whole = network.clone(action_codes=tuple(range(network.library * network.per_object)))
        model, action = dataclasses.replace(model, network=whole), codes[data.action[own]]
        z = encode(data)
        errors.setdefault("slots", []).append(float(_under_slot_permutations(model, z, action)))
        has_library_rows = z.binding is not None or not network.copies_action
        if isinstance(data.frames, Painted) and has_library_rows:
            new_id, replaced = data.frames.replaced(np.random.default_rng(0))
            if len(new_id) == network.library:
                other = encode(dataclasses.replace(data, frames=replaced))
                error = _under_replacement(model, z, other, action, new_id)
                errors.setdefault("library", []).append(float(error))
    return {"equivariance": {name: json_numbers(values) for name, values in errors.items()}}


def _renamed(network: ObjectNetwork, new_id: jax.Array, action: jax.Array) -> jax.Array:
    return new_id[action // network.per_object] * network.per_object + action % network.per_object


@jit_for_one_use
def _under_slot_permutations(model: WorldModel, z: SlotLatent, action: jax.Array) -> jax.Array:
    """In the slot model: the slots are reordered, and with them what ties them to the actions."""
    network = cast(ObjectNetwork, model.network)
    group, predict = Permutations(z.slots.shape[1]), functools.partial(model.call, "predict")
    g = jnp.roll(group.identity(), 1)
    is_by_order = z.binding is None and not network.copies_action

    def on_state(z: SlotLatent) -> SlotLatent:
        binding = None if z.binding is None else group.act(g, z.binding.mT).mT
        return SlotLatent(group.act(g, z.slots), binding)

    def distance(a: SlotLatent, b: SlotLatent) -> jax.Array:
        return jnp.linalg.norm(model.group.slot.distance(a.slots, b.slots), axis=-1)

    return metrics.equivariance_error(
        predict,
        z,
        action,
        on_state=on_state,
        on_action=lambda a: _renamed(network, g, a) if is_by_order else a,
        distance=distance,
    ) / jnp.mean(distance(predict(z, action), z))


@jit_for_one_use
def _under_replacement(
    model: WorldModel, z: SlotLatent, replaced: SlotLatent, action: jax.Array, new_id: jax.Array
) -> jax.Array:
    """In the full model: the scene is drawn again with other objects in the same places.

    The lifted steps are compared, since the latents themselves may differ in the objects' looks.
    """

    def step(z: SlotLatent, action: jax.Array) -> jax.Array:
        return model.group.lift(model.call("predict", z, action)) - model.group.lift(z)

    ours, theirs = (
        step(z, action),
        step(replaced, _renamed(cast(ObjectNetwork, model.network), new_id, action)),
    )
    error = jnp.linalg.norm(theirs[:, new_id] - ours, axis=(1, 2))
    return error.mean() / jnp.linalg.norm(ours, axis=(1, 2)).mean()
