"""Double DQN in a grid world, all in one jit, with `gwm.learner` as an auxiliary loss.

The Q-network reads the observation and its latent. Copy `train`, and put in your own environment.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import gwm_jax as gwm
from experiments import harness
from experiments.harness import Row

_SIDE = 12  # cells
_ACTIONS = 3  # turn left, turn right, forward
_EPISODE = 60  # steps
_ENVS = 8
_BATCH = 128
_DISCOUNT = 0.95
_TARGET_RATE = 0.02
_POINTS = 20  # on a curve
_OUR_LOSSES = ("infonce", "transition", "volume", "reconstruction")


class Agent(NamedTuple):
    """Where it stands, and how long its episode has been."""

    cell: jax.Array  # (..., 2)
    heading: jax.Array  # (...,) in quarter turns
    age: jax.Array


def reset(key: jax.Array, count: int) -> Agent:
    place, turn = jax.random.split(key)
    cell = jax.random.randint(place, (count, 2), 0, _SIDE - 1)
    return Agent(cell, jax.random.randint(turn, (count,), 0, 4), jnp.zeros(count, int))


def step(agent: Agent, action: jax.Array) -> tuple[Agent, jax.Array]:
    """The agent after an action, and whether it is at the goal, in the far corner."""
    ahead = jnp.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[agent.heading]
    cell = (agent.cell + ahead * (action == 2)[:, None]).clip(0, _SIDE - 1)
    heading = (agent.heading + jnp.array([1, -1, 0])[action]) % 4
    return Agent(cell, heading, agent.age + 1), (cell == _SIDE - 1).all(axis=1)


def observe(agent: Agent) -> jax.Array:
    """The row, the column and the heading, each one-hot."""
    cell = jax.nn.one_hot(agent.cell, _SIDE).reshape(len(agent.cell), -1)
    return jnp.hstack([cell, jax.nn.one_hot(agent.heading, 4)])


def train(latent: str, has_loss: bool, updates: int, key: jax.Array) -> jax.Array:
    """The share of random starts from which the greedy policy reaches the goal, as it trains."""
    learner, optimizer = gwm.learner(latent, steps=updates, actions=_ACTIONS), optax.adam(1e-3)
    network: Any = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(64), nn.relu, nn.Dense(_ACTIONS)])

    def inputs(state: Any, obs: jax.Array) -> jax.Array:
        model = learner.model(state)
        return jnp.hstack([obs, model.group.features(model.encode(obs))])

    def values(q: Any, state: Any, obs: jax.Array) -> Any:
        return network.apply(q, inputs(state, obs))

    def td_loss(q: Any, params: Any, state: Any, target: Any, batch: Any) -> jax.Array:
        obs, action, is_goal, next_obs = batch
        after, rows = inputs(state, next_obs), jnp.arange(_BATCH)
        later = network.apply(target, after)[rows, network.apply(q, after).argmax(axis=1)]
        taken = values(q, state.replace(params=params), obs)[rows, action]
        return jnp.mean(jnp.square(taken - jnp.where(is_goal, 1, _DISCOUNT * later)))

    def advance(carry: Any, now: tuple[jax.Array, jax.Array]) -> Any:
        (q, target, adam, state, agent, replay), (count, key) = carry, now
        explore, choice, restart, draw, dropout = jax.random.split(key, 5)
        is_random = jax.random.uniform(explore, (_ENVS,)) < jnp.maximum(
            1 - 2 * count / updates, 0.1
        )
        greedy = values(q, state, obs := observe(agent)).argmax(axis=1)
        action = jnp.where(is_random, jax.random.randint(choice, (_ENVS,), 0, _ACTIONS), greedy)
        agent, is_goal = step(agent, action)
        new = obs, action, is_goal, observe(agent)
        replay = jax.tree.map(lambda stored, x: stored.at[count].set(x), replay, new)
        is_over = is_goal | (agent.age >= _EPISODE)
        agent = jax.tree.map(
            lambda a, b: jnp.where(is_over, a.T, b.T).T, reset(restart, _ENVS), agent
        )

        rows = jax.random.randint(draw, (_BATCH,), 0, (count + 1) * _ENVS)
        obs, action, _, next_obs = batch = [x[rows // _ENVS, rows % _ENVS] for x in replay]
        of_q, of_encoder = jax.grad(td_loss, (0, 1))(q, state.params, state, target, batch)
        state, _ = learner.update(state, dropout, obs, action, next_obs, gradient=of_encoder)
        change, adam = optimizer.update(of_q, adam)
        q = optax.apply_updates(q, change)
        return (
            q,
            optax.incremental_update(q, target, _TARGET_RATE),
            adam,
            state,
            agent,
            replay,
        ), None

    def stretch(carry: Any, now: Any) -> tuple[Any, jax.Array]:
        q, _, _, state, *_ = carry = jax.lax.scan(advance, carry, now)[0]

        def act(agent: Agent, _: None) -> tuple[Agent, jax.Array]:
            return step(agent, values(q, state, observe(agent)).argmax(axis=1))

        return carry, jax.lax.scan(act, reset(trials, 64), length=_EPISODE)[1].any(axis=0).mean()

    first, of_model, of_agent, trials, rest = jax.random.split(key, 5)
    obs, action = observe(agent := reset(first, _ENVS)), jnp.zeros(_ENVS, int)
    weights = {} if has_loss else {f"losses.{name}": 0.0 for name in _OUR_LOSSES}
    state = learner.init(of_model, obs, action, weights)
    q = network.init(of_agent, inputs(state, obs))
    replay = jax.tree.map(
        lambda x: jnp.zeros((updates, *x.shape), x.dtype), (obs, action, action > 0, obs)
    )
    times = (
        jnp.arange(updates).reshape(_POINTS, -1),
        jax.random.split(rest, (_POINTS, updates // _POINTS)),
    )
    return jax.lax.scan(stretch, (q, q, optimizer.init(q), state, agent, replay), times)[1]


def curves(_: Path, latent: str, has_loss: bool) -> Row:
    updates, seeds = (_POINTS, 2) if harness.QUICK.value else (4000, 16)
    success = harness.over_seeds(functools.partial(train, latent, has_loss, updates), seeds)
    return {"success": (100 * success).tolist(), "steps": updates * _ENVS}


def main() -> None:
    results = harness.Results("auxiliary_loss")
    results.add("no_auxiliary_loss", curves, "R4", False)
    results.add("plain_latent", curves, "R4", True)
    results.add("group_latent", curves, "SE2", True)
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, row in results.rows.items():
        steps = np.linspace(0, row["steps"], _POINTS + 1)[1:].tolist()
        harness.draw_mean(axes, steps, np.transpose(row["success"]), label=name.replace("_", " "))
    axes.set(xlabel="environment steps", ylabel="goals reached (%)")
    axes.legend()
    results.save(figure, "auxiliary_loss")
    results.publish(
        {
            "mean over the curve": lambda row: harness.spread(np.mean(row["success"], 1).tolist()),
            "at the end": lambda row: harness.spread([each[-1] for each in row["success"]]),
        }
    )


if __name__ == "__main__":
    harness.launch(main)
