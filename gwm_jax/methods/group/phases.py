"""Training the group model: the spectral fit, the main objective, then the heads."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from gwm_jax import groups, losses
from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.errors import InputError
from gwm_jax.methods.group import spectral_phase, windows
from gwm_jax.methods.group.hyperparameters import Hyperparameters
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.methods.group.slipping import Slipping
from gwm_jax.methods.group.spectral_init import Initialisation
from gwm_jax.methods.heads import HEADS, heads_phase
from gwm_jax.training.devices import over_devices
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Round, Training
from gwm_jax.training.samplers import Pool, pools

# An exact map cannot be bettered. A noisy one is a guide, and gives way to the other losses.
# Each has the weight at the start, and from half way.
_EXACT_ANCHOR = (5.0, 5.0)
_ANCHOR = (1.0, 0.0)
_AGAINST_SHEAR = 0.2  # what is kept of it where they would not hold the angles
_AFTER_LONG_FIT = 20.0  # and where the main phase is too short to do better
_BRIEF = 0.25  # its steps, over those of the spectral fit
_TRAINED = ("encoder", "to_raw", "step")


class Runs(NamedTuple):
    """R runs of L consecutive transitions."""

    frames: jax.Array  # (L + 1, R) row numbers
    action: jax.Array  # (L, R, ...)
    key: jax.Array  # for the encoder's dropout


class Anchor(NamedTuple):
    """What keeps one seed's main phase from undoing its map."""

    targets: spectral_phase.Targets
    first: np.ndarray  # the weight of the distance from it, at the start
    last: np.ndarray  # and from half way
    stops: np.ndarray  # (A,) the actions whose blocked moves the walls explain

    @classmethod
    def of(
        cls, initial: Initialisation, targets: spectral_phase.Targets, is_brief: bool
    ) -> "Anchor":
        weights = _EXACT_ANCHOR if initial.is_exact else _ANCHOR if initial.is_closed else (0, 0)
        stops = (
            initial.attempts.is_mover if initial.attempts else np.zeros(len(initial.steps), bool)
        )
        least = (
            _AFTER_LONG_FIT * initial.is_closed if is_brief else _AGAINST_SHEAR * initial.can_shear
        )
        first, last = np.maximum(weights, least).astype(np.float32)
        return cls(targets, first, last, stops)


_Own = tuple[Pool, Anchor | None]


def training(method: Hyperparameters, network: GroupNetwork, problem: Problem) -> Training:
    """Everything here comes from the first round's training rows."""
    found = problem.findings or spectral_phase.Findings()
    terms = method.objective.terms({}, network.actions.is_discrete)
    if not terms.keys() - HEADS.keys():
        raise InputError("No loss is left to train the encoder. Give one a weight above 0.")
    moves = spectral_phase.parse_moves(method.moves, network.actions, network.group.step_size)
    preprocess, whole = jax.jit(network.preprocess.__call__), problem.data
    frame = jax.eval_shape(preprocess, whole.read(whole.source[:1]))
    room = method.window_megabytes * 1e6 / (frame.size * frame.dtype.itemsize)
    problem = windows.within_memory(problem, room, method.steps, method.batch_size)

    def read(round_: int) -> tuple[Round, Dataset]:
        now = problem.at(round_)
        if found.table is not None:
            return now, found.table
        return now, preprocessed_copy(now.data, preprocess, problem.capacity)

    at = windows.reading_ahead(read, problem)
    (data, train), table = at(0)
    for head in network.heads:
        if getattr(data, HEADS[head]) is None:
            raise InputError(f"The loss {head!r} needs the array '{HEADS[head]}' in the data.")
    spectral, members = method.spectral, problem.members
    initials = spectral.initialisations(network, table, train, moves, found)
    if problem.rounds > 1:  # later rounds have other frames, and may find other walls
        initials = [initial._replace(is_closed=False, attempts=None) for initial in initials]
    placed = spectral_phase.targets(network, table, train, initials)
    constants = [
        spectral.constants(network, table, *pair) for pair in zip(train, initials, strict=True)
    ]
    variables = problem.initial_variables(network)
    variables["constants"] |= members.stack(constants)

    anchors, is_brief = None, method.steps < _BRIEF * spectral.steps
    if any(initial.is_closed for initial in initials):
        anchors = [Anchor.of(*pair, is_brief) for pair in zip(initials, placed, strict=True)]
    is_gentle = is_brief and all(initial.is_closed for initial in initials)
    paces = _paces(variables, method.steps / spectral.steps) if is_gentle else None
    phases: list[Phase] = [_main_phase(method, network, problem, at, anchors, paces)]
    if any(initial.is_fitted.any() for initial in initials):
        phases.insert(0, spectral.phase(network, method.optimizer, members, table, placed))
    if network.heads:
        heads, last = {name: terms[name] for name in network.heads}, problem.rounds - 1

        def latents(variables: Variables, frames: jax.Array) -> jax.Array:
            return network.space.coordinates(network.apply(variables, frames, method="point"))  # type: ignore[arg-type]

        phases.append(heads_phase(network, members, method.steps, lambda: at(last), heads, latents))
    return Training(variables, phases)


def of_moves(method: Hyperparameters, network: Slipping, problem: Problem) -> Training:
    """The same on the moves that random actions made, which are sure."""
    count, slips = len(problem.train), problem.findings.slips
    known = Round(slips.as_moves(problem.data), [np.flatnonzero(slips.move >= 0)] * count)
    sure = training(method, network.sure(), dataclasses.replace(problem, at=lambda _: known))
    chances = problem.members.stack([slips.chances.astype(np.float32)] * count)
    sure.variables["constants"]["chances"] = chances
    return sure


def _paces(variables: Variables, share: float) -> jax.Array:
    """A factor on the learning rate for each trained number: `share` for the encoder, 1 for Δ.

    A short main phase could not win back what full steps would shake out of a long spectral fit.
    """
    shares = {
        name: jax.tree.map(
            lambda x, name=name: np.full(x.shape[1:], 1 if name == "step" else share), own
        )
        for name, own in variables["params"].items()
        if name in _TRAINED
    }
    return ravel_pytree(shares)[0]


def _main_phase(
    method: Hyperparameters,
    network: GroupNetwork,
    problem: Problem,
    at: Callable[[int], tuple[Round, Dataset]],
    anchors: list[Anchor] | None,
    paces: jax.Array | None,
) -> Phase[Dataset, _Own, Runs]:
    first = at(0)[0]
    length = first.data.longest_run(first.train, method.run_length)
    horizon = min(length, math.ceil(method.horizon * length / method.run_length))
    left_out = list(HEADS)
    if length == 1 < method.run_length and method.objective.losses.keys() - {"rollout", *HEADS}:
        left_out.append("rollout")
    steps_per_round = method.steps // problem.rounds

    def inputs(_: Variables, step: int) -> Inputs[Dataset, _Own]:
        (data, train), table = at(min(step // steps_per_round, problem.rounds - 1))
        # Where states repeat, each distinct transition counts once, however often it was seen.
        is_pairs = problem.split == "pairs" and length == 1
        starts = [data.distinct(r) if is_pairs else data.run_starts(r, length) for r in train]
        own = itertools.zip_longest(pools(starts, problem.capacity), anchors or [])
        return Inputs(table, problem.members.stack(list(own)))

    def sample(key: jax.Array, inputs: Inputs[Dataset, _Own]) -> Runs:
        table = inputs.shared
        rows = inputs.own[0].draw(key, max(2, method.batch_size // length)) + np.c_[:length]
        frames = jnp.concatenate([table.source[rows[:1]], table.target[rows]])
        return Runs(frames, jnp.asarray(table.action[rows]), jax.random.fold_in(key, 1))

    def loss(
        variables: Variables, runs: Runs, inputs: Inputs[Dataset, _Own], done: jax.Array
    ) -> Outcome:
        anchor, goes = inputs.own[1], None
        # A random encoder must be eased in. One that is held to a whole map need not be.
        eased = jnp.where(anchor.first > 0, 1.0, done) if anchor else done
        # The lifted start: no projection for the first half of `lift`, then a linear rise.
        projection = jnp.clip(2 * eased / method.lift - 1, 0, 1) if method.lift else 1.0
        terms = method.objective.terms(variables, network.actions.is_discrete, left_out)
        rows = over_devices(runs.frames.ravel())
        obs = jnp.asarray(inputs.shared.frames).at[rows].get(mode="promise_in_bounds")
        z, carried = network.training_points(variables, obs, projection, runs.key)
        if anchor and network.map_size:
            stays = runs.frames[:-1] == runs.frames[1:]
            goes = ~(stays & jnp.asarray(anchor.stops)[runs.action])
        latents = _latents(
            functools.partial(network.apply, variables, method="delta"),
            network.space,
            z.reshape(*runs.frames.shape, -1),
            (runs.action, goes),
            horizon if "rollout" in terms else 0,
        )
        if "transition" in terms and method.transition_ramp:
            # At full weight from the start, this term collapses the encoder.
            weight = terms["transition"].weight * jnp.minimum(eased / method.transition_ramp, 1)
            terms["transition"] = losses.Term(terms["transition"].function, weight)
        if anchor and "rollout" in terms:
            # Single steps first: after a whole swing of a pendulum, "no change" is nearly right.
            ramp = jnp.where(anchor.first > 0, jnp.clip(10 * done - 1, 0, 1), 1)
            terms["rollout"] = losses.Term(
                terms["rollout"].function, terms["rollout"].weight * ramp
            )
        if anchor:
            weight = anchor.last + (anchor.first - anchor.last) * jnp.maximum(1 - 2 * done, 0)
            terms["layout"] = losses.Term(
                lambda space, _: anchor.targets.error(space, z, rows), weight
            )
        return Outcome(*losses.weighted_sum(terms, network.space, latents), carried)

    def rate_factor(variables: Variables) -> jax.Array | None:
        swept = method.optimizer.rate_factor(variables)
        return swept if paces is None else paces if swept is None else swept * paces

    return Phase(
        name="main",
        steps=method.steps,
        trains=_TRAINED,
        optimizer=method.optimizer.over(method.steps),
        inputs=inputs,
        sample=sample,
        loss=loss,
        refresh_every=steps_per_round,
        rate_factor=rate_factor,
    )


def _latents(
    delta: Callable,
    space: groups.LatentGroup,
    z: jax.Array,
    moves: tuple[jax.Array, jax.Array | None],
    horizon: int,
) -> losses.Latents:
    """Predictions along runs of points (L + 1, R, size).

    `moves` has the actions (L, R, ...) and, if walls explain some, which (L, R) went through.
    """

    def flat(array: jax.Array) -> jax.Array:
        return array.reshape(-1, *array.shape[2:])

    def steps(
        point: jax.Array, action: jax.Array, goes: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        step, is_free = delta(space.features(point), action)
        return step if goes is None else step * goes[:, None], is_free

    def advance(
        point: jax.Array, move: tuple[jax.Array, jax.Array | None]
    ) -> tuple[jax.Array, None]:
        return space.move(point, steps(point, *move)[0]), None

    rollout = None
    if horizon:
        starts = len(z) - horizon
        windows = jax.tree.map(
            lambda x: jnp.stack([flat(x[k : k + starts]) for k in range(horizon)]), moves
        )
        rollout = jax.lax.scan(advance, flat(z[:starts]), windows)[0], flat(z[horizon:])
    before, (action, goes) = over_devices(flat(z[:-1])), jax.tree.map(flat, moves)
    step, is_free = steps(before, action, goes)
    predicted = space.move(before, step)
    return losses.Latents(before, flat(z[1:]), predicted, action, step, is_free, rollout=rollout)
