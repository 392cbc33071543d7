"""`discover`: what kind of space some transitions move in, before any training."""

import math
from typing import Any

import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset, index, preprocessed_copy
from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.thumbnails import thumbnails
from gwm_jax.discovery import circles, features, path_integration, rings
from gwm_jax.discovery.circles import Graph
from gwm_jax.discovery.modes import Mode
from gwm_jax.discovery.winding import Edges
from gwm_jax.errors import InputError

_MAX_ROWS = 200_000
_WINDOW = 16  # steps over which a position in pixels changes by more than its noise
_FREE_IF_NOTHING = 3
_MOST_HARMONICS, _RING_HARMONICS = 12, 4
# The least share of a line's steps that must be a function of the state. A position measured along
# a heading half passes for a line, and pixels hide most of a real one.
_LINE, _LINE_INTEGRATED, _LINE_BESIDE_CIRCLES = 0.03, 0.15, 0.45
_BODY_LINE, _BODY_LINE_IN_PIXELS = 0.25, 0.03
_DISTINCT_WALLS = 0.5  # the singular value from which their directions differ
_BUSY = 0.8  # an idle action's change, over the least of the others'


def discover(data: Transitions, *, actions: str | None = None) -> dict[str, Any]:
    """Finds the circles and the free dimensions of a world. docs/latents.md explains the method.

    Args:
        data: the transitions. The true state is not read.
        actions: "discrete" or "continuous", if the inferred kind is wrong.

    Returns:
        `verdict` ("found", "no_circle" or "cannot_tell") and its `reason`; `latent`, a spec;
        `circles`, each with its `period`, the `actions` that turn it, their `turns` in radians and
        its `residual`; and `free_dimensions`. Only circles that are certain are listed.

    Example:
        >>> import gwm_jax as gwm
        >>> gwm.discover(gwm.World("torus").collect())["latent"]
        'S1xS1'
    """
    if actions not in (None, "auto", "discrete", "continuous"):
        raise InputError(f"actions is {actions!r}; choose discrete or continuous.")
    indexed = index(data, ActionFormat.infer(data, actions or "auto"))
    return in_dataset(indexed)


def in_dataset(data: Dataset) -> dict[str, Any]:
    """`discover`, of data that is already indexed."""
    observations, actions = data.observations, data.actions
    most = path_integration.MAX_TRANSITIONS if observations.has_pixels else _MAX_ROWS
    data = data.subset(np.arange(min(len(data), most)))
    table = preprocessed_copy(data, lambda block: thumbnails(block, observations))
    graph = circles.graph_of(table, np.arange(len(data)))
    modes = circles.find_circles(graph, None)
    is_smooth = len(graph.features) > len(graph.source) / 2
    maps = rings.new_rings(table.frames[:], graph, modes) if is_smooth else []
    traced = [(graph.features[:, : len(r) - 1] @ r[:-1] + r[-1]) @ [1, 1j] for r in maps]
    free, doubt = _rest(graph, modes, traced, observations.has_pixels)

    gain = 1 if actions.is_discrete else circles.action_gain(actions.amounts(data.action))
    found = [_describe(mode.turns * gain, mode.residual, actions) for mode in modes]
    found += [{"period": None, "actions": [], "turns": [], "residual": None} for _ in maps]
    if not found and not free:
        doubt = "No function of the observations turns or moves steadily with the actions."
    free = free or (0 if found else _FREE_IF_NOTHING)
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
    x = features.with_random_features(x, rng) if graph.by_integration else x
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
    orders = [min(round(mode.period / 2), _MOST_HARMONICS) for mode in modes] + [
        _RING_HARMONICS
    ] * len(traced)
    for phase, order in zip(phases, orders, strict=True):
        known += [
            edges.change(wave(k * phase)) for k in range(1, order + 1) for wave in (np.cos, np.sin)
        ]
    least = _LINE_BESIDE_CIRCLES if modes and not has_pixels else _LINE_INTEGRATED
    least = least if graph.by_integration else _LINE
    lines = edges.lines(summed(vectors), np.column_stack(known), least)
    free, doubt = len(lines.shares), ""
    is_spare = np.ones(vectors.shape[1], bool)
    if free and not graph.by_integration:
        steps, is_blocked = edges.strides(lines, graph.action)
        lengths = np.linalg.norm(steps, axis=1)
        is_spare = lengths == 0
        walls = steps[is_blocked] / lengths[is_blocked, None]
        if not len(walls) or np.linalg.matrix_rank(walls, _DISTINCT_WALLS) < free:
            names = _names(np.flatnonzero(~is_spare & ~is_blocked), graph.actions)
            doubt = (
                f"Actions {names} move along an axis that neither closes into a loop nor ends at "
                "a wall, so it could be a line or a circle of any period. Collect more of it."
            )
    # The other actions may move a position in the direction that a circle points.
    waves = [wave(phase[graph.source]) for phase in phases for wave in (np.cos, np.sin)]
    if waves and is_spare.any():
        along_heading = np.hstack([vectors[:, is_spare] * wave[:, None] for wave in waves])
        known += [*edges.change(lines.place).T]
        least = _BODY_LINE_IN_PIXELS if has_pixels else _BODY_LINE
        free += len(edges.lines(summed(along_heading), np.column_stack(known), least).shares)
    if not doubt and not graph.by_integration and free == len(lines.shares):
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
    is_busy = is_idle & (mean > _BUSY * mean[~is_idle].min())
    if not is_busy.any():
        return ""
    names = _names(np.flatnonzero(is_busy), graph.actions)
    return f"Actions {names} change the observations, but along no circle or line that was found."
