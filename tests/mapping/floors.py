"""A walker in a small flat, whose true poses the layout's tests compare with."""

import numpy as np

import gwm_jax as gwm

PLAN = """
#########
#...#...#
#.......#
#...#...#
##.####.#
#...#...#
#...#...#
#########
"""
IS_WALL = np.array([[cell == "#" for cell in row] for row in PLAN.split()])
AHEAD = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


def walk(steps=12_000, length=200, slip=0.0, has_lamp=False):
    """The arrays of a random log. A state is (heading, row, column, lamp), seen as a symbolic grid.

    The actions are left, right and forward, and with a lamp, one that switches it in row 1.
    """
    rng, rows = np.random.default_rng(0), []
    for step in range(steps):
        if step % length == 0:
            state = np.r_[rng.integers(4), rng.choice(np.argwhere(~IS_WALL)), 0]
        action, after = rng.integers(3 + has_lamp), state.copy()
        done = rng.integers(3) if rng.random() < slip else action
        if done < 2:
            after[0] = (state[0] + 2 * done - 1) % 4
        elif done == 3:
            after[3] ^= state[1] == 1
        elif not IS_WALL[tuple(state[1:3] + AHEAD[state[0]])]:
            after[1:3] += AHEAD[state[0]]
        rows.append((state, action, state := after, step // length))
    before, action, after, episode = map(np.array, zip(*rows, strict=True))
    return {
        "obs": seen(before),
        "action": action,
        "next_obs": seen(after),
        "episode": episode,
        "state": before,
        "next_state": after,
    }


def seen(states):
    grids = np.tile(np.stack([1 + IS_WALL, 0 * IS_WALL], axis=-1), (len(states), 1, 1, 1))
    for grid, (heading, row, column, lamp) in zip(grids, states, strict=True):
        grid[row, column], grid[0, 0, 1] = (10, heading), 5 * lamp
    return grids.astype(np.uint8)


def errors(angle, position, state):
    """The heading's, in degrees, and the share of the position's variance that is missed."""
    heading = gwm.metrics.angle_error(angle, state[:, 0] * np.pi / 2)
    return heading, 1 - gwm.metrics.r_squared(position, state[:, 1:3].astype(float))
