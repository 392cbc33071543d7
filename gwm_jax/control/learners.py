"""The three DDQN agents: what each learns from, and how it then acts."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.control import ddqn
from gwm_jax.control.policy import Carry, Observation, Policy
from gwm_jax.data import scaling
from gwm_jax.data.dataset import Dataset, padded, preprocessed_copy
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.evaluation import scoring
from gwm_jax.models.world_model import WorldModel, centred, finite
from gwm_jax.nets import encoders
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Inputs, Variables
from gwm_jax.training.problem import Training


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Greedy(Policy):
    """Takes the action of the highest value. It ignores the goal, which its rewards told it."""

    variables: Variables
    model: WorldModel | None
    network: ddqn.QNetwork = dataclasses.field(metadata={"static": True})
    observations: ObservationFormat = dataclasses.field(metadata={"static": True})
    preprocess: encoders.Preprocess = dataclasses.field(metadata={"static": True})
    stored_actions: np.ndarray

    def init(self, goal_obs: Observation) -> Carry:
        return jnp.zeros(len(self.stored_actions))  # the values at the last finite observation

    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        obs, is_seen = finite(self.observations, centred(self.observations, obs)[None])
        if self.model is None:
            x = self.preprocess(self.observations.arranged(obs))
        else:
            x = self.model.group.features(self.model.encode_centred(obs))
        values = jnp.where(is_seen, self.network.apply(self.variables, x)[0], carry)
        return values, jnp.asarray(self.stored_actions)[jnp.argmax(values)]


class Learner(NamedTuple):
    training: Training
    policies: list[Greedy]  # by seed, without their variables


def on_observations(
    members: Members,
    steps: int,
    data: Dataset,
    train: Sequence[np.ndarray],
    encoder: encoders.Encoder,
) -> Learner:
    """Q on the observations themselves, from the real transitions alone."""
    module, preprocess = encoder.build(data.observations, encoders.ImageSize())
    network = ddqn.QNetwork(data.actions.width, module if data.observations.is_image else None)
    table = preprocessed_copy(data, jax.jit(preprocess))
    replays = [_real(data, table.source[rows], table.target[rows], rows) for rows in train]
    scales = [scaling.centred(table, rows) for rows in train]
    training = ddqn.training(network, members, steps, Inputs(table.frames, None), replays, scales)
    return Learner(
        training,
        [Greedy({}, None, network, data.observations, preprocess, data.actions.stored())]
        * len(train),
    )


def on_latents(
    members: Members,
    steps: int,
    data: Dataset,
    train: Sequence[np.ndarray],
    models: Sequence[WorldModel],
) -> Learner:
    """Q on a frozen model's latents, with a synthetic transition for every state and action."""
    network = ddqn.QNetwork(data.actions.width)
    tables, replays = zip(*map(functools.partial(_imagined, data), models, train), strict=True)
    scales = [
        scaling.of_vectors(table[np.unique(replay.source)].astype(float))
        for table, replay in zip(tables, replays, strict=True)
    ]
    # A range of 1 is too gentle for values that differ between neighbouring cells.
    scales = [scale | {"gain": 4 * scale["gain"]} for scale in scales]
    stacked = np.stack([padded(table, max(map(len, tables))) for table in tables])
    training = ddqn.training(network, members, steps, Inputs(None, stacked), replays, scales)
    preprocess = encoders.Preprocess()
    return Learner(
        training,
        [
            Greedy({}, m, network, data.observations, preprocess, data.actions.stored())
            for m in models
        ],
    )


def _real(data: Dataset, source: np.ndarray, target: np.ndarray, rows: np.ndarray) -> ddqn.Replay:
    reward, ends = (
        np.asarray(column)[rows].astype(np.float32) for column in (data.reward, data.terminal)
    )
    return ddqn.Replay(source, data.action[rows], reward, target, ends)


def _imagined(data: Dataset, model: WorldModel, rows: np.ndarray) -> tuple[np.ndarray, ddqn.Replay]:
    """The features of the real states and then the predicted ones, and all their transitions."""
    states = data.states(rows)
    z = scoring.encode_frames(model, data, states)
    source, action = np.divmod(np.arange(len(z) * data.actions.width), data.actions.width)
    predicted, reward, ends = in_blocks(functools.partial(_outcomes, model), z[source], action)
    before, after = np.searchsorted(states, [data.source[rows], data.target[rows]])
    real = _real(data, before, after, rows)

    def corrected(guess: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Less the head's mean error at each state, or a view mistaken for the goal's would pay."""
        errors = guess.reshape(len(z), -1)[before, real.action] - observed
        counts = np.maximum(np.bincount(before, minlength=len(z)), 1)
        return (guess - (np.bincount(before, errors, len(z)) / counts)[source]).astype(np.float32)

    reward, ends = corrected(reward, real.reward), corrected(ends, real.ends).clip(0, 1)
    synthetic = ddqn.Replay(source, action, reward, len(z) + np.arange(len(source)), ends)
    features = np.asarray(model.group.features(np.concatenate([z, predicted])))
    return features, jax.tree.map(np.append, real, synthetic)


@jax.jit
def _outcomes(model: WorldModel, z: jax.Array, action: jax.Array) -> tuple[jax.Array, ...]:
    reward, logit = (
        model.call("outcome", z, action, options=(n,)) for n in ("reward", "termination")
    )
    return model.call("predict", z, action), reward, jax.nn.sigmoid(logit)
