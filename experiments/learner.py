"""`gwm.learner` inside one scan, over vmapped seeds; its speed; and warm starts."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import gwm_jax as gwm
from experiments import harness
from experiments.harness import Row
from experiments.learner_worlds import WORLDS, World

_SENSOR = 11  # tuning saw only those below 10
_ENVS = 128
_EPISODE = 25  # steps
_RIGHT_DEGREES = 8
_PROBES = 2000  # states


def learn(world: World, learner: Any, steps: int, key: jax.Array) -> tuple[Any, Any]:
    """Each update reads one step of every environment. One that spans a reset is masked."""

    def advance(carry: Any, key: jax.Array) -> Any:
        state, pose, obs, age = carry
        choice, restart, noise, dropout = jax.random.split(key, 4)
        action, is_over = world.sample(choice, _ENVS), age % _EPISODE == 0
        pose = jnp.where(is_over[:, None], world.reset(restart, _ENVS), world.step(pose, action))
        next_obs = world.observe(noise, pose)
        state, losses = learner.update(state, dropout, obs, action, next_obs, mask=~is_over)
        return (state, pose, next_obs, age + 1), losses

    weights, start, rest = jax.random.split(key, 3)
    obs = world.observe(start, pose := world.reset(start, _ENVS))
    first = learner.init(weights, obs, world.sample(start, _ENVS)), pose, obs, jnp.arange(_ENVS)
    (state, *_), losses = jax.lax.scan(advance, first, jax.random.split(rest, steps))
    return state, losses


def in_one_scan(_: Path, world: World, seeds: int = 16) -> Row:
    steps, seeds = (5, 2) if harness.QUICK.value else (3000, seeds)
    learner = gwm.learner(world.latent, steps=steps)
    pose = world.reset(jax.random.key(99), _PROBES)
    obs = world.observe(jax.random.key(98), pose)

    def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state, losses = learn(world, learner, steps, key)
        return learner.model(state).encode(obs), losses["reconstruction"][-100:].mean()

    z, lost = harness.over_seeds(one, seeds)
    scores = [world.scores(each, pose) for each in z]
    return {name: [each[name] for each in scores] for name in scores[0]} | {"lost": lost.tolist()}


def random_log(world: World, transitions: int, seed: int) -> gwm.Transitions:
    count, keys = transitions // _EPISODE, jax.random.split(jax.random.key(seed), _EPISODE + 2)
    actions, poses = (
        jax.vmap(lambda key: world.sample(key, count))(keys[2:]),
        [world.reset(keys[0], count)],
    )
    for action in actions:
        poses.append(world.step(poses[-1], action))
    seen = world.observe(keys[1], jnp.stack(poses))
    obs, action, next_obs = (
        np.concatenate(x.swapaxes(0, 1)) for x in (seen[:-1], actions, seen[1:])
    )
    episode = np.arange(len(obs)) // _EPISODE
    return gwm.Transitions(obs=obs, action=action, next_obs=next_obs, episode=episode)


def after_a_change(_: Path, world: World, seeds: int = 2) -> Row:
    """Each turn's gain rises by 60%, and the sensor drifts. Each seed has its own two logs."""
    is_turn = np.arange(len(world.gains[0])) >= (2 if world.latent == "SE2" else 0)
    gains = tuple(map(tuple, np.where(is_turn, 1.6, 1) * world.gains))
    changed, pose = (
        dataclasses.replace(world, gains=gains, drift=1.0),
        world.reset(jax.random.key(99), _PROBES),
    )
    before, after = (each.observe(jax.random.key(98), pose) for each in (world, changed))
    row: Row = {name: [] for name in ("old", "stale", "warm", "afresh", "frame")}
    quick: Any = {"steps": 5} if harness.QUICK.value else {}
    for seed in range(1 if quick else seeds):
        old = gwm.train(random_log(world, 10_000, 2 * seed), world.latent, **quick).model()
        new = random_log(changed, 1000, 2 * seed + 1)
        warm, afresh = (
            gwm.train(new, start=old).model(),
            gwm.train(new, world.latent, **quick).model(),
        )
        for name, model, obs in (
            ("old", old, before),
            ("stale", old, after),
            ("warm", warm, after),
            ("afresh", afresh, after),
        ):
            row[name].append(world.scores(model.encode(obs), pose)["degrees"])
        row["frame"].append(
            float(old.group.distance(old.encode(before), warm.encode(after)).mean())
        )
    return row


def speed(_: Path, seeds: int = 32) -> Row:
    """Milliseconds an update of all seeds, with the same network, losses and batch."""
    world, steps = WORLDS["car"], 10 if harness.QUICK.value else 500
    data, learner = random_log(world, 10_000, 0), gwm.learner("SE2", steps=steps)
    arrays = jax.device_put((data.obs, data.action, data.next_obs))

    def update(state: Any, key: jax.Array) -> Any:
        rows = jax.random.bits(key, (_ENVS,)) % len(data)
        return learner.update(state, key, *(array[rows] for array in arrays))

    def one(key: jax.Array) -> Any:
        return jax.lax.scan(update, learner.init(key, *arrays[:2]), jax.random.split(key, steps))[1]

    start = learner.model(learner.init(jax.random.key(0), *arrays[:2]))
    settings = gwm.train(data, start=start, steps=1).config | {"batch_size": _ENVS}
    ours: Any = settings["losses"]
    settings = {name: settings[name] for name in settings.keys() - {"steps", "seeds", "losses"}}
    stamps: list[tuple[int, float]] = []
    gwm.train(
        data,
        seeds=seeds,
        steps=steps,
        config=settings,
        losses={"rollout": 0, "disentanglement": 0, **ours},
        callback=lambda now: stamps.append((now.step, time.perf_counter())),
    )
    trainer = (stamps[-1][1] - stamps[0][1]) / (stamps[-1][0] - stamps[0][0])
    harness.over_seeds(one, seeds)
    begun = time.perf_counter()
    harness.over_seeds(one, seeds)
    return {"trainer": 1e3 * trainer, "learner": 1e3 * (time.perf_counter() - begun) / steps}


def main() -> None:
    results = harness.Results("learner")
    for name, world in WORLDS.items():
        world = dataclasses.replace(world, sensor=_SENSOR)
        results.add(f"scan_{name}", in_one_scan, world)
        results.add(
            f"scan_{name}_discrete", in_one_scan, dataclasses.replace(world, is_discrete=True)
        )
        if name in ("dial", "car"):
            results.add(f"warm_{name}", after_a_change, world)
    results.add("speed", speed)

    def column(name: str, digits: int) -> Any:
        return lambda row: harness.spread(row.get(name), digits)

    right = {"within 8°": lambda row: sum(x <= _RIGHT_DEGREES for x in row["degrees"])}
    results.publish(
        right | {"degrees": column("degrees", 1), "R²": column("r2", 3), "lost": column("lost", 3)},
        "scan",
    )
    results.publish({n: column(n, 2) for n in ("old", "stale", "warm", "afresh", "frame")}, "warm")
    results.publish({n: lambda row, n=n: f"{row[n]:.2f}" for n in ("trainer", "learner")}, "speed")  # type: ignore[misc]


if __name__ == "__main__":
    harness.launch(main)
