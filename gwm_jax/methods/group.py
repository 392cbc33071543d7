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
from gwm_jax.methods import group_start
from gwm_jax.methods.base import (
    Experience,
    Plan,
    Plugins,
    Snapshot,
    by_member,
    initial_variables,
    latent_group,
    loss_terms,
)
from gwm_jax.methods.heads import HEADS, heads_phase
from gwm_jax.models import encoders
from gwm_jax.models.group_network import GroupNetwork, Step
from gwm_jax.training.optimizers import optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import padded, pools


def build_network(
    config: Config, observations: ObservationFormat, actions: ActionFormat, plugins: Plugins
) -> GroupNetwork:
    group = latent_group(config, plugins)
    if config.model == "flat":
        group = groups.Euclidean(group.step_size)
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
    )


def plan(network: GroupNetwork, config: Config, experience: Experience, plugins: Plugins) -> Plan:
    """Everything here comes from the first round's training rows."""
    terms = loss_terms(config, plugins)
    if not terms.keys() - HEADS.keys():
        raise InputError("No loss is left to train the encoder. Give one a weight above 0.")
    moves = group_start.parse_moves(config.moves, network.actions, network.group.step_size)
    shrink = jax.jit(network.shrink)

    @functools.lru_cache(maxsize=1)
    def at(round_: int) -> tuple[Snapshot, Table]:
        snapshot = experience.at(round_)
        return snapshot, tabulate(snapshot.data, shrink)

    (data, train), table = at(0)
    for head in network.heads:
        if getattr(data, HEADS[head]) is None:
            raise InputError(f"The loss {head!r} needs the array '{HEADS[head]}' in the data.")
    starts = [group_start.find_start(network, config, table, rows, moves) for rows in train]
    group_start.announce(network, config, starts)
    constants = [
        group_start.constants(config, data, table, rows, found)
        for rows, found in zip(train, starts, strict=True)
    ]
    variables = initial_variables(network, config, data)
    variables["constants"] |= by_member(config, constants)

    main = {name: term for name, term in terms.items() if name not in HEADS}
    phases = [_main_phase(network, config, experience, at, main)]
    if any(found.is_found.any() for found in starts):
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
    terms: dict[str, losses.Term],
) -> Phase:
    first = at(0)[0]
    length = first.data.longest_run(first.train, config.run_length)
    horizon = min(length, math.ceil(config.horizon * length / config.run_length))
    if length == 1 < config.run_length and len(terms) > 1:
        terms = {name: term for name, term in terms.items() if name != "rollout"}
    steps_per_round = config.steps // experience.rounds

    def inputs(_: Variables, step: int) -> Inputs:
        (data, train), table = at(min(step // steps_per_round, experience.rounds - 1))
        # Where states repeat, each distinct transition counts once, however often it was seen.
        is_pairs = config.split == "pairs" and length == 1
        starts = [data.distinct(r) if is_pairs else data.run_starts(r, length) for r in train]
        table = jax.tree.map(lambda array: padded(array, experience.capacity), table)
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
        obs = inputs.shared.frames.at[frames.ravel()].get(mode="promise_in_bounds")
        z: Any = network.apply(variables, obs, projection, method="point")
        latents = _latents(
            functools.partial(network.apply, variables, method="delta"),
            network.space,
            z.reshape(*frames.shape, -1),
            action,
            horizon if "rollout" in terms else 0,
        )
        weighted = dict(terms)
        if "transition" in terms and config.transition_ramp:
            # At full weight from the start, this term collapses the encoder.
            weight = terms["transition"].weight * jnp.minimum(done / config.transition_ramp, 1)
            weighted["transition"] = losses.Term(terms["transition"].function, weight)
        return Outcome(*losses.weighted_sum(weighted, network.space, latents))

    return Phase(
        name="main",
        steps=config.steps,
        trains=("encoder", "to_raw", "step"),
        optimizer=optimizer(config, config.steps),
        inputs=inputs,
        sample=sample,
        loss=loss,
        refresh_every=steps_per_round,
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
    before, action = flat(z[:-1]), flat(action)
    step, moves = delta(space.features(before), action)
    predicted = space.move(before, step)
    return losses.Latents(before, flat(z[1:]), predicted, action, step, moves, rollout=rollout)
