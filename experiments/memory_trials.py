"""Trials of a model with memory, in the worlds themselves."""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.spatial

import gwm_jax as gwm
from experiments import outside_worlds
from experiments.harness import QUICK, Row
from experiments.outside_worlds import Source
from gwm_jax.data.timeline import Timeline
from gwm_jax.evaluation.geometry import true_state as _true_state
from gwm_jax.evaluation.nearest import as_seen
from gwm_jax.methods.belief import filtering

_FIRST_TRIAL = 10**7
_NEIGHBOURS = 32  # steps that say where a true position lies on the map
_ASTRAY, _ROUNDS = 0.5, 10  # deviations of the map
_UPRIGHT, _HELD = math.radians(15), 50  # for so many last steps of 200
_BEFORE, _AFTER = 100, 50  # the steps round a kidnapping
_METRES, _RADIANS = 0.5, math.radians(15)  # within which the robot is found


def true_state(log: gwm.Transitions) -> np.ndarray:
    return np.asarray(_true_state(log))


def beliefs_along(model: gwm.WorldModel, log: gwm.Transitions) -> gwm.Belief:
    """(N, ...) at the start of each transition."""
    data = as_seen(model, log)[1]
    line = Timeline.of(data, np.arange(len(data)))
    found = filtering.along(model, filtering.evidence_of(model, data, line), line, True)
    return jax.tree.map(lambda x: x[line.before], found)


def on_map(
    model: gwm.WorldModel, z: np.ndarray, true: np.ndarray, episode: np.ndarray, angle: int
) -> np.ndarray:
    """(N, D) where the true poses lie on the model's map, which may be bent.

    That is the median of where the filter put the nearest steps of the other half of the episodes,
    after one linear map of them all. Steps that it put in quite another place have no say.
    """
    (circle,) = (n for n, period in enumerate(model.group.periods) if period)
    position, placed = np.delete(true, angle, axis=1), np.delete(z, circle, axis=1)
    x = np.pad(position, ((0, 0), (0, 1)), constant_values=1)
    is_kept = np.ones(len(x), bool)
    for _ in range(_ROUNDS):
        linear = x @ np.linalg.lstsq(x[is_kept], placed[is_kept])[0]
        miss = np.linalg.norm(placed - linear, axis=1)
        is_kept = miss <= max(np.median(miss), _ASTRAY * np.linalg.norm(placed.std(axis=0)))
    bend = np.zeros_like(linear)
    for own in (episode % 2 == 0, episode % 2 == 1):
        other = ~own & is_kept
        near = scipy.spatial.KDTree(position[other]).query(position[own], _NEIGHBOURS)[1]
        bend[own] = np.median((placed - linear)[other][near], axis=1)
    phases = {way: np.exp(1j * (z[:, circle] - way * true[:, angle])) for way in (1, -1)}
    way = max(phases, key=lambda way: abs(phases[way].mean()))
    mean = phases[way].mean()
    offset = np.angle(mean) + np.median(np.angle(phases[way] / mean))
    return np.insert(linear + bend, circle, way * true[:, angle] + offset, axis=1).astype("f")


def step_milliseconds(model: gwm.WorldModel, log: gwm.Transitions) -> float:
    """Of `update` under jit, with its encoding."""
    update, obs, times = jax.jit(gwm.WorldModel.update), log.next_obs[:200], []
    belief = model.belief(obs[0])
    for action, seen in zip(log.action, obs, strict=False):
        start = time.perf_counter()
        belief = jax.block_until_ready(update(model, belief, action, seen))
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def _trials(count: int) -> range:
    return range(_FIRST_TRIAL, _FIRST_TRIAL + (2 if QUICK.value else count))


def _episode(
    source: Source,
    seed: int,
    policy: gwm.control.Policy | None,
    goal: np.ndarray,
    steps: int,
    ends: Callable[[np.ndarray], bool] = lambda _: False,
) -> np.ndarray:
    """The true states under a policy, or else under random actions."""
    env, see, state, reset = source
    obs, carry, keys = reset(env, seed), policy and policy.init(goal), _keys(seed, steps)
    states = [np.array(state(env, obs))]
    env.action_space.seed(seed)
    while len(states) <= steps and not ends(states[-1]):
        action = env.action_space.sample()
        if policy:
            carry, action = _step(policy, carry, keys[len(states) - 1], see(env, obs))
        obs, _, has_ended, *_ = env.step(np.asarray(action)[()])
        states.append(np.array(state(env, obs)))
        if has_ended:
            break
    return np.array(states)


def _keys(seed: int, count: int) -> np.ndarray:
    return np.asarray(jax.random.split(jax.random.PRNGKey(seed), count))


@jax.jit
def _step(policy: Any, carry: Any, key: jax.Array, obs: jax.Array) -> tuple[Any, jax.Array]:
    return policy.step(carry, key, obs)


def goals(model: gwm.WorldModel, log: gwm.Transitions, source: Source) -> Row:
    """From an unknown start to the pose of a view that only one pose has, in 100 steps."""
    true, view = true_state(log), as_seen(model, log)[1].source
    rows = np.unique(np.column_stack([view, true]), axis=0, return_index=True)[1]
    rows = rows[np.bincount(view[rows])[view[rows]] == 1]
    result = {}
    for name, policy in (("success", gwm.planner(model, log)), ("random", None)):
        reached = []
        for seed in _trials(100):
            row = np.random.default_rng(seed).choice(rows)

            def is_there(state: np.ndarray, row: int = row) -> bool:
                return np.allclose(state, true[row])

            goal = log.frames[log.obs_index[row]]
            reached.append(is_there(_episode(source, seed, policy, goal, 100, is_there)[-1]))
        result[name] = 100 * float(np.mean(reached))
    return result


def swing_up(model: gwm.WorldModel, log: gwm.Transitions) -> Row:
    """The goal is the frame of the upright pole."""
    source, result = outside_worlds.pendulum_source(), {}
    source.reset(source.env, 0)
    source.env.unwrapped.state = np.zeros(2)
    goal = source.see(source.env, None)
    for name, policy in (("success", gwm.planner(model, log)), ("random", None)):
        ends = [_episode(source, seed, policy, goal, 200)[-_HELD:, 0] for seed in _trials(30)]
        result[name] = 100 * float(np.mean(np.all(np.cos(ends) > math.cos(_UPRIGHT), axis=1)))
    return result


def carried(model: gwm.WorldModel, layout: int) -> Row:
    """The robot drives at random, is put anywhere without notice, and drives on."""
    rng, obs, actions, true = np.random.default_rng(layout), [], [], []
    with gwm.World("lidar", plan=layout, twins=True).make() as env:
        env.action_space.seed(layout)
        action, width = env.action_space.sample(), env.unwrapped.walls.real.max() / 2  # type: ignore[attr-defined]
        hall = env.unwrapped.walls[4].imag.min()  # type: ignore[attr-defined]
        for seed in _trials(200):
            for time_ in range(_BEFORE + _AFTER + 1):
                seen, *_, info = (
                    env.step(action) if time_ % _BEFORE else env.reset(seed=2 * seed + bool(time_))
                )
                action = env.action_space.sample() if rng.random() < 0.25 else action
                obs.append(seen), actions.append(action), true.append(info["state"])  # type: ignore[func-returns-value]
    x, action, state = (
        np.reshape(each, (-1, _BEFORE + _AFTER + 1, len(each[0]))).swapaxes(0, 1)
        for each in (obs, actions, true)
    )
    z = np.asarray(model.filter(x, action[:-1]))
    # The hall has no twin, so it says how the map lies.
    is_known = state[_BEFORE // 2 : _BEFORE, :, 1] < hall
    known, there = z[_BEFORE // 2 : _BEFORE][is_known], state[_BEFORE // 2 : _BEFORE][is_known]
    to_metres = np.linalg.lstsq(
        np.pad(known[:, :2], ((0, 0), (0, 1)), constant_values=1), there[:, :2]
    )[0]
    way = np.sign(np.linalg.det(to_metres[:2]))
    offset = np.angle(np.exp(1j * (there[:, 2] - way * known[:, 2])).mean())

    def found(z: np.ndarray, shifts: tuple[float, ...]) -> float:
        gap = (z[:, :2] @ to_metres[:2] + to_metres[2] - state[-1, :, :2]) @ [1, 1j]
        apart = np.abs(gap[:, None] + np.outer(state[-1, :, 1] > hall, shifts)).min(axis=1)
        is_facing = np.cos(way * z[:, 2] + offset - state[-1, :, 2]) > math.cos(_RADIANS)
        return 100 * float(np.mean((apart < _METRES) & is_facing))

    return {
        "found": found(z[-1], (0,)),
        "found_or_twin": found(z[-1], (0, width, -width)),
        "found_by_one_view": found(np.asarray(model.encode(x[-1])), (0,)),
    }


def on_ice(model: gwm.WorldModel, log: gwm.Transitions) -> Row:
    """Outcomes against Gymnasium's own table, and its task of 200 steps from the corner."""
    import gymnasium

    env: Any = gymnasium.make("FrozenLake8x8-v1")
    cells, true = np.eye(64, dtype=np.uint8), np.zeros((4, 64, 64))
    for cell, moves in env.unwrapped.P.items():
        for action, outcomes in moves.items():
            for chance, landing, *_ in outcomes:
                true[action, cell, landing] += chance
    z, is_safe = model.encode(cells), np.isin(env.unwrapped.desc.ravel(), (b"S", b"F"))
    points, chances = model.outcomes(z, np.arange(4)[:, None])
    nearest = np.asarray(model.group.distance(points[..., None, :], z)).argmin(axis=-1)
    learned = np.sum(cells[nearest] * np.asarray(chances)[..., None], axis=2)
    value = cells[-1].astype(float)
    for _ in range(200):
        value = (true @ value).max(axis=0)
    result = {
        "variation": float(np.abs(learned - true)[:, is_safe].sum(axis=-1).mean() / 2),
        "variation_if_sure": float(1 - true[:, is_safe].max(axis=-1).mean()),
        "optimal": 100 * float(value[0]),
    }
    source = Source(env, lambda _, n: cells[n], lambda _, n: n)
    for name, policy in (("success", gwm.planner(model, log)), ("random", None)):
        ends = [_episode(source, seed, policy, cells[-1], 200)[-1] for seed in _trials(300)]
        result[name] = 100 * float(np.mean(np.equal(ends, 63)))
    return result
