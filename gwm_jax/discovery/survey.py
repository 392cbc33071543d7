"""`discover`: what kind of space some transitions move in, before any training."""

import math
from typing import Any

import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.indexed import Indexed, index
from gwm_jax.data.table import tabulate
from gwm_jax.data.thumbnails import thumbnails
from gwm_jax.discovery import circles, features, reckoning, start
from gwm_jax.discovery.circles import Graph
from gwm_jax.discovery.modes import Mode
from gwm_jax.discovery.winding import Edges
from gwm_jax.errors import InputError

_MAX_ROWS = 200_000
_WINDOW = 16  # steps over which a position in pixels changes by more than its noise


def discover(data: Transitions, *, actions: str | None = None) -> dict[str, Any]:
    """Finds the circles and the free dimensions of a world. docs/latents.md explains the method.

    Args:
        data: the transitions. The true state is not read.
        actions: "discrete" or "continuous", if the inferred kind is wrong.

    Returns:
        `verdict` ("found", "no_circle" or "cannot_tell") and its `reason`; `latent`, a spec;
        `circles`, each with its `period`, the `actions` that turn it, their `turns` in radians and
        its `residual`; and `free_dimensions`. Only circles that are certain are listed.
    """
    if actions not in (None, "auto", "discrete", "continuous"):
        raise InputError(f"actions is {actions!r}; choose discrete or continuous.")
    indexed = index(data, ActionFormat.infer(data, actions or "auto"))
    return survey(indexed, np.arange(len(indexed)))


def survey(data: Indexed, rows: np.ndarray) -> dict[str, Any]:
    """`discover`, from these rows alone."""
    observations, actions = data.observations, data.actions
    data = data.subset(rows[: reckoning.MAX_TRANSITIONS if observations.has_pixels else _MAX_ROWS])
    table = tabulate(data, lambda block: thumbnails(block, observations))
    graph = circles.graph_of(table, np.arange(len(data)), actions)
    modes = circles.find_circles(graph, None)
    is_smooth = len(graph.features) > len(graph.source) / 2
    rings = start.new_rings(table.frames, graph, modes) if is_smooth else []
    traced = [(graph.features[:, : len(r) - 1] @ r[:-1] + r[-1]) @ [1, 1j] for r in rings]
    free, doubt = _rest(graph, modes, traced, observations.has_pixels)

    gain = 1 if actions.is_discrete else circles.action_gain(actions.amounts(data.action))
    found = [_describe(mode.turns * gain, mode.residual, actions) for mode in modes]
    found += [{"period": None, "actions": [], "turns": [], "residual": None} for _ in rings]
    if not found and not free:
        doubt = "No function of the observations turns or moves steadily with the actions."
    free = free or (0 if found else 3)
    certain = (
        "Loops of transitions go round each circle." if found else "No loop goes round any axis."
    )
    return {
        "verdict": "cannot_tell" if doubt else "found" if found else "no_circle",
        "latent": spec(len(found), free),
        "circles": found,
        "free_dimensions": free,
        "reason": doubt or certain,
    }


def spec(circle_count: int, free: int) -> str:
    return "x".join(["S1"] * circle_count + [f"R{free}"] * (free > 0))


def _describe(turns: np.ndarray, residual: float, actions: ActionFormat) -> dict[str, Any]:
    moved = np.flatnonzero(turns)
    return {
        "period": round(math.tau / float(np.abs(turns[moved]).min()), 4),
        "actions": _names(moved, actions),
        "turns": turns[moved].round(6).tolist(),
        "residual": float(f"{residual:.3g}"),
    }


def _names(numbers: np.ndarray, actions: ActionFormat) -> list[float]:
    labels = (float(actions.labels[number]) for number in numbers)
    return [label if label % 1 else int(label) for label in labels]


def _rest(
    graph: Graph, modes: list[Mode], traced: list[np.ndarray], has_pixels: bool
) -> tuple[int, str]:
    """The free dimensions, and why the answer cannot be trusted, if it cannot."""
    rng, x, vectors = np.random.default_rng(0), graph.features, graph.vectors
    x = features.with_random_features(x, rng) if graph.by_reckoning else x
    white = features.whitened(x, np.concatenate([graph.source, graph.target]), rng)
    window = _WINDOW if has_pixels and graph.has_runs else 1
    first = np.arange(0, len(vectors) - window + 1, max(1, window // 4))
    breaks = np.append(0, np.cumsum(graph.source[1:] != graph.target[:-1]))
    first = first[breaks[first] == breaks[first + window - 1]]
    edges = Edges(white, graph.source[first], graph.target[first + window - 1])

    def summed(steps: np.ndarray) -> np.ndarray:
        return sum(steps[first + k] for k in range(window))  # type: ignore[return-value]

    phases = [np.angle(values) for values in [mode.values for mode in modes] + traced]
    known = [summed(vectors @ mode.turns) for mode in modes] + [np.zeros(len(first))]
    orders = [min(round(mode.period / 2), 12) for mode in modes] + [4] * len(traced)
    for phase, order in zip(phases, orders, strict=True):
        known += [
            edges.change(wave(k * phase)) for k in range(1, order + 1) for wave in (np.cos, np.sin)
        ]
    # A position measured along a heading half passes for a line. Pixels hide most of a real one.
    least = 0.03 if not graph.by_reckoning else 0.45 if modes and not has_pixels else 0.15
    lines = edges.lines(summed(vectors), np.column_stack(known), least)
    free, doubt = len(lines.shares), ""
    is_spare = np.ones(vectors.shape[1], bool)
    if free and not graph.by_reckoning:
        steps, is_blocked = edges.strides(lines, graph.action)
        lengths = np.linalg.norm(steps, axis=1)
        is_spare = lengths == 0
        walls = steps[is_blocked] / lengths[is_blocked, None]
        if not len(walls) or np.linalg.matrix_rank(walls, 0.5) < free:
            names = _names(np.flatnonzero(~is_spare & ~is_blocked), graph.actions)
            doubt = (
                f"Actions {names} move along an axis that neither closes into a loop nor ends at "
                "a wall, so it could be a line or a circle of any period. Collect more of it."
            )
    # The other actions may move a position in the direction that a circle points.
    waves = [wave(phase[graph.source]) for phase in phases for wave in (np.cos, np.sin)]
    if waves and is_spare.any():
        steered = np.hstack([vectors[:, is_spare] * wave[:, None] for wave in waves])
        known += [*edges.change(lines.place).T]
        least = 0.03 if has_pixels else 0.25
        free += len(edges.lines(summed(steered), np.column_stack(known), least).shares)
    if not doubt and not graph.by_reckoning and free == len(lines.shares):
        doubt = _unexplained(
            graph, is_spare & ~np.any([m.turns != 0 for m in modes], axis=0), traced
        )
    return free, doubt


def _unexplained(graph: Graph, is_idle: np.ndarray, traced: list[np.ndarray]) -> str:
    """Doubts the answer if an action that it leaves idle changes the observations as others do."""
    if traced or not is_idle.any() or is_idle.all():
        return ""
    lengths = np.sum((graph.features[graph.target] - graph.features[graph.source]) ** 2.0, axis=1)
    mean = lengths @ graph.vectors / np.maximum(graph.vectors.sum(axis=0), 1)
    is_busy = is_idle & (mean > 0.8 * mean[~is_idle].min())
    if not is_busy.any():
        return ""
    names = _names(np.flatnonzero(is_busy), graph.actions)
    return f"Actions {names} change the observations, but along no circle or line that was found."
