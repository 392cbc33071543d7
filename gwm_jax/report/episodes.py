"""An agent's episodes beside the random policy's: on a map of its cost to go, and animated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from gwm_jax.blocks import in_blocks
from gwm_jax.control import scoring
from gwm_jax.control.batches import as_parts, stacked
from gwm_jax.control.policy import Policy
from gwm_jax.control.scoring import Result, Shown
from gwm_jax.data.dataset import Dataset
from gwm_jax.envs.task import Trial
from gwm_jax.evaluation.geometry import spread
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report import latent
from gwm_jax.report.picture import as_picture, gif

_MOST_FRAMES = 24  # of an animation
_MAPPED = 4000  # states on the map of costs
_OBJECTS = 5  # whose paths are drawn
_OWN = "#1f3a5f"
_RANDOM = "#d62728"
_GOAL = "#e6a700"
_NO_WAY = "#c8c8c8"


def cost_map(policy: Policy, model: WorldModel, data: Dataset, episodes: Sequence[Shown]) -> Figure:
    """A panel for each episode's goal, in two of the latent's coordinates."""
    frames = data.frames[spread(data.states(), _MAPPED)]
    periods, to_go = model.group.periods, jax.vmap(policy.steps_to_go, (None, 0))
    pair = sorted(range(len(periods)), key=lambda at: bool(periods[at]))[:2]  # positions first
    turn = np.array([periods[at] or np.inf for at in pair] + [np.inf])[:2]

    def place(z: np.ndarray) -> np.ndarray:
        return np.pad(z[:, pair], ((0, 0), (0, 2 - len(pair))))

    points = place(in_blocks(model.encode, frames))
    distinct = len(np.unique((100 * points / (np.ptp(points, axis=0) + 1e-9)).round(), axis=0))
    size = min(30_000 / distinct, 300)
    figure = Figure(figsize=(4 * len(episodes), 3.8), layout="constrained")
    for number, (trial, *results) in enumerate(episodes, start=1):
        carry = policy.init(jax.tree.map(as_parts, scoring.goal_of(trial, policy)))
        steps = in_blocks(lambda block, carry=carry: to_go(carry, block), frames)
        axes: Any = figure.add_subplot(1, len(episodes), number, title=_outcome(results[0]))
        axes.set(**{f"{xy}label": f"coordinate {at}" for xy, at in zip("xy", pair, strict=False)})
        axes.scatter(*points[np.isinf(steps)].T, color=_NO_WAY, s=size)
        order = np.argsort(-steps)[np.isinf(steps).sum() :]  # the cheapest on top
        dots = axes.scatter(*points[order].T, c=steps[order], s=size, cmap="summer")
        figure.colorbar(dots, ax=axes, shrink=0.7, label="steps to go")
        for result, colour, width in zip(results[::-1], (_RANDOM, _OWN), (0.7, 2), strict=True):
            path = place(_encoded(model, [*result.frames, trial.goal_obs]))
            wraps = np.flatnonzero((np.abs(np.diff(path[:-1], axis=0)) > turn / 2).any(axis=1))
            axes.plot(*np.insert(path[:-1], wraps + 1, np.nan, axis=0).T, color=colour, lw=width)
        axes.plot(*path[:1].T, "o", color=_OWN)
        axes.plot(*path[-1:].T, "*", color=_GOAL, mec="k", ms=16)
    return figure


def animation(episode: Shown, model: WorldModel | None) -> bytes:
    """A GIF with the agent in the upper row, and random actions for as long in the lower."""
    figure, steps = Figure(dpi=70), episode.own.steps
    rows = {f"agent: {_outcome(episode.own)}": episode.own, "random actions": episode.random}
    halves: Any = figure.subfigures(2)
    shows = []
    for row, (name, result) in zip(halves, rows.items(), strict=True):
        row.suptitle(name, fontweight="bold")
        kept = np.minimum(np.arange(steps + 1), result.steps)
        cut = result._replace(
            frames=[result.frames[t] for t in kept], states=[result.states[t] for t in kept]
        )
        shows += _row(row, episode.trial, cut, model)
    figure.set_size_inches(max(3.2, 2.6 * len(figure.axes) / 2), 6)

    def show(time: int) -> None:
        for each in shows:
            each(time)

    return gif(figure, show, np.unique(np.linspace(0, steps, _MOST_FRAMES).round().astype(int)))


def _outcome(result: Result) -> str:
    return f"{'arrives' if result.success else 'fails'} after {result.steps} steps"


def _row(
    row: Any, trial: Trial, result: Result, model: WorldModel | None
) -> list[Callable[[int], None]]:
    """Draws the world and each view of the latent, and returns what sets each to a time."""
    paths = [] if model is None else _latent_paths(model, [*result.frames, trial.goal_obs])
    is_image = np.ndim(trial.goal_obs) == 3
    columns, shows = 1 + is_image + len(paths), []
    row.subplots_adjust(top=0.8)
    world = row.add_subplot(1, columns, 1, title="the world")
    if is_image:
        picture = world.imshow(as_picture(result.frames[0]))
        shows.append(lambda time: picture.set_data(as_picture(result.frames[time])))
        goal = row.add_subplot(1, columns, 2, title="the goal", xticks=[], yticks=[])
        goal.imshow(as_picture(trial.goal_obs))
        world.set(xticks=[], yticks=[])
    else:
        cells = np.array([_first_two(state) for state in result.states])
        is_known = trial.goal is not None and np.shape(trial.goal) == np.shape(result.states[0])
        end = _first_two(trial.goal) if is_known else cells[0] * np.nan
        shows.append(_trace(world, np.vstack([cells, end])[:, None]))
    for number, (view, points) in enumerate(paths, start=2 + is_image):
        axes = row.add_subplot(1, columns, number, projection=view.projection, title=view.title)
        view.decorate(axes)
        shows.append(_trace(axes, points))
    return shows


def _first_two(state: Any) -> np.ndarray:
    numbers = [np.ravel(leaf) for leaf in jax.tree.leaves(as_parts(state))]
    return np.concatenate([*numbers, [0]], dtype=float)[:2]


def _encoded(model: WorldModel, frames: Sequence[Any]) -> Any:
    return in_blocks(model.encode, stacked(frames))


def _latent_paths(model: WorldModel, frames: Sequence[Any]) -> list[tuple[latent.View, np.ndarray]]:
    """For each view, where the latent or each of its objects lies, (T, K, 2 or 3)."""
    z = _encoded(model, frames)
    if isinstance(z, np.ndarray):
        periods, z = model.group.periods, z[:, None]
    else:
        lifted = np.asarray(model.group.lift(z))
        z = lifted[:, np.argsort(-np.ptp(lifted, axis=0).sum(axis=-1))[:_OBJECTS]]
        periods = (None,) * z.shape[-1]
    z = np.nan_to_num(z)
    views = latent.views(periods, (z - z.mean(axis=0)).reshape(-1, z.shape[-1]))
    return [(view, view.place(z)) for view in views]


def _trace(axes: Any, points: np.ndarray) -> Callable[[int], None]:
    """Draws paths (T + 1, K, ...) that end with their goals, and returns what moves their dots."""
    for path in points.swapaxes(0, 1):
        axes.plot(*path[:-1].T, color="#9aa5b1", lw=1)
    axes.plot(*points[-1].T, "*", color=_GOAL, ms=15)
    (dots,) = axes.plot(*points[0].T, "o", color=_OWN)
    move = dots.set_data_3d if points.shape[-1] == 3 else dots.set_data
    return lambda time: move(*points[time].T)
