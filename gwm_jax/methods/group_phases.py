"""Training the group model: the spectral fit, the main objective, then the heads."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax import groups, losses
from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.errors import InputError
from gwm_jax.methods import spectral_phase, windows
from gwm_jax.methods.heads import HEADS, heads_phase
from gwm_jax.models.group_network import GroupNetwork
from gwm_jax.training.devices import over_devices
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Round, Training
from gwm_jax.training.samplers import Pool, pools

if TYPE_CHECKING:
    from gwm_jax.methods.group import GroupMethod


class Runs(NamedTuple):
    """R runs of L consecutive transitions."""

    frames: jax.Array  # (L + 1, R) row numbers
    action: jax.Array  # (L, R, ...)
    key: jax.Array  # for the encoder's dropout


def training(method: "GroupMethod", network: GroupNetwork, problem: Problem) -> Training:
    """Everything here comes from the first round's training rows."""
    terms = method.objective.terms({}, network.actions.is_discrete)
    if not terms.keys() - HEADS.keys():
        raise InputError("No loss is left to train the encoder. Give one a weight above 0.")
    moves = spectral_phase.parse_moves(method.moves, network.actions, network.group.step_size)
    preprocess, whole = jax.jit(network.preprocess.__call__), problem.data
    frame = jax.eval_shape(preprocess, whole.observations.canonical(whole.frames[whole.source[:1]]))
    room = method.window_megabytes * 1e6 / (frame.size * frame.dtype.itemsize)
    problem = windows.within_memory(problem, room, method.steps, method.batch_size)

    def read(round_: int) -> tuple[Round, Dataset]:
        now = problem.at(round_)
        return now, preprocessed_copy(now.data, preprocess, problem.capacity)

    at = windows.reading_ahead(read, problem)
    (data, train), table = at(0)
    for head in network.heads:
        if getattr(data, HEADS[head]) is None:
            raise InputError(f"The loss {head!r} needs the array '{HEADS[head]}' in the data.")
    spectral, members = method.spectral, problem.members
    layouts = spectral.layouts(network, table, train, moves)
    constants = [spectral.constants(table, *pair) for pair in zip(train, layouts, strict=True)]
    variables = problem.initial_variables(network)
    variables["constants"] |= members.stack(constants)

    phases: list[Phase] = [_main_phase(method, network, problem, at)]
    if any(layout.is_found.any() for layout in layouts):
        phases.insert(0, spectral.phase(network, method.optimizer, members, table, train, layouts))
    if network.heads:
        heads, last = {name: terms[name] for name in network.heads}, problem.rounds - 1
        phases.append(heads_phase(network, members, method.steps, lambda: at(last), heads))
    return Training(variables, phases)


def _main_phase(
    method: "GroupMethod",
    network: GroupNetwork,
    problem: Problem,
    at: Callable[[int], tuple[Round, Dataset]],
) -> Phase[Dataset, Pool, Runs]:
    first = at(0)[0]
    length = first.data.longest_run(first.train, method.run_length)
    horizon = min(length, math.ceil(method.horizon * length / method.run_length))
    left_out = list(HEADS)
    if length == 1 < method.run_length and method.objective.losses.keys() - {"rollout", *HEADS}:
        left_out.append("rollout")
    steps_per_round = method.steps // problem.rounds

    def inputs(_: Variables, step: int) -> Inputs[Dataset, Pool]:
        (data, train), table = at(min(step // steps_per_round, problem.rounds - 1))
        # Where states repeat, each distinct transition counts once, however often it was seen.
        is_pairs = problem.split == "pairs" and length == 1
        starts = [data.distinct(r) if is_pairs else data.run_starts(r, length) for r in train]
        return Inputs(table, problem.members.stack(pools(starts, problem.capacity)))

    def sample(key: jax.Array, inputs: Inputs[Dataset, Pool]) -> Runs:
        table = inputs.shared
        rows = inputs.own.draw(key, max(2, method.batch_size // length)) + np.c_[:length]
        frames = jnp.concatenate([table.source[rows[:1]], table.target[rows]])
        return Runs(frames, jnp.asarray(table.action[rows]), jax.random.fold_in(key, 1))

    def loss(
        variables: Variables, runs: Runs, inputs: Inputs[Dataset, Pool], done: jax.Array
    ) -> Outcome:
        # The lifted start: no projection for the first half of `lift`, then a linear rise.
        projection = jnp.clip(2 * done / method.lift - 1, 0, 1) if method.lift else 1.0
        terms = method.objective.terms(variables, network.actions.is_discrete, left_out)
        rows = over_devices(runs.frames.ravel())
        obs = jnp.asarray(inputs.shared.frames).at[rows].get(mode="promise_in_bounds")
        z, carried = network.training_points(variables, obs, projection, runs.key)
        latents = _latents(
            functools.partial(network.apply, variables, method="delta"),
            network.space,
            z.reshape(*runs.frames.shape, -1),
            runs.action,
            horizon if "rollout" in terms else 0,
        )
        if "transition" in terms and method.transition_ramp:
            # At full weight from the start, this term collapses the encoder.
            weight = terms["transition"].weight * jnp.minimum(done / method.transition_ramp, 1)
            terms["transition"] = losses.Term(terms["transition"].function, weight)
        return Outcome(*losses.weighted_sum(terms, network.space, latents), carried)

    return Phase(
        name="main",
        steps=method.steps,
        trains=("encoder", "to_raw", "step"),
        optimizer=method.optimizer.over(method.steps),
        inputs=inputs,
        sample=sample,
        loss=loss,
        refresh_every=steps_per_round,
        rate_factor=method.optimizer.rate_factor,
    )


def _latents(
    delta: Callable,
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
