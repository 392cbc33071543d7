"""How far a particle filter should trust each view, from runs that its sensor never saw."""

import bisect
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.methods.belief import filtering
from gwm_jax.methods.belief.particles import Particles
from gwm_jax.models.belief import Belief
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.members import Members, of_member
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables

_POWERS = (1.0, 0.5, 0.25)
_LOG_FACTORS = np.linspace(-2, 3, 128)
_LEVEL = 0.9  # of the region that is calibrated
_SAMPLE = 1024  # steps
# Of the map's poses, in the region. They have errors of their own, which the sensor shares.
_HELD = 0.93


def phase(
    network: Particles, members: Members, table: Dataset, rows: np.ndarray, poses: np.ndarray
) -> Phase:
    """One step, which sets the "calibration" collection. Each row begins at its `poses` (N, D)."""
    line = Timeline.of(table, rows)

    def inputs(variables: Variables, _: int) -> Inputs:
        each = [
            _best(
                WorldModel(of_member(variables, n), network, table.observations, table.actions),
                table,
                line,
                poses,
            )
            for n in range(len(members))
        ]
        return Inputs((), jax.tree.map(lambda *leaves: np.stack(leaves), *each))

    return Phase(
        name="calibration",
        steps=1,
        trains=("motion",),
        optimizer=optax.set_to_zero(),
        inputs=inputs,
        sample=lambda key, _: key,
        loss=lambda _, __, x, ___: Outcome(x.own[0], {}, {"calibration": x.own[1]}),
    )


def _best(
    model: WorldModel, table: Dataset, line: Timeline, poses: np.ndarray
) -> tuple[np.ndarray, Variables]:
    """The least mean error, its power, and the width whose 90% region holds enough poses."""
    network: Particles = model.network  # type: ignore[assignment]
    evidence = in_blocks(lambda rows: model.call("sense", table.frames[rows]), line.frame)
    scored = np.flatnonzero(filtering.is_settled(line)[line.before])
    at, poses, tries = line.before[scored], poses[scored], []
    extent = model.variables["constants"]["sensor"]["extent"]
    for power in np.array(_POWERS, np.float32):
        own = _with(model, power=power)
        found = scoring.take(filtering.along(own, evidence, line, True), at)
        gap = network.chart.wrapped(found.z[:, : poses.shape[1]] - poses) / extent
        tries.append((np.linalg.norm(gap, axis=1).mean(), own, found))
    error, model, found = min(tries, key=lambda each: each[0])
    found, poses = scoring.take((found, poses), spread(np.arange(len(at)), _SAMPLE))

    def excess(log_factor: float) -> float:
        wider = found._replace(deviations=found.deviations * np.float32(np.exp(log_factor)))
        return np.mean(in_blocks(functools.partial(_levels, model), wider, poses) < _LEVEL) - _HELD

    least = bisect.bisect(_LOG_FACTORS[:-1].tolist(), 0.0, key=excess)
    factor = np.float32(np.exp(_LOG_FACTORS[least]))
    return np.float32(error), _with(model, width_factor=factor).variables["calibration"]  # type: ignore[return-value]


def _with(model: WorldModel, **values: np.float32) -> WorldModel:
    calibration = model.variables["calibration"] | values
    return dataclasses.replace(model, variables=model.variables | {"calibration": calibration})


@jax.jit
def _levels(model: WorldModel, found: Belief, poses: jax.Array) -> jax.Array:
    return jax.lax.map(
        lambda pair: model.call("credible_level", *pair), (found, jnp.asarray(poses))
    )
