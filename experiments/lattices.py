"""Random worlds of circles and walled axes, with what their transitions do and do not show."""

import math
from typing import NamedTuple

import numpy as np

import gwm_jax as gwm

_MAX_PAIRS = 12_000
_MISSING = 0.25


class Lattice(NamedTuple):
    data: gwm.Transitions
    periods: list[int]
    walled: list[int]  # the cells along each bounded axis
    steps: np.ndarray  # (actions, axes), with the circles first
    noise: float
    is_decidable: bool  # every circle has a loop round it, and every bounded axis shows a wall


def generate(seed: int) -> Lattice:
    """1 to 3 circles of 3 to 24 cells and up to 2 walled axes, with a quarter of pairs missing."""
    rng = np.random.default_rng(seed)
    periods = rng.integers(3, 25, rng.integers(1, 4)).tolist()
    walled = rng.integers(3, 9, rng.integers(0, 3)).tolist()
    sizes, axes = np.array(periods + walled), np.eye(len(periods + walled), dtype=int)
    steps = [*axes, *(-axis for axis in axes if rng.random() < 0.5)]
    steps += [0 * axes[0]] * (rng.random() < 0.5)
    if len(periods) > 1 and rng.random() < 0.5:
        steps.append(axes[0] + axes[1])
    table = rng.permutation(steps)

    count = sizes.prod() * len(table)
    pairs = rng.choice(count, min(round((1 - _MISSING) * count), _MAX_PAIRS), replace=False)
    cell, action = np.divmod(pairs, len(table))
    before = np.column_stack(np.unravel_index(cell, sizes))
    moved = before + table[action]
    after = np.where(np.arange(len(sizes)) < len(periods), moved % sizes, moved.clip(0, sizes - 1))

    obs = np.stack(
        [
            np.hstack([np.eye(n)[c] for n, c in zip(sizes, s.T, strict=True)])
            for s in (before, after)
        ]
    )
    noise = rng.choice([0, 0, 0.01, 0.05, 0.1])
    if noise:  # a dense mix whose entries have deviation 0.5
        obs = obs @ rng.normal(0, 0.5, (sizes.sum(), sizes.sum() + rng.integers(8, 64)))
        obs += rng.normal(0, noise, obs.shape)
    shown = [
        _winds(before[:, k], table[action, k], n)
        if k < len(periods)
        else (moved != after)[:, k].any()
        for k, n in enumerate(sizes)
    ]
    data = gwm.Transitions(obs=obs[0], action=action, next_obs=obs[1])
    return Lattice(data, periods, walled, table, float(noise), all(shown))


def is_right(world: Lattice, answer: dict) -> bool:
    """The true circles, their actions and the free dimensions, or a "cannot tell" that is true."""
    if not world.is_decidable:
        return answer["verdict"] == "cannot_tell"
    found = {tuple(circle["actions"]): circle["period"] for circle in answer["circles"]}
    true = {tuple(np.flatnonzero(world.steps[:, k])): n for k, n in enumerate(world.periods)}
    return (
        (answer["verdict"], answer["free_dimensions"]) == ("found", len(world.walled))
        and (len(answer["circles"]), found.keys()) == (len(true), true.keys())
        and all(math.isclose(found[actions], n, rel_tol=0.02) for actions, n in true.items())
    )


def _winds(cell: np.ndarray, step: np.ndarray, period: int) -> bool:
    """Whether every gap between neighbouring cells is crossed, one way or the other."""
    return len(np.unique((cell - (step < 0))[step != 0] % period)) == period
