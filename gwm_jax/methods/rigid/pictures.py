"""The pictures of the rigid-body model: poses on the frames, a rollout, and a plan."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.evaluation import rollouts, scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Trained
from gwm_jax.methods.rigid.bodies import CLEAR, Poses
from gwm_jax.methods.rigid.pushing import PushSearch
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report.picture import Picture, as_picture, gif, grid

_FRAMES = 7  # that are shown with their poses
_STEPS = 18  # of the rollout
_EVERY = 3  # steps between its panels
_PLANNED = 30


def pictures(trained: Trained) -> Iterator[Picture]:
    model, data, unseen = trained.models[0], trained.data, trained.scored[0]
    scene, shown = _Scene(model), data.source[spread(unseen, _FRAMES)]
    z = scoring.encode_frames(model, data, shown)
    figure, panels = grid(1, len(shown))
    for axes, frame, pose in zip(panels[0], scene.true(data.frames[shown]), z.pose, strict=True):
        scene.show(axes, frame, pose)
    caption = (
        "Each body's centre and, unless it is round, a spoke for each of its equal headings. "
        "A cross marks a body that the action drives."
    )
    yield Picture(f"The poses of seed {trained.seeds[0]}", caption, figure)

    steps = data.longest_run([unseen], _STEPS, share=0.09)
    starts = spread(data.run_starts(unseen, steps), 64)
    ends = (
        scoring.encode_frames(model, data, at)
        for at in (data.source[starts], data.target[starts + steps - 1])
    )
    travel = rollouts.distances(model, *ends)
    rows = starts[np.argsort(travel)[len(starts) * 3 // 4]] + np.arange(steps)
    frames = np.append(data.source[rows[0]], data.target[rows])
    true = scoring.encode_frames(model, data, frames)
    path = [scoring.with_past(model, data, scoring.take(true, np.arange(1)), rows[:1])]
    for row in rows:
        path.append(scoring.roll_out(model, data, path[-1], np.array([row]), 1))
    times = np.arange(0, steps + 1, min(_EVERY, steps))
    predicted = np.concatenate([path[time].pose for time in times])
    figure, panels = grid(2, len(times))
    both = (
        (scene.true(data.frames[frames[times]]), true.pose[times]),
        (scene.drawn(predicted), predicted),
    )
    for row, label, (images, poses) in zip(panels, ("true", "predicted"), both, strict=True):
        row[0].set_ylabel(label)
        for axes, image, pose in zip(row, images, poses, strict=True):
            scene.show(axes, image, pose)
    for axes, time in zip(panels[0], times, strict=True):
        axes.set_title(f"step {time}")
    caption = "The model is shown step 0 and the one before it, and then only the actions."
    yield Picture("A rollout", caption, figure)

    if model.group.is_driven.any() and len(shown) > 1:
        in_view = z.seen.min(axis=1)
        start = scoring.take(z, in_view.argmax(keepdims=True))
        far = rollouts.distances(model, scoring.take(start, [0] * len(shown)), z)
        goal = scoring.take(z, np.argmax(far * (in_view > CLEAR), keepdims=True))
        caption = (
            "From one logged observation to another, as the model imagines it. No world was run."
        )
        yield Picture(
            "A plan",
            caption,
            _animation(scene, _planned(PushSearch.of(model, data), start, goal), goal),
        )


class _Scene:
    """Draws frames or, for a model of vectors, an empty table."""

    def __init__(self, model: WorldModel) -> None:
        self._model, self._has_frames = model, model.observations.is_image
        scenery = jax.device_get(model.call("scenery"))
        self._size, middle = scenery.contact, scenery.pose[:2]
        reach = scenery.halves + 2 * self._size * (not self._has_frames)
        (self._left, self._top), (self._right, self._bottom) = middle - reach, middle + reach

    def true(self, stored: np.ndarray) -> list[np.ndarray | None]:
        canonical = self._model.observations.canonical(stored)
        return [as_picture(frame) if self._has_frames else None for frame in canonical]

    def drawn(self, poses: np.ndarray) -> list[np.ndarray | None]:
        if not self._has_frames:
            return [None] * len(poses)
        return list(map(as_picture, np.clip(self._model.call("draw", poses), 0, 1)))

    def show(self, axes: Any, image: np.ndarray | None, poses: np.ndarray) -> None:
        if image is not None:
            axes.imshow(image, extent=(self._left, self._right, self._bottom, self._top))
        for number, (body, (x, y, angle)) in enumerate(
            zip(self._model.group.each, poses, strict=True)
        ):
            style = {"color": f"C{(number + 1) % 10}", "lw": 1.5, "ms": 4}
            for heading in angle + 2 * np.pi * np.arange(body.order) / (body.order or 1):
                tip = self._size * np.array([np.cos(heading), np.sin(heading)])
                axes.plot([x, x + tip[0]], [y, y + tip[1]], **style)
            axes.plot(x, y, "o" if body.drive == "none" else "x", **style)
        axes.set(xlim=(self._left, self._right), ylim=(self._bottom, self._top), aspect="equal")


def _planned(search: PushSearch, start: Poses, goal: Poses) -> np.ndarray:
    """The poses (T + 1, K, 3) if the world did just as the model predicts."""
    return np.concatenate([start.pose, _imagine(search, start, goal)])


@jax.jit
def _imagine(search: PushSearch, start: Poses, goal: Poses) -> jax.Array:
    def advance(state: tuple[Poses, Any], key: jax.Array) -> tuple[tuple[Poses, Any], jax.Array]:
        carry = search.choose(key, jax.tree.map(lambda leaf: leaf[0], state[0]), state[1])[0]
        return (carry.expected, carry), carry.expected.pose[0]

    keys = jax.random.split(jax.random.key(0), _PLANNED)
    return jax.lax.scan(advance, (start, search.aim(Target(goal, None))), keys)[1]


def _animation(scene: _Scene, poses: np.ndarray, goal: Poses) -> bytes:
    figure, panels = grid(1, 2, side=3.0)
    now, wanted = panels[0]
    *images, last = scene.drawn(np.concatenate([poses, goal.pose]))  # type: ignore[list-item]
    scene.show(wanted, last, goal.pose[0])  # type: ignore[arg-type]
    wanted.set_title("the goal")

    def show(time: int) -> None:
        now.clear()
        scene.show(now, images[time], poses[time])
        for number, path in enumerate(poses[: time + 1].swapaxes(0, 1)):
            now.plot(*path[:, :2].T, color=f"C{(number + 1) % 10}", lw=0.7)
        now.set(title=f"step {time}", xticks=[], yticks=[])

    return gif(figure, show, range(len(poses)))
