"""Discovery where loops do not decide: circles and lines as linear functions of the features."""

from typing import Any

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.discovery.findings import Findings, names, open_axis
from gwm_jax.layout import features, rings
from gwm_jax.layout.linear import circles
from gwm_jax.layout.linear.circles import Graph
from gwm_jax.layout.linear.winding import Edges
from gwm_jax.layout.modes import Mode

_WINDOW = 16  # steps over which a position in pixels changes by more than its noise
_MOST_HARMONICS, _RING_HARMONICS = 12, 4
# The least share of a line's steps that must be a function of the state. A position measured along
# a heading half passes for a line, and pixels hide most of a real one.
_LINE, _LINE_INTEGRATED, _LINE_BESIDE_CIRCLES = 0.03, 0.15, 0.45
_BODY_LINE, _BODY_LINE_IN_PIXELS = 0.25, 0.03
_BUSY = 0.8  # an idle action's change, over the least of the others'


def search(table: Dataset, has_pixels: bool) -> Findings:
    graph = circles.graph_of(table, np.arange(len(table)))
    modes = circles.find_circles(graph, None)
    is_smooth = len(graph.features) > len(graph.source) / 2
    maps = rings.new_rings(table.frames[:], graph, modes) if is_smooth else []
    traced = [(graph.features[:, : len(r) - 1] @ r[:-1] + r[-1]) @ [1, 1j] for r in maps]
    return Findings(
        [mode.turns for mode in modes] + [np.zeros(table.actions.width)] * len(maps),
        [mode.residual for mode in modes] + [0.0] * len(maps),
        *_rest(graph, modes, traced, has_pixels),
    )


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
    is_spare: Any = np.ones(vectors.shape[1], bool)
    if free and not graph.by_integration:
        steps, is_blocked = edges.strides(lines, graph.action)
        is_spare, doubt = ~steps.any(axis=1), open_axis(steps, is_blocked, graph.actions)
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
    busy = names(np.flatnonzero(is_busy), graph.actions)
    return f"Actions {busy} change the observations, but along no circle or line that was found."
