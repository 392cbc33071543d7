"""The map, beside dead reckoning."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gwm_jax.evaluation.geometry import spread
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.pose_kind import has_poses
from gwm_jax.mapping.scans.survey import ScanSurvey
from gwm_jax.report.picture import Picture

_MOVES = 20_000  # that are drawn
_PAIRS = 300
_PAIRS_ON_LATTICE = 3000
_HITS = 200_000  # of beams, that are drawn
_STRAY = 0.2  # the percentage of them that may lie outside the picture, on each side


def with_map(mapped: Mapped | None, others: Iterable[Picture]) -> list[Picture]:
    """Those pictures, and that of any map. A map of scans says most, so it goes first."""
    if mapped is None or not has_poses(mapped):
        return list(others)
    graph, found = mapped.placed(mapped.best)
    if graph.survey:
        return [_scans(graph, graph.survey), *others]
    return [*others, _loops(graph, found)]


def _scans(graph: PoseGraph, survey: ScanSurvey) -> Picture:
    algebra, found = Algebra(survey.candidate.group), survey.candidate
    forest = Forest.of(graph, ~graph.is_pair)
    first = found.poses[forest.integrate(graph.action)[1]]
    reckoned = forest.reckon(algebra, algebra.exp(graph.action @ found.gains))
    reckoning = dataclasses.replace(found, poses=algebra.compose(first, reckoned))
    figure = Figure(figsize=(12, 6), layout="constrained")
    sides = {"Dead reckoning": dataclasses.replace(survey, candidate=reckoning), "The map": survey}
    for axes, (title, side) in zip(figure.subplots(1, 2), sides.items(), strict=True):
        hits = side.points(spread(np.arange(graph.size), _HITS // survey.ranges.shape[1])).ravel()
        xy = np.column_stack([hits.real, hits.imag])[np.isfinite(hits)]
        axes.plot(*xy.T, ".", color="black", ms=0.8, mew=0, alpha=0.5, rasterized=True)
        _draw(
            axes, graph, side.candidate.poses, np.flatnonzero(graph.is_move)[:2000], "tab:blue", 0.5
        )
        low, high = np.percentile(xy, [_STRAY, 100 - _STRAY], axis=0)
        x, y = np.column_stack([low - (high - low) / 30, high + (high - low) / 30])
        axes.set(title=title, xlim=x, ylim=y, aspect=1, xlabel="x (m)", ylabel="y (m)")
    caption = (
        "Black is where the beams ended, and blue the path. On the left the actions are only added "
        "up, with the gains that the map found. Lengths are in the units of the ranges, which are "
        "taken to be metres."
    )
    return Picture("The scans on the map", caption, figure)


def _loops(graph: PoseGraph, found: Candidate) -> Picture:
    """The graph in the first two coordinates of a pose."""
    forest, algebra = Forest.of(graph), Algebra(found.group)
    # Where states recur, any edge outside a spanning tree closes a loop.
    is_closing = graph.is_pair | graph.is_lattice
    is_closing[forest.edge[forest.sign != 0]] &= not graph.is_lattice
    moves = np.flatnonzero(~is_closing)[:_MOVES]
    is_drawn = np.isin(graph.source, graph.source[moves]) | graph.is_lattice
    most = _PAIRS_ON_LATTICE if graph.is_lattice else _PAIRS
    pairs = spread(np.flatnonzero(is_closing & is_drawn), most)
    reckoned = forest.reckon(algebra, algebra.exp(graph.action @ found.gains))
    # A speed's turns are not among the actions, so there is no sum of them to draw.
    coasting = found.circles[~found.gains[:, found.circles].any(axis=0)]
    reckoned[:, coasting] = found.poses[:, coasting]
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    sides = {"Before closing": reckoned, "After closing": found.poses}
    for axes, (title, poses) in zip(figure.subplots(1, 2), sides.items(), strict=True):
        (xlabel, x), (ylabel, y) = _coordinates(found, poses)[:2]
        for edges, colour, width in ((moves, "tab:blue", 0.3), (pairs, "tab:red", 0.6)):
            _draw(axes, graph, np.column_stack([x, y]), edges, colour, width + graph.is_lattice)
        axes.autoscale()
        axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xticks=[], yticks=[])
        axes.set(aspect="auto" if len(found.positions) == 1 else 1)
    caption = (
        "Blue lines are moves. Red ones close a loop: they join frames that look alike, or return "
        "to a known state. On the left the actions are only added up."
    )
    return Picture("Loop closure", caption, figure)


def _draw(
    axes: Axes, graph: PoseGraph, points: np.ndarray, edges: np.ndarray, colour: str, width: float
) -> None:
    ends = np.stack([points[graph.source[edges], :2], points[graph.target[edges], :2]], axis=1)
    axes.add_collection(LineCollection(list(ends), colors=colour, linewidths=width))


def _coordinates(found: Candidate, poses: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each one's name and values (S,): positions first, then circles."""
    named = [(f"position {n}", x) for n, x in enumerate(poses.T[found.positions])]
    angles = poses.T[found.circles]
    if not named and len(angles) == 1:
        return [("cos", np.cos(angles[0])), ("sin", np.sin(angles[0]))]
    named += [(f"circle {n}", angle) for n, angle in enumerate(angles)]
    return [*named, ("state", np.arange(len(poses)))]
