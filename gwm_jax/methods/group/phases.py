"""Training the group model: the spectral fit, the main objective, then the heads."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from gwm_jax import losses
from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.errors import InputError
from gwm_jax.methods.group import spectral_phase, windows
from gwm_jax.methods.group.hyperparameters import Hyperparameters
from gwm_jax.methods.group.loss import Guide, Runs, of_runs
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.methods.group.slipping import Slipping
from gwm_jax.methods.group.spectral_init import Initialisation
from gwm_jax.methods.heads import HEADS, heads_phase
from gwm_jax.training.devices import over_devices
from gwm_jax.training.members import Members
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
TRAINED = ("encoder", "to_raw", "step", "decoder")


class _Drawn(NamedTuple):
    """`loss.Runs`, before their observations are gathered."""

    frames: jax.Array  # (L + 1, R) row numbers
    action: jax.Array
    key: jax.Array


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

    def guide(
        self, network: GroupNetwork, frames: jax.Array, obs: jax.Array, done: jax.Array
    ) -> Guide:
        weight = self.last + (self.first - self.last) * jnp.maximum(1 - 2 * done, 0)

        def terms(z: jax.Array) -> dict[str, losses.Term]:
            return {"layout": losses.Term(lambda g, _: self.targets.error(g, z, frames), weight)}

        return Guide(self.first > 0, terms)


class Holding(Protocol):
    """A pytree of what one seed's main phase is held to."""

    @property
    def stops(self) -> np.ndarray: ...

    def guide(
        self, network: GroupNetwork, frames: jax.Array, obs: jax.Array, done: jax.Array
    ) -> Guide: ...


_Own = tuple[Pool, Holding | None]
_Tables = Callable[[int], tuple[Round, Dataset]]


def tables(
    method: Hyperparameters, network: GroupNetwork, problem: Problem
) -> tuple[Problem, _Tables]:
    """The problem in rounds that fit in memory, and each round with its preprocessed table."""
    if not method.objective.terms({}, network.actions.is_discrete).keys() - HEADS.keys():
        raise InputError("No loss is left to train the encoder. Give one a weight above 0.")
    preprocess, whole = jax.jit(network.preprocess.__call__), problem.data
    for head in network.heads:
        if getattr(whole, HEADS[head]) is None:
            raise InputError(f"The loss {head!r} needs the array '{HEADS[head]}' in the data.")
    frame = jax.eval_shape(preprocess, whole.read(whole.source[:1]))
    room = method.window_megabytes * 1e6 / (frame.size * frame.dtype.itemsize)
    problem = windows.within_memory(problem, room, method.steps, method.batch_size)

    def read(round_: int) -> tuple[Round, Dataset]:
        now = problem.at(round_)
        if problem.findings and problem.findings.table is not None:
            return now, problem.findings.table
        return now, preprocessed_copy(now.data, preprocess, problem.capacity)

    return problem, windows.reading_ahead(read, problem)


def training(method: Hyperparameters, network: GroupNetwork, problem: Problem) -> Training:
    """Everything here comes from the first round's training rows."""
    found = problem.findings or spectral_phase.Findings()
    moves = spectral_phase.parse_moves(method.moves, network.actions, network.group.step_size)
    problem, at = tables(method, network, problem)
    (_, train), table = at(0)
    spectral, members = method.spectral, problem.members
    initials = spectral.initialisations(network, table, train, moves, found)
    if problem.rounds > 1:  # later rounds have other frames, and may find other walls
        initials = [initial._replace(is_closed=False, attempts=None) for initial in initials]
    placed = spectral_phase.targets(network, table, train, initials)
    each = [spectral.variables(network, table, *pair) for pair in zip(train, initials, strict=True)]
    variables = problem.initial_variables(network)
    for collection, values in members.stack(each).items():
        variables[collection] |= values

    anchors, is_brief = None, method.steps < _BRIEF * spectral.steps
    if any(initial.is_closed for initial in initials):
        anchors = [Anchor.of(*pair, is_brief) for pair in zip(initials, placed, strict=True)]
    is_gentle = is_brief and all(initial.is_closed for initial in initials)
    paces = _paces(variables, method.steps / spectral.steps) if is_gentle else None
    phases: list[Phase] = [main(method, network, problem, at, anchors, paces)]
    if any(initial.is_fitted.any() for initial in initials):
        phases.insert(0, spectral.phase(network, method.optimizer, members, table, placed))
    last = functools.partial(at, problem.rounds - 1)
    return Training(variables, [*phases, *heads(method, network, members, last)])


def heads(
    method: Hyperparameters,
    network: GroupNetwork,
    members: Members,
    last: Callable[[], tuple[Round, Dataset]],
) -> list[Phase]:
    """Their phase, if the network has any."""

    def latents(variables: Variables, frames: jax.Array) -> jax.Array:
        return network.space.coordinates(network.apply(variables, frames, method="point"))  # type: ignore[arg-type]

    terms = method.objective.terms({}, network.actions.is_discrete)
    terms = {name: terms[name] for name in network.heads}
    return [heads_phase(network, members, method.steps, last, terms, latents)] if terms else []


def of_moves(method: Hyperparameters, network: Slipping, problem: Problem) -> Training:
    """The same on the moves that random actions made, which are sure."""
    count, slips = len(problem.train), problem.findings.slips
    known = Round(slips.as_moves(problem.data), [np.flatnonzero(slips.move >= 0)] * count)
    sure = training(method, network.sure(), dataclasses.replace(problem, at=lambda _: known))
    chances = problem.members.stack([slips.chances.astype(np.float32)] * count)
    sure.variables["params"]["chances"] = chances
    return sure


def _paces(variables: Variables, share: float) -> jax.Array:
    """A factor on the learning rate for each trained number: `share` for the encoder, 1 for Δ.

    A short main phase could not win back what full steps would shake out of a long spectral fit.
    """
    shares = {
        name: jax.tree.map(
            lambda x, name=name: np.full(
                x.shape[1:], share if name in ("encoder", "to_raw") else 1
            ),
            own,
        )
        for name, own in variables["params"].items()
        if name in TRAINED
    }
    return ravel_pytree(shares)[0]


def main(
    method: Hyperparameters,
    network: GroupNetwork,
    problem: Problem,
    at: _Tables,
    anchors: Sequence[Holding] | None,
    paces: jax.Array | None,
) -> Phase[Dataset, _Own, _Drawn]:
    first = at(0)[0]
    length = first.data.longest_run(first.train, method.run_length)
    horizon = min(length, math.ceil(method.horizon * length / method.run_length))
    if length == 1 < method.run_length and method.objective.losses.keys() - {"rollout", *HEADS}:
        horizon = 0
    steps_per_round = method.steps // problem.rounds

    def inputs(_: Variables, step: int) -> Inputs[Dataset, _Own]:
        (data, train), table = at(min(step // steps_per_round, problem.rounds - 1))
        # Where states repeat, each distinct transition counts once, however often it was seen.
        is_pairs = problem.split == "pairs" and length == 1
        starts = [data.distinct(r) if is_pairs else data.run_starts(r, length) for r in train]
        own = itertools.zip_longest(pools(starts, problem.capacity), anchors or [])
        return Inputs(table, problem.members.stack(list(own)))

    def sample(key: jax.Array, inputs: Inputs[Dataset, _Own]) -> _Drawn:
        table = inputs.shared
        rows = inputs.own[0].draw(key, max(2, method.batch_size // length)) + np.c_[:length]
        frames = jnp.concatenate([table.source[rows[:1]], table.target[rows]])
        return _Drawn(frames, jnp.asarray(table.action[rows]), jax.random.fold_in(key, 1))

    def loss(
        variables: Variables, drawn: _Drawn, inputs: Inputs[Dataset, _Own], done: jax.Array
    ) -> Outcome:
        anchor, rows, goes = inputs.own[1], over_devices(drawn.frames.ravel()), None
        obs = jnp.asarray(inputs.shared.frames).at[rows].get(mode="promise_in_bounds")
        if anchor and network.map_size:
            stays = drawn.frames[:-1] == drawn.frames[1:]
            goes = ~(stays & jnp.asarray(anchor.stops)[drawn.action])
        runs = Runs(obs, drawn.action, drawn.key, goes)
        guide = anchor.guide(network, rows, obs, done) if anchor else None
        return of_runs(method, network, variables, runs, done, guide, horizon)

    def rate_factor(variables: Variables) -> jax.Array | None:
        swept = method.optimizer.rate_factor(variables)
        return swept if paces is None else paces if swept is None else swept * paces

    return Phase(
        name="main",
        steps=method.steps,
        trains=TRAINED,
        optimizer=method.optimizer.over(method.steps),
        inputs=inputs,
        sample=sample,
        loss=loss,
        refresh_every=steps_per_round,
        rate_factor=rate_factor,
    )
