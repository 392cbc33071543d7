"""Whether one observation shows the state and one action settles the outcome, from the log."""

from typing import NamedTuple

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import choice, slips
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.memory import grid, inertia
from gwm_jax.mapping.memory.frame import Path, has_poses
from gwm_jax.mapping.memory.grid import Grid

_HIDDEN = 0.5  # see `inertia.hidden_share`
_ASKED = "It was asked for."


class Survey(NamedTuple):
    """What some training rows show. Training takes it up, so that nothing is solved twice."""

    reason: str
    table: Dataset  # preprocessed
    line: Timeline
    mapped: Mapped | None = None  # with each view as a state
    belief: str = ""  # the kind that is needed, if any
    poses: Grid | Path | None = None

    def is_of(self, rows: np.ndarray) -> bool:
        return np.array_equal(rows, self.line.rows)


def of_recurring(table: Dataset, rows: np.ndarray, is_forced: bool) -> Survey:
    """Where observations recur exactly, and actions are discrete."""
    line, width = Timeline.of(table, rows), table.actions.width
    if (cells := grid.of_views(line, width)) and len(views := np.unique(cells.view)) < len(
        cells.view
    ):
        reason = (
            f"The log fits one grid, in which {len(cells.view)} states share {len(views)} views."
        )
        return Survey(reason, table, line, belief="histogram", poses=cells)
    if is_forced and not cells and slips.random_share(table) < slips.RANDOM:
        mapped = choice.of_rows(table, rows)
        if mapped and has_poses(mapped) and mapped.graph.size <= grid.MOST_CELLS:
            cells = grid.of_map(mapped, line, width)
    if is_forced and cells:
        return Survey(_ASKED, table, line, belief="histogram", poses=cells)
    reason = f"The log fits no grid of up to {grid.MOST_CELLS:,} states in which views recur."
    return Survey(reason, table, line)


def of_continuous(
    table: Dataset,
    rows: np.ndarray,
    is_forced: bool,
    group: LatentGroup | None,
    follows_scans: bool,
) -> Survey:
    """`group` is the latent, if one is named. Without `follows_scans`, an encoder reads those."""
    line, mapped = Timeline.of(table, rows), choice.of_rows(table, rows, group)
    found = Survey("", table, line, mapped)
    if mapped is None:
        return found._replace(reason="The observation hardly ever changes.")
    if mapped.graph.is_lattice:
        return found._replace(reason="Each observation is a noisy copy of one state.")
    if mapped.best.proposer == "scans" and follows_scans:
        reason = "The observations are range scans, which are followed on their map."
        return found._replace(reason=reason, belief="scans", poses=Path.of(mapped, line))
    share = inertia.hidden_share(table, line)
    reason = f"The step before explains {max(share, 0):.0%} of an observation's change"
    if share > _HIDDEN and (path := inertia.path(table, line, mapped)):
        return found._replace(
            reason=f"{reason}, so speeds are hidden.", belief="velocity", poses=path
        )
    if is_forced and has_poses(mapped):
        return found._replace(reason=_ASKED, belief="particles", poses=Path.of(mapped, line))
    if is_forced and (path := inertia.path(table, line, mapped)):
        return found._replace(reason=_ASKED, belief="velocity", poses=path)
    ending = ", but no coordinate accelerates with the actions" * (share > _HIDDEN)
    return found._replace(reason=f"{reason}{ending}.")
