"""Training the group model: the spectral fit, the main objective, then the heads."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax import groups, losses
from gwm_jax.config import Config
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.table import Table, tabulate
from gwm_jax.errors import InputError
from gwm_jax.methods import group_start, windows
from gwm_jax.methods.base import (
    Experience,
    Plan,
    Plugins,
    Snapshot,
    by_member,
    initial_variables,
    latent_group,
    loss_terms,
    rate_factor,
)
from gwm_jax.methods.heads import HEADS, heads_phase
from gwm_jax.models import encoders
from gwm_jax.models.group_network import GroupNetwork, Step
from gwm_jax.training.devices import over_devices
from gwm_jax.training.optimizers import optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import pools


def build_network(
    config: Config, observations: ObservationFormat, actions: ActionFormat, plugins: Plugins
) -> GroupNetwork:
    group = latent_group(config, plugins)
    if config.model == "flat":
        group = groups.Euclidean(group.step_size)
    if config.read_rings and (observations.has_pixels or not config.embedded):
        raise InputError("read_rings needs vector observations, and embedded circles.")
    encoder, shrink = encoders.build(config, observations)
    widths = (config.step_width,) * config.step_layers
    return GroupNetwork(
        group=group,
        space=group.embedded() if config.embedded else group,
        encoder=plugins.encoder or encoder,
        shrink=encoders.Shrink() if plugins.encoder else shrink,
        step=Step(group.step_size, widths, config.action_heads, actions.is_discrete, config.mask),
        actions=actions,
        heads=tuple(name for name in HEADS if name in config.losses),
        reads_rings=config.read_rings,
        precision=config.precision,
    )


def plan(network: GroupNetwork, config: Config, experience: Experience, plugins: Plugins) -> Plan:
    """Everything here comes from the first round's training rows."""
    terms = loss_terms(config, plugins, {})
    if not terms.keys() - HEADS.keys():
        raise InputError("No loss is left to train the encoder. Give one a weight above 0.")
    moves = group_start.parse_moves(config.moves, network.actions, network.group.step_size)
    shrink, whole = jax.jit(network.shrink), experience.at(0).data
    frame = jax.eval_shape(shrink, whole.observations.canonical(whole.frames[whole.source[:1]]))
    experience = windows.within_memory(experience, config, frame.size * frame.dtype.itemsize)

    def read(round_: int) -> tuple[Snapshot, Table]:
        snapshot = experience.at(round_)
        return snapshot, tabulate(snapshot.data, shrink, experience.capacity)

    at = windows.reading_ahead(read, experience)
    (data, train), table = at(0)
    for head in network.heads:
        if getattr(data, HEADS[head]) is None:
            raise InputError(f"The loss {head!r} needs the array '{HEADS[head]}' in the data.")
    distinct = {rows.tobytes(): rows for rows in train}  # the seeds of a sweep share their splits
    found = {
        k: group_start.find_start(network, config, table, r, moves) for k, r in distinct.items()
    }
    starts = [found[rows.tobytes()] for rows in train]
    group_start.announce(network, config, starts)
    constants = [
        group_start.constants(config, data, table, rows, start)
        for rows, start in zip(train, starts, strict=True)
    ]
    variables = initial_variables(network, config, data)
    variables["constants"] |= by_member(config, constants)

    phases = [_main_phase(network, config, experience, at, plugins)]
    if any(start.is_found.any() for start in starts):
        phases.insert(0, group_start.fitting_phase(network, config, table, list(train), starts))
    if network.heads:
        heads = {name: terms[name] for name in network.heads}
        phases.append(heads_phase(network, config, lambda: at(experience.rounds - 1), heads))
    return Plan(variables, phases)


def _main_phase(
    network: GroupNetwork,
    config: Config,
    experience: Experience,
    at: Callable[[int], tuple[Snapshot, Table]],
    plugins: Plugins,
) -> Phase:
    first = at(0)[0]
    length = first.data.longest_run(first.train, config.run_length)
    horizon = min(length, math.ceil(config.horizon * length / config.run_length))
    left_out = list(HEADS)
    if length == 1 < config.run_length and config.losses.keys() - {"rollout", *HEADS}:
        left_out.append("rollout")
    steps_per_round = config.steps // experience.rounds

    def inputs(_: Variables, step: int) -> Inputs:
        (data, train), table = at(min(step // steps_per_round, experience.rounds - 1))
        # Where states repeat, each distinct transition counts once, however often it was seen.
        is_pairs = config.split == "pairs" and length == 1
        starts = [data.distinct(r) if is_pairs else data.run_starts(r, length) for r in train]
        return Inputs(table, by_member(config, pools(starts, experience.capacity)))

    def sample(key: jax.Array, inputs: Inputs) -> tuple[jax.Array, jax.Array]:
        """The frames (length + 1, runs) and actions (length, runs, ...) of some runs."""
        table: Any = inputs.shared
        rows = inputs.own.draw(key, max(2, config.batch_size // length)) + np.c_[:length]
        return jnp.concatenate([table.source[rows[:1]], table.target[rows]]), table.action[rows]

    def loss(variables: Variables, batch: Any, inputs: Inputs, done: jax.Array) -> Outcome:
        frames, action = batch
        # The lifted start: no projection for the first half of `lift`, then a linear rise.
        projection = jnp.clip(2 * done / config.lift - 1, 0, 1) if config.lift else 1.0
        terms = loss_terms(config, plugins, variables, left_out)
        obs = inputs.shared.frames.at[over_devices(frames.ravel())].get(mode="promise_in_bounds")
        z: Any = network.apply(variables, obs, projection, method="point")
        latents = _latents(
            functools.partial(network.apply, variables, method="delta"),
            network.space,
            z.reshape(*frames.shape, -1),
            action,
            horizon if "rollout" in terms else 0,
        )
        if "transition" in terms and config.transition_ramp:
            # At full weight from the start, this term collapses the encoder.
            weight = terms["transition"].weight * jnp.minimum(done / config.transition_ramp, 1)
            terms["transition"] = losses.Term(terms["transition"].function, weight)
        return Outcome(*losses.weighted_sum(terms, network.space, latents))

    return Phase(
        name="main",
        steps=config.steps,
        trains=("encoder", "to_raw", "step"),
        optimizer=optimizer(config, config.steps),
        inputs=inputs,
        sample=sample,
        loss=loss,
        refresh_every=steps_per_round,
        rate_factor=rate_factor(config),
    )


def _latents(
    delta: Callable[..., Any],
    space: groups.LatentGroup,
    z: jax.Array,
    action: jax.Array,
    horizon: int,
) -> losses.Latents:
    """Predictions along runs of points (L + 1, R, size) and actions (L, R, ...)."""

    def flat(array: jax.Array) -> jax.Array:
        return array.reshape(-1, *array.shape[2:])

    def advance(point: jax.Array, action: jax.Array) -> tuple[jax.Array, None]:
        return space.move(point, delta(space.features(point), action)[0]), None

    rollout = None
    if horizon:
        starts = len(z) - horizon
        windows = jnp.stack([flat(action[k : k + starts]) for k in range(horizon)])
        rollout = jax.lax.scan(advance, flat(z[:starts]), windows)[0], flat(z[horizon:])
    before, action = over_devices(flat(z[:-1])), flat(action)
    step, moves = delta(space.features(before), action)
    predicted = space.move(before, step)
    return losses.Latents(before, flat(z[1:]), predicted, action, step, moves, rollout=rollout)
