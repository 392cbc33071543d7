"""Training a filter on the poses that were solved for each time step."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.spatial

from gwm_jax import losses
from gwm_jax.data import scaling
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping.features_of_steps import principal
from gwm_jax.mapping.linear.circles import action_gain
from gwm_jax.methods.belief import calibration, filtering, localiser_fit
from gwm_jax.methods.belief.filter import Filter
from gwm_jax.methods.belief.grid import Grid
from gwm_jax.methods.belief.histogram import KEY_SIZE, Histogram
from gwm_jax.methods.belief.hyperparameters import Hyperparameters
from gwm_jax.methods.belief.localiser import Localiser
from gwm_jax.methods.belief.mixtures import moments
from gwm_jax.methods.belief.particles import Particles
from gwm_jax.methods.belief.poses import Findings
from gwm_jax.methods.belief.trajectory import Trajectory
from gwm_jax.methods.heads import heads_phase
from gwm_jax.nets.encoders import ScanEncoder
from gwm_jax.training.devices import over_devices
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Round, Training
from gwm_jax.training.samplers import pools

_APART = 8.0  # the distance between the two most alike views' keys
_STRETCH = 600  # steps, which are kept for calibration together
_EVERY = 10  # one stretch in so many is
_MOST_KEPT = 5000  # steps
_MOTION_STEPS = 6000
_MOTION_BATCH = 256
_MOTION_RATE = 5e-3
_WATCHED = 4  # steps, from which a velocity is estimated
_JOLT = 4.0  # deviations of a predicted step, beyond which the velocity has jumped
_UNTIMED = 0.2  # the share of steps that are learned without the one before
_OUTLIER_RATE = 0.01  # the share of steps that the map has wrong
_OUTLIER_SIZE = 4.0  # their deviation, in usual steps
_BLUR = 0.3  # the least width of the sensor's modes, at first
_SHARPENED = 0.5  # the share of the updates until that is 0
_REPEATS = 16  # of a new view among those that are taught, where an unchanged one stands once
_SLIGHT = 1e-3


class _Moves(NamedTuple):
    pose: np.ndarray
    last: np.ndarray
    is_timed: np.ndarray
    action: np.ndarray
    step: np.ndarray


def training(method: Hyperparameters, network: Filter, problem: Problem) -> Training:
    found: Findings = problem.findings
    variables, line = problem.initial_variables(network), found.line
    pose = found.poses.kind.in_latent(network.poses, found.poses.pose)
    if isinstance(network, Histogram) and isinstance(found.poses, Grid):
        cell = found.poses.cell
        states, is_placed = pose[cell], cell >= 0
        constants: dict[str, Any] = {"cells": _cells(found.table, found.poses, pose)}
        phases = [_noise_phase(method, network, problem.members, line, found.poses)]
    elif isinstance(network, Localiser) and isinstance(found.poses, Trajectory) and found.mapped:
        states, is_placed = pose, found.poses.is_placed
        graph = found.mapped.placed(found.mapped.best)[0]
        constants = {**localiser_fit.constants(graph, network.side)}
        phases = [_solved_phase(problem.members, found.mapped.best.score)]
    else:
        assert isinstance(network, Particles) and isinstance(found.poses, Trajectory)
        states, constants, phases = _particles(method, network, problem, found, found.poses, pose)
        is_placed = found.poses.is_placed
    features = np.asarray(network.states.features(states[is_placed]))
    constants["rescale_state"] = _standard(features)
    if "rescale_action" in variables["constants"]:
        gain = action_gain(network.actions.amounts(line.action))
        constants["rescale_action"] = {"centre": 0 * gain, "gain": gain}
    constants = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), constants)
    members = problem.members
    variables.setdefault("params", {})
    variables["constants"] |= members.stack([constants] * len(members.seed_numbers))
    if network.heads:
        known = filtering.of_states(problem.data, line, states)
        rows = np.flatnonzero(is_placed[line.before] & is_placed[line.before + 1])
        last = Round(known, [rows] * len(members.seed_numbers)), known
        heads = losses.standard_terms({n: method.objective.losses[n] for n in network.heads})
        phases.append(
            heads_phase(network, members, method.steps, lambda: last, heads, lambda _, z: z)
        )
    return Training(variables, phases)


def _standard(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"centre": x.mean(axis=0), "gain": 1 / np.maximum(x.std(axis=0), _SLIGHT)}


def _cells(table: Dataset, grid: Grid, pose: np.ndarray) -> dict[str, np.ndarray]:
    views, view = np.unique(grid.view, return_inverse=True)
    x = np.reshape(table.frames[views], (len(views), -1)).astype(float)
    # Entries that never change would only cost the keys their precision.
    projection = np.random.default_rng(0).normal(size=(x.shape[1], KEY_SIZE))
    projection *= (np.ptp(x, axis=0) > 0)[:, None]
    keys = x @ projection
    gain = _APART / max(scipy.spatial.KDTree(keys).query(keys, 2)[0][:, 1].min(), _SLIGHT)
    keys, projection = gain * keys[view], gain * projection
    return {"pose": pose, "key": keys, "next": grid.following, "projection": projection}


def _noise_phase(
    method: Hyperparameters, network: Histogram, members: Members, line: Timeline, grid: Grid
) -> Phase:
    """The map is given, so what is left to learn is how often each action belies it."""
    start, end = grid.cell[line.before], grid.cell[line.before + 1]
    outcomes = [end == grid.following[line.action, start], end == start, 0 * end + 1 / network.size]
    rows = np.flatnonzero(np.minimum(start, end) >= 0)
    shared = np.column_stack(outcomes).astype(np.float32), line.action

    def loss(variables: Variables, rows: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        (outcomes, action), chances = (
            inputs.shared,
            network.apply(variables, method="transition_chances"),
        )
        return Outcome(-jnp.log(jnp.sum(chances[action[rows]] * outcomes[rows], axis=1)).mean())

    return _main_phase(method, "mishaps", members, shared, rows, loss)


def _solved_phase(members: Members, score: float) -> Phase:
    """Nothing is left to train. Its one step logs what the map leaves unexplained."""
    left, rows = np.float32(1 - score), np.arange(1)
    return _phase(
        "main", "", 1, optax.set_to_zero(), members, left, rows, 1, lambda *x: Outcome(x[2].shared)
    )


def _particles(
    method: Hyperparameters,
    network: Particles,
    problem: Problem,
    found: Findings,
    path: Trajectory,
    pose: np.ndarray,
) -> tuple[np.ndarray, dict[str, Any], list[Phase]]:
    """The state (S, D + V) at each step, the constants, and the phases."""
    line, table, chart, members = found.line, found.table, network.chart, problem.members
    has_body, start = jnp.float32(path.kind.has_body), pose[line.before]
    step = np.asarray(chart.turned(chart.wrapped(jnp.asarray(line.change(pose))), start, -has_body))
    is_whole = path.is_placed[line.before] & path.is_placed[line.before + 1]
    velocity, is_timed = np.zeros_like(pose), np.zeros(line.size, bool)
    velocity[line.before + 1] = (
        step / np.asarray(network.duration(jnp.asarray(line.action))) * is_whole[:, None]
    )
    is_timed[line.before + 1] = is_whole
    moves = _Moves(start, velocity[line.before], is_timed[line.before], line.action, step)

    piece = line.pieces(min(_STRETCH, math.ceil(line.size / (2 * _EVERY))))
    order = np.random.default_rng(0).permutation(piece[-1] + 1)
    before = np.cumsum(sizes := np.bincount(piece)[order]) - sizes
    is_kept = np.isin(piece, order[before < min(line.size / _EVERY, _MOST_KEPT)])
    is_rolled = isinstance(network.encoder, ScanEncoder) and network.encoder.is_all_round
    extent = np.maximum(pose[path.is_placed].std(axis=0), _SLIGHT)
    constants = {
        "sensor": {
            "rescale": (scaling.alike if is_rolled else scaling.centred)(table, line.rows),
            "extent": np.where(chart.wraps, chart.periods / math.tau, extent),
        },
        "stride": np.maximum(np.sqrt(np.mean(step[is_whole] ** 2, axis=0)), _SLIGHT * extent),
        "has_body": has_body,
    }
    kept = np.flatnonzero(is_kept[line.before] & is_whole)
    phases = [
        _motion_phase(method, network, members, moves, np.flatnonzero(is_whole)),
        _sensor_phase(method, network, members, found, pose, path.is_placed & ~is_kept),
        calibration.phase(network, members, table, line.rows[kept], pose[line.before[kept]]),
    ]
    return np.hstack([pose, velocity[:, : network.velocity_size]]), constants, phases


def _motion_phase(
    method: Hyperparameters, network: Particles, members: Members, moves: _Moves, rows: np.ndarray
) -> Phase:
    def loss(variables: Variables, rows: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        pose, last, is_timed, action, step = (x[rows] for x in inputs.shared)
        if network.has_velocity:
            last = _velocities(network, jax.lax.stop_gradient(variables), inputs.shared, rows)
        is_timed &= np.arange(len(rows)) >= _UNTIMED * len(rows)
        steps: Any = network.apply(variables, pose, last, is_timed, action, method="steps")
        stride = variables["constants"]["stride"]
        own = steps.log_densities(step[:, None] - steps.mean) + jnp.log(stride).sum()
        stray = math.log(_OUTLIER_RATE) - jnp.sum(
            jnp.square(step / stride / _OUTLIER_SIZE) / 2 + 2, axis=1
        )
        return Outcome(-jnp.logaddexp(jax.nn.logsumexp(own, axis=1), stray).mean())

    count = min(_MOTION_STEPS, 2 * method.steps)
    optimizer = dataclasses.replace(method.optimizer, learning_rate=_MOTION_RATE).over(count)
    return _phase("motion", "motion", count, optimizer, members, moves, rows, _MOTION_BATCH, loss)


def _velocities(
    network: Particles, variables: Variables, moves: _Moves, rows: jax.Array
) -> jax.Array:
    """(B, D) at these rows: the mean of the last few steps, each carried forward by the motion.

    One step is a difference of two noisy poses. Regressing on it would shrink momentum wherever
    the log is slow, and a planner would count on that drag.
    """
    last, count = moves.last[rows - _WATCHED + 1], moves.is_timed[rows - _WATCHED + 1, None]
    for age in range(_WATCHED - 1, 0, -1):
        pose, action, later = moves.pose[rows - age], moves.action[rows - age], rows - age + 1
        steps: Any = network.apply(variables, pose, last, count > 0, action, method="steps")
        step, variance = moments(jnp.exp(steps.log_weight), steps.mean, steps.deviation**2)
        is_smooth = jnp.all((moves.step[rows - age] - step) ** 2 < _JOLT**2 * variance, axis=1)
        count = (count * is_smooth[:, None] + 1) * moves.is_timed[later, None]
        expected = step / network.duration(action)
        last = expected + (moves.last[later] - expected) / jnp.maximum(count, 1)
    return last


def _sensor_phase(
    method: Hyperparameters,
    network: Particles,
    members: Members,
    found: Findings,
    poses: np.ndarray,
    is_taught: np.ndarray,
) -> Phase:
    """`poses` (S, D) has each step's."""

    def loss(variables: Variables, steps: jax.Array, inputs: Inputs, done: jax.Array) -> Outcome:
        frames, frame, poses = inputs.shared
        pose = poses[steps]
        # Narrow modes would settle on the easy views, and give up on the rest.
        blur = _BLUR * jnp.maximum(1 - done / _SHARPENED, 0) ** 2
        given, rngs = (
            (frames[frame[steps]], pose, blur),
            {"params": jax.random.key(steps[0])},
        )
        return Outcome(jnp.mean(network.apply(variables, *given, method="sensor_loss", rngs=rngs)))  # type: ignore[arg-type]

    # A body that stands at a wall would otherwise teach the same view over and over.
    change = np.linalg.norm(
        np.diff(principal(found.table, found.line.frame), axis=0, prepend=0), axis=1
    )
    repeats = np.ceil(_REPEATS * np.minimum(change / (np.median(change) or 1), 1)).astype(int)
    steps = np.repeat(np.arange(len(change)), np.maximum(repeats, 1) * is_taught)
    shared = found.table.frames, found.line.frame, poses
    return _main_phase(method, "sensor encoder", members, shared, steps, loss)


def _main_phase(
    method: Hyperparameters, trains: str, members: Members, shared: Any, rows: np.ndarray, loss: Any
) -> Phase:
    steps, optimizer = method.steps, method.optimizer.over(method.steps)
    phase = _phase("main", trains, steps, optimizer, members, shared, rows, method.batch_size, loss)
    return dataclasses.replace(phase, rate_factor=method.optimizer.rate_factor)


def _phase(
    name: str,
    trains: str,
    steps: int,
    optimizer: optax.GradientTransformation,
    members: Members,
    shared: Any,
    rows: np.ndarray,
    batch_size: int,
    loss: Any,
) -> Phase:
    """On batches of `rows`, which are the same for every seed."""
    own = members.stack(pools([rows] * len(members.seed_numbers)))
    return Phase(
        name=name,
        steps=steps,
        trains=tuple(trains.split()),
        optimizer=optimizer,
        inputs=lambda *_: Inputs(shared, own),
        sample=lambda key, inputs: inputs.own.draw(key, batch_size),
        loss=lambda variables, rows, *rest: loss(variables, over_devices(rows), *rest),
    )
