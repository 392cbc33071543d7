"""Offline Double DQN (van Hasselt et al. 2016), as one phase of the common trainer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.data.dataset import padded
from gwm_jax.nets.layers import MLP, Rescale
from gwm_jax.training.members import Members
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Training
from gwm_jax.training.samplers import Pool, pools

DISCOUNT = 0.95
_TARGET_RATE = 0.02
_WIDTH = 64
_BATCH = 128
_OPTIMIZER = Optimizer(learning_rate=3e-3, weight_decay=0.0, clip=10.0)
STEPS = 8000


class Replay(NamedTuple):
    """One seed's N transitions, between rows of a table of network inputs."""

    source: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    target: np.ndarray
    ends: np.ndarray  # the probability that the episode ends


class _Own(NamedTuple):
    rows: Pool
    replay: Replay
    table: np.ndarray | None


class QNetwork(nn.Module):
    """Values (B, A), from a model's features or, through `encoder`, from observations."""

    action_count: int
    encoder: nn.Module | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Rescale(name="rescale")(x)
        x = x if self.encoder is None else self.encoder(x)
        out = MLP((_WIDTH, _WIDTH), self.action_count + 1, gain=1.4, activation=nn.relu)(x)
        # A state's value apart from its actions' advantages (Wang et al. 2016).
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(axis=1, keepdims=True)


def training(
    network: QNetwork,
    members: Members,
    steps: int,
    tables: Inputs,
    replays: Sequence[Replay],
    scales: Sequence[dict[str, np.ndarray]],
) -> Training:
    """The initial variables and the phase.

    Args:
        network: Q.
        members: the seeds.
        steps: the updates.
        tables: the network's inputs, `shared` by the seeds or their `own`. The other is None.
        replays: by seed.
        scales: the constants of the network's rescaling, by seed.
    """
    example = tables.own[0, :1] if tables.shared is None else tables.shared[:1]
    keys = jax.random.wrap_key_data(jnp.asarray(members.keys(0)), impl="threefry2x32")
    params = jax.device_get(jax.jit(jax.vmap(lambda key: network.init(key, example)))(keys))[
        "params"
    ]
    constants = {"rescale": members.stack(scales)}
    rows = pools([np.arange(len(replay.source)) for replay in replays])
    replays = jax.tree.map(lambda column: padded(column, len(rows[0].rows)), replays)
    own = _Own(members.stack(rows), members.stack(replays), tables.own)

    def loss(variables: Variables, rows: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        replay = jax.tree.map(lambda column: column[rows], inputs.own.replay)
        table = inputs.own.table if inputs.shared is None else inputs.shared

        def values(params: Variables, states: jax.Array) -> Any:
            return network.apply(
                {"params": params, "constants": variables["constants"]}, table[states]
            )

        online, target = variables["params"], variables["target"]
        frozen = jax.lax.stop_gradient(online)
        following = _at(values(target, replay.target), values(frozen, replay.target).argmax(axis=1))
        wanted = replay.reward + DISCOUNT * (1 - replay.ends) * following
        error = optax.huber_loss(_at(values(online, replay.source), replay.action), wanted)
        return Outcome(
            error.mean(), {}, {"target": optax.incremental_update(frozen, target, _TARGET_RATE)}
        )

    phase = Phase(
        name="ddqn",
        steps=steps,
        trains=tuple(params),
        optimizer=_OPTIMIZER.over(steps),
        inputs=lambda *_: Inputs(tables.shared, own),
        sample=lambda key, inputs: inputs.own.rows.draw(key, _BATCH),
        loss=loss,
    )
    return Training({"params": params, "target": params, "constants": constants}, [phase])


def _at(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.sum(values * jax.nn.one_hot(action, values.shape[1]), axis=1)
