"""The pose graph, before and after its loops are closed."""

from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gwm_jax.evaluation.geometry import spread
from gwm_jax.layout.closure import Closure
from gwm_jax.layout.pose_graph import Forest
from gwm_jax.report.picture import Picture

_MOVES, _PAIRS, _PAIRS_ON_LATTICE = 20_000, 300, 3000


class _Axis(NamedTuple):
    name: str
    before: np.ndarray  # (S,)
    after: np.ndarray


def pictures(closure: Closure) -> list[Picture]:
    """The graph in the first two coordinates of a pose."""
    graph, forest = closure.graph, Forest.of(closure.graph)
    # Where states recur, any edge outside a spanning tree closes a loop.
    is_closing = graph.is_pair | graph.is_lattice
    is_closing[forest.edge[forest.sign != 0]] &= not graph.is_lattice
    moves = np.flatnonzero(~is_closing)[:_MOVES]
    is_drawn = np.isin(graph.source, graph.source[moves]) | graph.is_lattice
    most = _PAIRS_ON_LATTICE if graph.is_lattice else _PAIRS
    pairs = spread(np.flatnonzero(is_closing & is_drawn), most)
    x, y = _axes(closure, forest)[:2]
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, side in zip(figure.subplots(1, 2), ("before", "after"), strict=True):
        points = np.column_stack([getattr(x, side), getattr(y, side)])
        for edges, colour, width in ((moves, "tab:blue", 0.3), (pairs, "tab:red", 0.6)):
            ends = np.stack([points[graph.source[edges]], points[graph.target[edges]]], axis=1)
            axes.add_collection(
                LineCollection(list(ends), colors=colour, linewidths=width + graph.is_lattice)
            )
        axes.autoscale()
        axes.set(title=f"{side.title()} closing", xlabel=x.name, ylabel=y.name)
        axes.set(xticks=[], yticks=[], aspect="auto" if closure.position.shape[1] == 1 else 1)
    caption = (
        "Blue lines are moves. Red ones close a loop: they join frames that look alike, or return "
        "to a known state. On the left the actions are only added up."
    )
    return [Picture("Loop closure", caption, figure)]


def _axes(closure: Closure, forest: Forest) -> list[_Axis]:
    """Positions first, then circles."""
    graph, positions = closure.graph, zip(closure.reckoned.T, closure.position.T, strict=True)
    axes = [_Axis(f"position {n}", *pair) for n, pair in enumerate(positions)]
    for n, circle in enumerate(closure.circles):
        # A speed's turns are not among the actions, so there is no sum of them to draw.
        summed = forest.integrate(graph.action @ circle.turns[:, None])[0][:, 0]
        before = summed if circle.turns.any() else circle.values
        if axes or len(closure.circles) > 1:
            axes.append(_Axis(f"circle {n}", before, np.angle(np.exp(1j * circle.values))))
        else:
            axes += [_Axis(f.__name__, f(before), f(circle.values)) for f in (np.cos, np.sin)]
    return [*axes, _Axis("state", np.arange(graph.size), np.arange(graph.size))]
