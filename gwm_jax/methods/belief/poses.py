"""Which kind of belief a log needs, and a pose for each of its time steps."""

from typing import NamedTuple

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.groups import SE2, LatentGroup
from gwm_jax.mapping import findings, hidden_speed, slips
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.features_of_steps import normalised_actions
from gwm_jax.mapping.pose_kind import has_poses
from gwm_jax.methods.belief import grid, inertia
from gwm_jax.methods.belief.grid import Grid
from gwm_jax.methods.belief.hyperparameters import Hyperparameters
from gwm_jax.methods.belief.trajectory import Trajectory
from gwm_jax.methods.survey import Survey, Unsuited

_ASKED = "It was asked for."
_UNEXPLAINED_TURN = 0.3  # the share of a circle's steps that the actions which turn it may miss
_SLIGHT_TURN = 0.1  # of the largest action's


class Findings(NamedTuple):
    """What the first seed's training rows show."""

    kind: str  # of belief
    reason: str
    table: Dataset  # preprocessed
    line: Timeline
    poses: Grid | Trajectory
    mapped: Mapped | None = None  # with each view as a state


def on_grid(method: Hyperparameters, survey: Survey, table: Dataset) -> Findings:
    """Where observations recur exactly, and actions are discrete."""
    line, width = Timeline.of(table, survey.train_rows()), table.actions.width
    cells = grid.of_views(line, width)
    if cells and len(views := np.unique(cells.view)) < len(cells.view):
        reason = (
            f"The log fits one grid, in which {len(cells.view)} states share {len(views)} views."
        )
        return Findings("histogram", reason, table, line, cells)
    if _insists(method) and not cells and slips.random_share(table) < slips.RANDOM:
        mapped = survey.map(table, line.rows, None)
        if mapped and has_poses(mapped) and mapped.graph.size <= grid.MOST_CELLS:
            cells = grid.of_map(mapped, line, width)
    if _insists(method) and cells:
        return Findings("histogram", _ASKED, table, line, cells)
    raise Unsuited(
        f"The log fits no grid of up to {grid.MOST_CELLS:,} states in which views recur."
    )


def off_grid(
    method: Hyperparameters, survey: Survey, table: Dataset, group: LatentGroup | None
) -> Findings:
    """For any other log. `group` is the latent, if one is named."""
    line = Timeline.of(table, survey.train_rows())
    if (mapped := survey.map(table, line.rows, group)) is None:
        raise Unsuited("The observation hardly ever changes.")
    if mapped.graph.is_lattice:
        raise Unsuited("Each observation is a noisy copy of one state.")
    has_scans = mapped.best.proposer == "scans"

    def found(kind: str, reason: str) -> Findings | None:
        if kind == "velocity":
            poses = inertia.path(table, line, mapped)
        else:
            is_possible = (
                has_scans if kind == "scans" else kind == "particles" and has_poses(mapped)
            )
            poses = Trajectory.of(mapped, line) if is_possible else None
        return poses and Findings(kind, reason, table, line, poses, mapped)

    if method.belief:
        result, reason = found(method.belief, _ASKED), f"It has no poses for {method.belief!r}."
    elif has_scans and group in (None, SE2()) and not _has_named_encoder(method, survey):
        reason = "The observations are range scans, which are followed on their map."
        result = found("scans", reason)
    else:
        share = survey.hidden_share(table, line.rows)
        if mapped.best.is_measured:  # thin parts move too far in a step for pixels to show a speed
            share = hidden_speed.share(table, line, Trajectory.of(mapped, line).features())
        clause = f"The step before explains {max(share, 0):.0%} of an observation's change"
        result, reason = None, f"{clause}."
        if share > hidden_speed.HIDDEN:
            result = found("velocity", f"{clause}, so speeds are hidden.")
            reason = f"{clause}, but no coordinate accelerates with the actions."
        if mapped.best.needs_past:
            result = result or found("particles", "Only the moves show the body's heading.")
        if _insists(method):
            result = result or found("particles", _ASKED) or found("velocity", _ASKED)
    if result is None:
        raise Unsuited(reason)
    return result


def discovery(found: Findings) -> Metrics:
    """The poses, as `gwm.discover` would tell of them."""
    of_map = findings.of(found.mapped)
    if found.kind == "scans":
        return of_map | {"candidates": [], "chosen": of_map["latent"]}
    (circles, _, has_body, _), line, actions = found.poses.kind, found.line, found.table.actions
    pose = found.poses.pose[found.poses.cell] if isinstance(found.poses, Grid) else found.poses.pose
    made = wrapped(line.change(pose[:, :circles]))
    action = normalised_actions(found.table, line)
    action = action if actions.is_discrete else actions.amounts(line.action)
    turns = np.linalg.lstsq(action, made)[0]
    missed = made - action @ turns
    turns *= (missed**2).sum(axis=0) < _UNEXPLAINED_TURN * (made**2).sum(axis=0)
    turns *= np.abs(turns) > _SLIGHT_TURN * np.abs(turns).max(axis=0)
    residuals = np.mean(1 - np.cos(missed), axis=0).tolist()
    free = pose[:, circles:], np.zeros((len(turns), pose.shape[1] - circles))
    candidate = Candidate.of_parts("", list(zip(pose.T, turns.T, strict=False)), free, has_body)
    result = findings.as_dictionary(candidate, residuals, "", actions)
    result |= {"reason": found.reason, "maps": of_map["maps"]}
    return result | {"candidates": [], "chosen": result["latent"]}


def _insists(method: Hyperparameters) -> bool:
    return method.memory == "on" or bool(method.belief)


def _has_named_encoder(method: Hyperparameters, survey: Survey) -> bool:
    return "encoder" in survey.chosen or method.encoder.own is not None
