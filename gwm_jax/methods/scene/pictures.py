"""What a scene model makes of layouts that it never saw."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.data import backgrounds
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Trained
from gwm_jax.methods.scene.planner import ScenePlanner, ScenePolicy
from gwm_jax.methods.scene.search import Aim, Grid, Leg
from gwm_jax.methods.scene.space import Scene
from gwm_jax.models.world_model import WorldModel, either
from gwm_jax.report.picture import Picture, as_picture
from gwm_jax.report.picture import grid as panel_grid

_LAYOUTS = 4
_STEPS = 128
_GOALS = 32
_COLOUR = "#00b4ff"


def pictures(trained: Trained) -> Iterator[Picture]:
    model, data, rows = trained.models[0], trained.data, trained.scored[0]
    firsts = np.unique(backgrounds.layouts(data)[rows], return_index=True)[1][:_LAYOUTS]
    figure, panels = panel_grid(3, len(firsts), 2.2)
    policy = ScenePlanner().policy(model, data)
    for row, column in zip(rows[firsts], panels.T, strict=True):
        _draw(column, policy, data, np.r_[data.source[row], data.source[spread(rows, _GOALS)]])
    for axes, label in zip(panels[:, 0], ("pose", "blocked or ended", "a plan"), strict=True):
        axes.set_ylabel(label)
    yield Picture(
        "Held-out layouts" if len(trained.splits[0].test) else "Layouts",
        f"Seed {trained.seeds[0]}, from one frame of each. The middle row is yellow where it "
        "expects a move to be blocked, and pink where to end the episode. The plan is imagined, "
        "and goes to a far place where the body was in another frame.",
        figure,
    )


def _draw(column: Any, policy: ScenePolicy, data: Dataset, frames: np.ndarray) -> None:
    """The first of the `frames`. The others offer goals."""
    every: Scene = scoring.encode_frames(policy.model, data, frames)
    z = scoring.take(every, 0)
    (height, width), obs = z.cells.shape[:2], data.observations.as_images(data.frames[frames[:1]])
    is_floor = _is_floor(z, every.pose)
    goal = every.pose[(is_floor * np.hypot(*(every.pose - z.pose)[:, :2].T)).argmax()]
    for axes in column:
        axes.imshow(as_picture(obs[0]), extent=(-0.5, width - 0.5, height - 0.5, -0.5))
        axes.autoscale(False)
    column[0].plot(*z.pose[:2], "o", mfc="none", mec=_COLOUR, ms=12, mew=2)
    if len(z.pose) > 2:
        way = np.array([np.cos(z.pose[2]), np.sin(z.pose[2])]) * width / 8
        column[0].arrow(*z.pose[:2], *way, color=_COLOUR, width=width / 150)
    poses, aimed, events, path = jax.device_get(_surveyed(policy.model, policy.actions, z, goal))
    for happens, colour in zip(events, ("#ffc400", "#ff2bd6"), strict=True):
        is_drawn = happens & _is_floor(z, poses)
        middles = np.unique(((poses + aimed) / 2)[is_drawn][:, :2].round(1), axis=0)
        column[1].plot(*middles.T, "s", color=colour, ms=min(4, 60 / width), mew=0)
    column[2].plot(*path[:, :2].T, color=_COLOUR, lw=2)
    column[2].plot(*goal[:2], "*", color=_COLOUR, ms=12)


def _is_floor(z: Scene, poses: Any) -> np.ndarray:
    """Whether the cell at each of the poses is like the one that the body stands on."""
    places = np.vstack([z.pose, poses])[:, :2].round().astype(int)
    x, y = places.clip(0, np.array(z.cells.shape[1::-1]) - 1).T
    return np.abs(z.cells[y[1:], x[1:]] - z.cells[y[0], x[0]]).max(axis=1) < 0.5


@jax.jit
def _surveyed(model: WorldModel, actions: jax.Array, z: Scene, goal: jax.Array) -> Any:
    """Poses (N, D), where free moves (A, N, D) lead, which are blocked or end it; and a path."""
    grid = Grid(model, actions, z.cells.shape[:2])
    effect = model.call("effects", grid.poses, z.cells, actions)
    free, short = (jnp.linalg.norm(x, axis=-1) for x in (effect.free, effect.step - effect.free))
    ends = (effect.ending > 0) & ("termination" in model.network.heads)
    aimed = grid.space.poses.move(grid.poses, effect.free)
    return grid.poses, aimed, (short > free.max() / 2, ends), _path(grid, z, goal)


def _path(grid: Grid, z: Scene, goal: jax.Array) -> jax.Array:
    aim = Aim(Target(goal[None], None), jnp.array(False))

    def advance(state: tuple[Scene, Leg], _: None) -> tuple[tuple[Scene, Leg], jax.Array]:
        z, leg = state
        action = grid.actions[grid.choices(z, aim, leg).argmax()]
        later = scoring.take(grid.model.call("predict", scoring.take(z, None), action[None]), 0)
        later = either(grid.space.poses.distance(z.pose, goal) < 0.5, z, later)
        is_new = jnp.any(later.cells != z.cells)
        return (later, jax.lax.cond(is_new, lambda: grid.plan(later, aim), lambda: leg)), z.pose

    return jax.lax.scan(advance, (z, grid.plan(z, aim)), length=_STEPS)[1]
