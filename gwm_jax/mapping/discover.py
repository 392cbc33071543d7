"""`discover` and `build_map`: what space some transitions move in, before any training."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.spatial

from gwm_jax.data import Transitions, increments, tiles
from gwm_jax.data.dataset import Dataset, index, preprocessed_copy
from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.thumbnails import thumbnails
from gwm_jax.errors import InputError
from gwm_jax.groups import LatentGroup, parse
from gwm_jax.mapping import choice, findings, keyframes, matchers, pose_graph
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate, is_planar
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.matchers import Matcher
from gwm_jax.mapping.pose_kind import PoseKind

MOST_ROWS = 1_000_000  # transitions that are read
MOST_PICTURES = 200_000  # the same, if they have pictures
_STRETCH = 1000  # steps that are read together, of a longer log


@dataclasses.dataclass(frozen=True, eq=False)
class Map:
    """What `build_map` returns.

    Attributes:
        group: the latent group.
        poses: (N, size) at each transition's `obs`, in the data's order. Lengths are in the
            scanner's units, or else in those of the action that moves most.
        score: the share of the observations' variance that poses and actions foresee.
        candidates: each that was tried, the chosen one first: its `latent`, `proposer`, `score`,
            and any `doubt`. The proposer "plain" stands for principal components, with no group.
        verdict: "found", "no_circle" or "cannot_tell", as for `discover`.
        reason: why.
    """

    group: LatentGroup
    poses: np.ndarray = dataclasses.field(repr=False)
    score: float
    candidates: list[dict[str, Any]] = dataclasses.field(repr=False)
    verdict: str
    reason: str


def discover(data: Transitions, *, actions: str | None = None) -> dict[str, Any]:
    """Finds a world's circles, its free dimensions, and any body that moves or spins.

    docs/maps.md explains the method.

    Args:
        data: the transitions. The true state is not read.
        actions: "discrete" or "continuous", if the inferred kind is wrong.

    Returns:
        `verdict` ("found", "no_circle" or "cannot_tell") and its `reason`; `latent`, a spec;
        `circles`, each with its `period`, the `actions` that turn it, their `turns` in radians and
        its `residual`; `free_dimensions`; and `maps`, which are `Map.candidates`. Only circles that
        are certain are listed.

    Example:
        >>> import gwm_jax as gwm
        >>> gwm.discover(gwm.World("torus").collect())["latent"]
        'S1xS1'
    """
    return findings.of(of_dataset(_indexed(data, actions)))


def build_map(
    data: Transitions,
    latent: str | LatentGroup | None = None,
    *,
    actions: str | None = None,
    matchers: Sequence[Matcher] = matchers.DEFAULT,
) -> Map:
    """A pose for each observation of a log. No network is trained.

    Args:
        data: up to 1,000,000 transitions, or 200,000 with pictures. The true state is not read.
        latent: a spec such as "SE2", or a group. By default the best is chosen.
        actions: "discrete" or "continuous", if the inferred kind is wrong.
        matchers: what proposes loop closures. The first that suits the log is used.

    Raises:
        InputError: if the log is too long, never moves, or has no map in the `latent`.

    Example:
        >>> import gwm_jax as gwm
        >>> found = gwm.build_map(gwm.World("torus").collect())
        >>> str(found.group), found.poses.shape, round(found.score, 2)
        ('S1xS1', (50, 2), 1.0)
    """
    indexed, group = _indexed(data, actions), _group(latent)
    if len(indexed) > (most := _most_rows(indexed)):
        raise InputError(f"The log has {len(indexed):,} transitions, over the limit of {most:,}.")
    if (mapped := of_dataset(indexed, group, matchers)) is None:
        raise InputError("The observation hardly ever changes, so there is nothing to map.")
    found = _chosen(mapped, group)
    poses = _poses(mapped, _in_own_units(mapped, found))
    if group is not None and group != found.group:
        poses = PoseKind.of(found).in_latent(group, poses[:, [*found.circles, *found.free]])
        poses = Algebra(group).exp(Algebra(group).log(poses))  # a finite group rounds them
    told = findings.of(
        mapped._replace(candidates=[found, *(c for c in mapped.candidates if c is not found)])
    )
    return Map(
        group or found.group, poses, found.score, told["maps"], told["verdict"], told["reason"]
    )


def of_dataset(
    data: Dataset, group: LatentGroup | None = None, given: Sequence[Matcher] = matchers.DEFAULT
) -> Mapped | None:
    """From small pictures, and of a log past the limit from evenly spread stretches."""
    every = -(-len(data) // _most_rows(data))
    data = data.subset(np.flatnonzero(np.arange(len(data)) // _STRETCH % every == 0))
    grid = (side := tiles.side_of(data)) and tiles.Tiles.of(data.observations, side)
    table = preprocessed_copy(data, grid or (lambda block: thumbnails(block, data.observations)))
    return choice.of_rows(table, np.arange(len(table)), group, given, data)


def action_format(data: Transitions, kind: str) -> ActionFormat:
    """`ActionFormat.infer`, but the maps' scores settle any doubt between rates and increments."""
    as_rates = ActionFormat.infer(data, kind)
    if as_rates.dt is None or not increments.is_undecided(data):
        return as_rates
    as_increments = dataclasses.replace(as_rates, dt=None, time_unit=None, are_increments=True)
    rows = np.arange(min(len(data), _STRETCH))
    first, second = (
        of_dataset(index(data, each).subset(rows)) for each in (as_rates, as_increments)
    )
    is_better = first and second and choice.clearly_beats(second.best.score, first.best.score)
    return as_increments if is_better else as_rates


def _indexed(data: Transitions, actions: str | None) -> Dataset:
    if not isinstance(data, Transitions):
        raise InputError(f"data is a {type(data).__name__}; pass gwm.load_data(path).")
    if actions not in (None, "auto", "discrete", "continuous"):
        raise InputError(f"actions is {actions!r}; choose discrete or continuous.")
    return index(data, action_format(data, actions or "auto"))


def _most_rows(data: Dataset) -> int:
    return MOST_PICTURES if data.observations.has_pixels else MOST_ROWS


def _group(latent: str | LatentGroup | None) -> LatentGroup | None:
    if not isinstance(latent, str | LatentGroup | None):
        raise InputError(f"latent is {latent!r}; give a spec such as 'SE2', or a group.")
    try:
        return (None if latent == "auto" else parse(latent)) if isinstance(latent, str) else latent
    except ValueError as error:
        raise InputError(str(error)) from error


def _chosen(mapped: Mapped, group: LatentGroup | None) -> Candidate:
    if group is None:
        return mapped.best
    for each in mapped.candidates:
        is_within = (
            is_planar(group) and each.is_planar and PoseKind.of(each).fits(group, extras=False)
        )
        if each.group == group or is_within:
            return each
    raise InputError(f"The log shows no map in {group}. Its best is in {mapped.best.group}.")


def _in_own_units(mapped: Mapped, found: Candidate) -> Candidate:
    """So that a unit of the action that moves most, or of all that share the work, moves by 1.

    A rate does so in one unit of the log's time.
    """
    if not found.is_planar or found.proposer in ("scans", "plain"):
        return found
    graph, unit = mapped.graph, np.ones(found.group.size)
    gains = np.abs(found.gains / graph.action_unit[:, None]) / (mapped.table.actions.dt or 1)
    for columns in [found.positions[:2]] * found.has_body + list(found.lines[:, None]):
        sizes = np.linalg.norm(gains[:, columns], axis=1)
        unit[columns] = (
            sizes.sum() if found.has_body and not graph.is_discrete else sizes.max()
        ) or 1
    return dataclasses.replace(found, poses=found.poses / unit, gains=found.gains / unit)


def _poses(mapped: Mapped, found: Candidate) -> np.ndarray:
    """(N, size) at each row of the table."""
    table, graph = mapped.table, mapped.graph
    if not graph.is_lattice:
        whole = pose_graph.of_moves(table, np.arange(len(table)))
        if whole.size > graph.size:
            graph, found = whole, found.within(keyframes.of(whole))
        found = keyframes.extended(graph, found)
    graph, found = graph.among(found.is_placed), found.among(found.is_placed)
    state = graph.states_of(table)
    if len(lost := np.flatnonzero(state < 0)):  # such as a frame that no move leaves or enters
        seen = pose_graph.flat(table, np.append(graph.frame, table.source[lost]))
        x = pose_graph.principal(seen, graph.is_picture)
        state[lost] = scipy.spatial.KDTree(x[: graph.size]).query(x[graph.size :])[1]
    return found.poses[state]
