"""What a log settles before any update: units, the linear fit, and how far to look ahead."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from gwm_jax.blocks import in_single_precision, jit_for_one_use
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread
from gwm_jax.mapping.state import spellings
from gwm_jax.mapping.state.columns import ORIENTATIONS, Columns
from gwm_jax.mapping.state.moves import IS_RATE, Moves
from gwm_jax.methods.body.network import STILL, Blanks, Dynamics
from gwm_jax.methods.body.space import Units
from gwm_jax.training.phase import Variables

_MOST_ROWS = 50_000
_RIDGE = 0.3  # rows for each input, which is of about unit size
_RANGE = 20.0  # the most units that a column spans, as one that is seldom not 0 would span more
_LEAST_LEFTOVER = 0.03  # of a step. Rollouts may ask for changes that single steps do not.
_SHORTEST_HORIZON = 16  # steps
_LONGEST_HORIZON = 50
_FORGOTTEN = 0.5  # the change in the rates, over that between unrelated times, at the horizon


def moves_of(table: Dataset, rows: np.ndarray) -> Moves:
    """`table` is preprocessed."""
    action, duration = table.action[rows], np.ones((len(rows), 1))
    if table.actions.is_discrete:
        action = np.eye(table.actions.width)[action]
    elif table.actions.dt is not None:
        action, duration = action[:, :-1], action[:, -1:]
    before, after = (table.frames[end[rows]].astype(float) for end in (table.source, table.target))
    return Moves(before, after, action.astype(float), duration.astype(float))


class Sample(NamedTuple):
    """N steps, for a linear fit."""

    constants: Variables  # the units of the columns and the actions
    inputs: np.ndarray  # (N, F)
    step: np.ndarray  # (N, S) in a median step's time
    duration: np.ndarray  # (N, 1)

    def fitted(self, orders: int) -> Variables:
        """All the constants of a `Dynamics`."""
        x = np.column_stack([self.inputs, np.ones(len(self.inputs))])
        weights, left = least_squares(np.hstack([x, (self.duration - 1) * x][:orders]), self.step)
        leftover = np.maximum(left, _LEAST_LEFTOVER * self.step.std(axis=0)).astype(np.float32)
        weights = np.hstack(np.split(weights, orders)).astype(np.float32)
        return self.constants | {"leftover": leftover, "fit": {"weights": weights}}


def least_squares(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights (F, S), and the deviation (S,) that they would leave on new rows."""
    count, width = x.shape
    weights = np.linalg.solve(x.T @ x + _RIDGE * width * np.eye(width), x.T @ y)
    return weights, (y - x @ weights).std(axis=0) * count / max(count - width, 1)


def samples(
    dynamics: Dynamics, table: Dataset, rows: np.ndarray, hidden: Sequence[Collection[str]] = ((),)
) -> list[Sample]:
    """One for each set of views, which are 0 among its inputs."""
    rows, columns = spread(rows, _MOST_ROWS), dynamics.space.columns
    moves = moves_of(table, rows)
    constants: dict[str, Any] = _units(columns, moves)._asdict()
    constants["is_moving"] = moves.is_moving
    poses = columns.each("position", "angle", "line", *ORIENTATIONS)
    matches = np.abs(moves.matches(poses, range(columns.width)))
    constants["is_rate"] = (matches > IS_RATE).any(axis=(0, 1))
    constants["leftover"] = np.ones(dynamics.space.step_size)
    if not table.actions.is_discrete:
        size = moves.action.std(axis=0)
        gain = 1 / np.where(size > 0, size, np.inf)
        constants["rescale_action"] = {"centre": moves.action.mean(axis=0), "gain": gain}

    constants = jax.tree.map(lambda leaf: leaf.astype(np.float32), constants)
    variables = {"constants": constants, "params": {"lag_times": np.zeros(dynamics.space.lag)}}

    @jit_for_one_use
    @in_single_precision
    def measure(variables: Variables, is_shown: Any, before: Any, action: Any, after: Any) -> Any:
        own = dynamics.bind(variables)
        x = own.inputs(own.read(before), action, Blanks(is_shown, {}))
        return x, own.space.step(own.read(before), own.read(after))

    ends, each = (
        (table.frames[table.source[rows]], table.action[rows], table.frames[table.target[rows]]),
        [],
    )
    for names in hidden:
        is_shown = {name: name not in names for name in (*dynamics.space.view_names, STILL)}
        x, step = (np.asarray(array, float) for array in measure(variables, is_shown, *ends))
        each.append(Sample(constants, x, step / moves.duration, moves.duration))
    return each


def constants(dynamics: Dynamics, table: Dataset, rows: np.ndarray) -> Variables:
    return samples(dynamics, table, rows)[0].fitted(dynamics.orders)


def horizon(columns: Columns, table: Dataset, rows: np.ndarray) -> int:
    """The steps in which the columns that are no pose all mostly forget what they were."""
    longest = table.longest_run([rows], _LONGEST_HORIZON)
    starts = spread(table.run_starts(rows, longest), 2000)
    quick = [*columns.free, *(n for part in columns.each("vector") for n in part.columns)]
    x = table.frames[table.target[starts + np.c_[:longest]]][..., quick].astype(float)
    x = x[..., (x != x[0]).any(axis=(0, 1))]
    if not x.size:
        return min(longest, _SHORTEST_HORIZON)
    changed = np.min(np.mean((x - x[0]) ** 2, axis=1) / (2 * x.var(axis=(0, 1))), axis=1)
    steps = np.argmax(np.append(changed, 1) >= _FORGOTTEN)
    return min(longest, max(int(steps), _SHORTEST_HORIZON))


def _units(columns: Columns, moves: Moves) -> Units:
    x = moves.before
    scale, (period, least) = (
        np.maximum(x.std(axis=0), np.ptp(x, axis=0) / _RANGE),
        np.zeros((2, columns.width)),
    )
    for part in columns.each("position"):
        scale[list(part.columns)] = np.sqrt(part.of(x).var(axis=0).mean())
    for part in columns.each("vector"):
        scale[list(part.columns)] = np.sqrt(np.mean(part.of(x) ** 2))
    for part in columns.each("heading", "angle", "euler"):
        whole = math.tau / abs(part.unit)
        for column in part.columns if len(part.columns) != 2 else ():
            if spellings.wrapping(x[:, column], moves.after[:, column]):
                period[column], least[column] = whole, -whole / 2 * (x[:, column].min() < 0)
    return Units(x.mean(axis=0), np.where(scale > 0, scale, 1), period, least)
