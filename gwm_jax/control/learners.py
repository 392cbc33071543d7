"""The three DDQN agents: what each learns from, and how it then acts."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.config import Config
from gwm_jax.control import ddqn
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.table import Table, padded, tabulate
from gwm_jax.evaluation import scoring
from gwm_jax.methods import scaling
from gwm_jax.methods.base import Plan
from gwm_jax.models import encoders
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.blocks import in_blocks
from gwm_jax.training.phase import Inputs


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Greedy:
    """A policy with the planner's signature. It ignores the goal, which its rewards told it."""

    variables: Any
    model: WorldModel | None
    network: ddqn.QNetwork = dataclasses.field(metadata={"static": True})
    observations: ObservationFormat = dataclasses.field(metadata={"static": True})
    shrink: encoders.Shrink = dataclasses.field(metadata={"static": True})

    def __call__(self, key: jax.Array, obs: Any, goal_obs: Any) -> jax.Array:
        if self.model is None:
            x = self.shrink(jnp.asarray(self.observations.canonical(obs[None])))
        else:
            x = self.model.group.features(self.model.encode(obs[None]))
        return jnp.argmax(self.network.apply(self.variables, x)[0])


class Learner(NamedTuple):
    plan: Plan
    policies: list[Greedy]  # by seed, without their variables


def on_observations(config: Config, data: Indexed, train: Sequence[np.ndarray]) -> Learner:
    """Q on the observations themselves, from the real transitions alone."""
    encoder, shrink = encoders.build(config, data.observations)
    network = ddqn.QNetwork(data.actions.width, encoder if data.observations.is_image else None)
    table = tabulate(data, jax.jit(shrink))
    replays = [_real(data, table.source[rows], table.target[rows], rows) for rows in train]
    scales = [scaling.centred(table, rows) for rows in train]
    plan = ddqn.plan(network, config, Inputs(table.frames, None), replays, scales)
    return Learner(plan, [Greedy(None, None, network, data.observations, shrink)] * len(train))


def on_latents(
    config: Config, data: Indexed, train: Sequence[np.ndarray], models: Sequence[WorldModel]
) -> Learner:
    """Q on a frozen model's latents, with a synthetic transition for every state and action."""
    network = ddqn.QNetwork(data.actions.width)
    tables, replays = zip(*map(functools.partial(_imagined, data), models, train), strict=True)
    scales = [
        scaling.centred(
            Table(table, replay.source, replay.source, replay.action), np.arange(len(replay.source))
        )
        for table, replay in zip(tables, replays, strict=True)
    ]
    # A range of 1 is too gentle for values that differ between neighbouring cells.
    scales = [scale | {"gain": 4 * scale["gain"]} for scale in scales]
    stacked = np.stack([padded(table, max(map(len, tables))) for table in tables])
    plan = ddqn.plan(network, config, Inputs(None, stacked), replays, scales)
    shrink = encoders.Shrink()
    return Learner(plan, [Greedy(None, m, network, data.observations, shrink) for m in models])


def _real(data: Any, source: np.ndarray, target: np.ndarray, rows: np.ndarray) -> ddqn.Replay:
    reward, ends = (column[rows].astype(np.float32) for column in (data.reward, data.terminal))
    return ddqn.Replay(source, data.action[rows], reward, target, ends)


def _imagined(data: Indexed, model: WorldModel, rows: np.ndarray) -> tuple[np.ndarray, ddqn.Replay]:
    """The features of the real states and then the predicted ones, and all their transitions."""
    states = data.states(rows)
    z = scoring.encode_frames(model, data, states)
    source, action = np.divmod(np.arange(len(z) * data.actions.width), data.actions.width)
    predicted, reward, ends = in_blocks(functools.partial(_outcomes, model), z[source], action)
    synthetic = ddqn.Replay(source, action, reward, len(z) + np.arange(len(source)), ends)
    before, after = np.searchsorted(states, [data.source[rows], data.target[rows]])
    real = _real(data, before, after, rows)
    features = np.asarray(model.group.features(np.concatenate([z, predicted])))
    return features, jax.tree.map(np.append, real, synthetic)


@jax.jit
def _outcomes(model: WorldModel, z: jax.Array, action: jax.Array) -> tuple[jax.Array, ...]:
    reward, logit = (
        model.call("outcome", z, action, options=(n,)) for n in ("reward", "termination")
    )
    return model.call("predict", z, action), reward, jax.nn.sigmoid(logit)
