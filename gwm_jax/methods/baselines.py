"""Training PRAE and Quessard's rotation model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.config import Config
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.table import Table, tabulate
from gwm_jax.errors import InputError
from gwm_jax.groups import Euclidean
from gwm_jax.methods import base, scaling
from gwm_jax.methods.base import Experience, Plan, Plugins
from gwm_jax.models.encoders import Shrink
from gwm_jax.models.prae import PraeNetwork
from gwm_jax.models.quessard import QuessardNetwork
from gwm_jax.training.optimizers import optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase
from gwm_jax.training.samplers import Pool, pools

_NEGATIVES = 5
_TERMS = {"prae": ("transition", "hinge", "reward"), "quessard": ("reconstruction", "entanglement")}


def build_network(
    config: Config, observations: ObservationFormat, actions: ActionFormat, plugins: Plugins
) -> PraeNetwork | QuessardNetwork:
    group, terms = base.latent_group(config, plugins), _TERMS[config.model]
    if not isinstance(group, Euclidean) or not actions.is_discrete:
        raise InputError(f"{config.model} needs discrete actions and a latent such as R4.")
    if plugins.encoder or plugins.terms or config.online_rounds or config.losses.keys() - terms:
        raise InputError(
            f"{config.model} trains its own encoder on fixed data. "
            f"Its losses are {', '.join(terms)}."
        )
    shrink = Shrink.to_fit(observations, config.image_height, config.image_width)
    if config.model == "prae":
        return PraeNetwork(group, shrink, actions.width)
    example = observations.canonical(np.zeros((1, *observations.shape), np.float32))
    return QuessardNetwork(group, shrink, actions.width, jax.eval_shape(shrink, example).size)


def plan(network: Any, config: Config, experience: Experience, _: Plugins) -> Plan:
    data, train = experience.at(0)
    table = tabulate(data, jax.jit(network.shrink))
    train = [data.distinct(rows) if config.split == "pairs" else rows for rows in train]
    sample: Any
    terms: Any
    if config.model == "prae":
        scales = [scaling.centred(table, rows) for rows in train]
        episode = (
            np.zeros(len(data)) if data.episode is None or config.split == "pairs" else data.episode
        )
        keys, sample, terms = (episode, episode), _prae_batch, _prae_terms
    else:
        scales = [scaling.unit_range(table, rows) for rows in train]
        keys, sample, terms = (table.source, table.target), _walks, _quessard_terms
    if "reward" in config.losses and data.reward is None:
        raise InputError("The loss 'reward' needs the array 'reward' in the data.")
    variables = base.initial_variables(network, config, data)
    variables["constants"] = {"rescale_obs": base.by_member(config, scales)}
    reward = np.zeros(len(data)) if data.reward is None else data.reward
    related = base.by_member(config, _related(train, *keys))

    def loss(variables: Any, batch: Any, inputs: Inputs, _: jax.Array) -> Outcome:
        values = network.apply(variables, *inputs.shared, *batch, method=terms)
        now = base.current(config, variables)
        total: Any = sum(now[f"losses.{name}"] * values[name] for name in config.losses)
        return Outcome(total, values)

    main = Phase(
        name="main",
        steps=config.steps,
        trains=tuple(variables["params"]),
        optimizer=optimizer(config, config.steps),
        inputs=lambda *_: Inputs((table, reward.astype(np.float32)), related),
        sample=lambda key, inputs: sample(key, inputs.own, config),
        loss=loss,
        rate_factor=base.rate_factor(config),
    )
    return Plan(variables, [main])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Related:
    """Training rows, and for each row of the data the span of them that is related to it."""

    pool: Pool
    first: Any  # (N,)
    count: Any  # (N,)

    def draw(self, key: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A related row for each of `rows`, and whether there was one."""
        offset = jax.random.randint(key, rows.shape, 0, self.count[rows])
        return self.pool.rows[self.first[rows] + offset], self.count[rows] > 0


def _related(train: list[np.ndarray], has: np.ndarray, wants: np.ndarray) -> list[_Related]:
    """Row j is related to row i if has[j] == wants[i]."""
    ordered = [rows[np.argsort(has[rows], kind="stable")] for rows in train]
    result = []
    for pool, rows in zip(pools(ordered), ordered, strict=True):
        first, last = np.searchsorted(has[rows], wants), np.searchsorted(has[rows], wants, "right")
        span = np.array([np.minimum(first, len(rows) - 1), last - first], np.int32)
        result.append(_Related(pool, *span))
    return result


def _prae_batch(key: jax.Array, same_episode: _Related, config: Config) -> Any:
    first, second = jax.random.split(key)
    rows = same_episode.pool.draw(first, config.batch_size)
    return rows, same_episode.draw(second, jnp.tile(rows, (_NEGATIVES, 1)))[0]


def _prae_terms(
    network: Any, table: Table, reward: jax.Array, rows: jax.Array, negatives: jax.Array
) -> dict[str, jax.Array]:
    frames = jnp.vstack([table.source[rows], table.target[rows], table.source[negatives]])
    z = network.point(table.frames[frames.ravel()]).reshape(*frames.shape, -1)
    predicted, distance = network.predict(z[0], table.action[rows]), network.group.distance
    return {
        "transition": distance(predicted, z[1], "squared").mean(),
        "hinge": jax.nn.relu(1 - distance(z[1], z[2:], "squared") / 2).sum(axis=0).mean(),
        "reward": optax.l2_loss(network.reward(predicted)[:, 0], reward[rows]).mean(),
    }


def _walks(key: jax.Array, successors: _Related, config: Config) -> Any:
    """Rows (horizon, B) that follow each other through the training data, and which are real."""
    first, *rest = jax.random.split(key, config.horizon)
    rows = [successors.pool.draw(first, config.batch_size)]
    is_real = [jnp.ones(config.batch_size, bool)]
    for each in rest:
        following, exists = successors.draw(each, rows[-1])
        rows.append(following)
        is_real.append(is_real[-1] & exists)
    return jnp.stack(rows), jnp.stack(is_real)


def _quessard_terms(
    network: Any, table: Table, _: jax.Array, rows: jax.Array, is_real: jax.Array
) -> dict[str, jax.Array]:
    frames = table.frames[jnp.vstack([table.source[rows[0]], table.target[rows]])]
    z, rotations = [network.point(frames[0])], network.rotations()
    for action in table.action[rows]:
        z.append(jnp.matvec(rotations[action], z[-1]))
    wanted = jnp.clip(network.rescale_obs(frames), 0, 1).reshape(*frames.shape[:2], -1)
    errors = optax.sigmoid_binary_cross_entropy(network.decoder(jnp.stack(z)), wanted).mean(-1)
    squares = jnp.square(network.angles)
    return {
        "reconstruction": (errors[0] + jnp.sum(errors[1:] * is_real, axis=0)).mean() / len(rows),
        "entanglement": jnp.mean(squares.sum(axis=1) - squares.max(axis=1)),
    }
