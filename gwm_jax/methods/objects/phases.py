"""Training the object models: slots on their own, if they have that stage, then dynamics."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax import losses
from gwm_jax.blocks import in_blocks
from gwm_jax.data import scaling
from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.groups import Euclidean
from gwm_jax.methods.objective import Objective
from gwm_jax.methods.objects import slot_choice
from gwm_jax.methods.objects.binding import SlotsChoose
from gwm_jax.methods.objects.hyperparameters import Hyperparameters
from gwm_jax.methods.objects.network import ObjectNetwork
from gwm_jax.methods.objects.segments import Segments, Windows, frames_within, read_segments
from gwm_jax.training.devices import over_devices
from gwm_jax.training.members import of_member
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Training

SEGMENT = 10
_SHARD_MEGABYTES = 150  # of frames, for each member
_EPOCHS_PER_SHARD = 4
_MAX_CACHED_FRAMES = 60_000
_FEWEST_EPOCHS = 6  # over cached slots, as to encode a frame costs more than several draws of it
_STATISTICS_FRAMES = 512
_STILL = 0.05  # of a move's squared change in the slots
_BLOCKED_WEIGHT = 4.0  # blocked moves are few


def training(method: Hyperparameters, network: ObjectNetwork, problem: Problem) -> Training:
    phases = [_main_phase(method, network, problem)]
    if network.is_pretrained and method.slot_training.steps:
        phases.insert(0, _slots_phase(method, network, problem))
    variables = problem.initial_variables(network)
    constants = [_constants(network, problem.data, rows) for rows in problem.train]
    for name, value in problem.members.stack(constants).items():
        if name in variables["constants"]:
            variables["constants"][name] = value
    return Training(variables, phases)


def _frames(network: ObjectNetwork, data: Dataset, at: np.ndarray) -> np.ndarray:
    frames = data.read(at)
    return np.asarray(network.preprocess(jnp.asarray(frames)))


def _constants(network: ObjectNetwork, data: Dataset, rows: np.ndarray) -> Variables:
    """The range of the pixels, and the background: what they mostly are."""
    rows = np.random.default_rng(0).choice(rows, _STATISTICS_FRAMES)
    frames, rescale = scaling.within_unit_range(_frames(network, data, data.source[rows]))
    if network.extractor.reads_moves:
        still = (_frames(network, data, data.target[rows]) - rescale["centre"]) * rescale["gain"]
        own = {}
    else:
        still = np.median(frames, axis=0)
        own = {"background": still}
    noise = np.median(np.abs(frames - still).max(axis=-1))
    return {"rescale_obs": rescale, "extractor": own | {"tolerance": slot_choice.tolerance(noise)}}


def _slots_phase(method: Hyperparameters, network: ObjectNetwork, problem: Problem) -> Phase:
    data, train = problem.at(0)
    steps, batch_size = method.slot_training.steps, method.slot_training.batch_size
    ends = [data.source, data.target] if network.extractor.reads_moves else [data.source]
    room = frames_within(data, _SHARD_MEGABYTES) // len(ends)
    count = max(1, min(room, steps * batch_size, *map(len, train)))

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([_frames(network, data, end[rows]) for end in ends]), data.action[rows]

    def inputs(_: Variables, step: int) -> Inputs:
        rows = [np.random.default_rng(step).choice(own, count, replace=False) for own in train]
        return Inputs((), problem.members.stack(list(map(read, rows))))

    def loss(variables: Variables, key: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        which, noise = jax.random.split(key)
        rows = jax.random.randint(which, (batch_size,), 0, count)
        frames, action = inputs.own[0][:, rows], inputs.own[1][rows]
        if network.extractor.reads_moves:
            return Outcome(network.apply(variables, frames, action, noise, method="motion_loss"))  # type: ignore[arg-type]
        value, carried = network.apply(
            variables, frames[0], noise, method="reconstruction", mutable=_statistics(variables)
        )
        return Outcome(value, {}, dict(carried))

    rate = method.slot_training.learning_rate
    optimizer = dataclasses.replace(
        method.optimizer, learning_rate=rate, warmup=0.1, weight_decay=0.0
    )
    return Phase(
        name="slots",
        steps=steps,
        trains=("extractor",),
        optimizer=optimizer.over(steps),
        inputs=inputs,
        sample=lambda key, _: key,
        loss=loss,
        refresh_every=min(steps, math.ceil(_EPOCHS_PER_SHARD * count / batch_size)),
    )


def _statistics(variables: Variables) -> list[str]:
    return [name for name in variables if name == "batch_stats"]


def _main_phase(method: Hyperparameters, network: ObjectNetwork, problem: Problem) -> Phase:
    data, train = problem.at(0)
    terms = method.objective.terms({}, True, without=["binding"])
    if not terms or terms.keys() & {"rollout", "disentanglement", "reward", "termination"}:
        raise InputError(
            "Object models take transition, hinge, infonce, entropy and volume losses."
        )
    if "binding" in method.objective.losses and not isinstance(network.binder, SlotsChoose):
        raise InputError("The loss 'binding' is for howm's default binding. Give it the weight 0.")
    length = data.longest_run(train, SEGMENT, share=0.09)
    horizon = min(method.horizon, length)
    starts = [data.segment_starts(rows, length) for rows in train]
    # Frozen slots are small and are computed once. Frames come in shards.
    draws = method.steps * method.batch_size
    room = (
        min(_MAX_CACHED_FRAMES, math.ceil(draws / _FEWEST_EPOCHS))
        if network.is_pretrained
        else min(frames_within(data, _SHARD_MEGABYTES), draws * (length + 1))
    )
    count = min(math.ceil(room / (length + 1)), *map(len, starts))
    extract = jax.jit(
        lambda v, obs: network.apply(v, network.preprocess(obs), method="extract")[:2]
    )

    def inputs(variables: Variables, step: int) -> Inputs:
        own = []
        for member, (seed, _) in enumerate(problem.members.identities):
            prepare: Any = network.preprocess
            if network.is_pretrained:
                prepare = functools.partial(extract, jax.device_put(of_member(variables, member)))
            read = functools.partial(in_blocks, prepare, read=data.read)
            rng = np.random.default_rng([seed, step])
            chosen = rng.choice(starts[member // problem.members.restarts], count, replace=False)
            own.append(read_segments(data, chosen, length, read))
        return Inputs((), jax.tree.map(lambda *leaves: np.stack(leaves), *own))

    def loss(
        variables: Variables, batch: Windows, inputs: Inputs[tuple[()], Segments], _: jax.Array
    ) -> Outcome:
        frames, action = inputs.own.gather(jax.tree.map(over_devices, batch), horizon)
        (total, values), carried = network.apply(
            variables,
            frames,
            action,
            method=lambda bound, *arrays: _objective(method.objective, bound, *arrays),
            mutable=[] if network.is_pretrained else _statistics(variables),
        )
        return Outcome(total, values, dict(carried))

    is_whole = network.is_pretrained or all(count == len(own) for own in starts)
    steps_per_shard = math.ceil(_EPOCHS_PER_SHARD * count * length / method.batch_size)
    return Phase(
        name="main",
        steps=method.steps,
        trains=("to_raw", "binder", "step", "collisions")
        + ("extractor",) * (not network.is_pretrained),
        optimizer=method.optimizer.over(method.steps),
        inputs=inputs,
        sample=lambda key, inputs: inputs.own.draw(
            key, method.batch_size, horizon, method.negatives
        ),
        loss=loss,
        refresh_every=None if is_whole else min(method.steps, steps_per_shard),
        rate_factor=method.optimizer.rate_factor,
    )


def _objective(
    objective: Objective, network: Any, frames: Any, action: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The aligned loss. Every frame, the negative too, is lifted by its own binding."""
    horizon, count = action.shape
    terms = objective.terms(network.variables, True, without=["binding"])
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), frames)
    slots, presence = flat if network.is_pretrained else network.extract(flat, True)[:2]
    # The first frames apart, so that their binding and its loss share one pass of the binder.
    z, later = (network.latent(slots[at], presence[at]) for at in np.s_[:count, count:])
    *targets, negative = (
        jax.tree.map(lambda leaf, at=at: leaf[at * count : (at + 1) * count], later)
        for at in range(horizon + 1)
    )
    predictions, logits = [z], []
    is_blocked = _is_still(slots[: horizon * count], slots[count:-count]).reshape(action.shape)
    for taken, was_blocked in zip(action, is_blocked, strict=True):
        predicted, logit = network.attempt(predictions[-1], taken, was_blocked)
        predictions.append(predicted)
        logits.append(logit)
    space = network.group
    batch = losses.Latents(
        z=jnp.tile(space.flat(z, z), (horizon, 1)),
        z_next=jnp.vstack([space.flat(target, z) for target in targets]),
        predicted=jnp.vstack([space.flat(each, each) for each in predictions[1:]]),
        action=action.ravel(),
        negative=jnp.tile(space.flat(negative, z), (horizon, 1)),
    )
    total, values = losses.weighted_sum(terms, Euclidean(batch.z.shape[1]), batch)
    if "binding" in objective.losses:
        before, after = slots[:count], slots[count : 2 * count]
        named = network.code(action[0]) // network.per_object
        log_identity = network.binder.log_identity(before)
        values["binding"] = jnp.mean(losses.binding(log_identity, before, after, named))
        total += objective.weights(network.variables)["binding"] * values["binding"]
    if network.collisions is not None:
        errors = optax.sigmoid_binary_cross_entropy(jnp.stack(logits), is_blocked.astype(float))
        values["collisions"] = jnp.mean(errors * jnp.where(is_blocked, _BLOCKED_WEIGHT, 1))
        total += values["collisions"]
    return total, values


def _is_still(before: jax.Array, after: jax.Array) -> jax.Array:
    """(B,): whether none of the slots (B, S, F) changed, though their order may have."""
    gaps = jnp.sum(jnp.square(before[:, :, None] - after[:, None]), axis=-1)
    change = gaps.min(axis=-1).sum(axis=-1)
    return change <= _STILL * jnp.quantile(change, 0.9)
