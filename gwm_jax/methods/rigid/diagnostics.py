"""What the rigid-body model found, and how well it knows each body."""

import math

import numpy as np

from gwm_jax import metrics
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import probes, scoring
from gwm_jax.evaluation.geometry import spread, true_state
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import parse
from gwm_jax.methods.rigid.bodies import CLEAR, DISC, Bodies, Poses
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.checkpoints import json_numbers

_SAMPLE = 1024  # steps that are scored
_REDRAWN = 64  # frames that are drawn again from their poses
_FOLLOWS = 0.9  # R²


def measure(trained: Trained) -> Metrics:
    """The "bodies", each seed's "body_errors" and, given a true state, its "probes"."""
    bodies, data = trained.models[0].group, trained.data
    samples = [spread(rows, _SAMPLE) for rows in trained.scored]
    pairs = list(zip(trained.models, samples, strict=True))
    ends = [_ends(model, data, rows) for model, rows in pairs]
    each = [_errors(model, data, rows, *z) for (model, rows), z in zip(pairs, ends, strict=True)]
    result: Metrics = {
        "bodies": sentences(bodies),
        "body_errors": {name: json_numbers([own[name] for own in each]) for name in each[0]},
    }
    if (state := true_state(trained.given)) is None or len(bodies.swaps) > 1:
        return result
    names, found = probes.column_names(trained.given, state.shape[1]), []
    for rows, (z, _) in zip(samples, ends, strict=True):
        is_clear = (z.seen > CLEAR).all(axis=1) & np.isfinite(state[rows]).all(axis=1)
        if not is_clear.any():
            return result
        found.append(_probe(bodies, np.asarray(z.pose)[is_clear], state, rows[is_clear], names))
    return result | {"probes": probes.by_seed(found)}


def _probe(
    bodies: Bodies, pose: np.ndarray, state: np.ndarray, rows: np.ndarray, names: list[str]
) -> Metrics:
    """The columns that the bodies' places follow, and the angles of those with no symmetry."""
    turning = [at for at, body in enumerate(bodies.each) if body.order == 1]
    result: Metrics = {"follows": []}
    if turning:
        result = probes.probe(
            parse("x".join(["S1"] * len(turning))), pose[:, turning, 2], state, rows, names
        )
    for name, column in zip(names, state[rows].T, strict=True):
        fits = [metrics.r_squared(place, column[:, None]) for place in pose[..., :2].swapaxes(0, 1)]
        if max(fits) > _FOLLOWS:
            result["follows"].append(
                {"factor": f"body {np.argmax(fits)}", "column": name, "r2": max(fits)}
            )
    return result


def _ends(model: WorldModel, data: Dataset, rows: np.ndarray) -> tuple[Poses, Poses]:
    z = scoring.encode_frames(model, data, np.append(data.source[rows], data.target[rows]))
    return scoring.take(z, np.s_[: len(rows)]), scoring.take(z, np.s_[len(rows) :])


def _errors(
    model: WorldModel, data: Dataset, rows: np.ndarray, now: Poses, later: Poses
) -> dict[str, np.ndarray]:
    """By body: the mean `error` of one step and that of `no_change`, and the share `in_view`.

    The errors are lengths, with a turn as an arc. For frames, `unexplained` is the share of their
    squared difference from the background that is left when they are redrawn.
    """
    bodies = model.group
    now = scoring.with_past(model, data, now, rows)
    predicted = scoring.roll_out(model, data, now, rows, 1)
    is_clear = (np.minimum(now.seen, later.seen) > CLEAR).all(axis=1)

    def error(guess: Poses) -> np.ndarray:
        gaps = bodies.difference(guess.pose, bodies.matched(later, guess.pose).pose)
        return (
            bodies.paces
            * np.sqrt(bodies.squares(gaps))[is_clear].sum(0)
            / (is_clear.sum() or math.nan)
        )

    result = {
        "error": error(predicted),
        "no_change": error(now),
        "in_view": np.mean(np.asarray(later.seen) > 0, axis=0),
    }
    if data.observations.is_image:
        some = spread(np.arange(len(rows)), _REDRAWN)
        obs = data.read(data.target[rows[some]])
        result["unexplained"] = np.asarray(
            model.call("unexplained", obs, scoring.take(later, some))
        )
    return result


def sentences(bodies: Bodies) -> list[str]:
    """One for each body."""
    symmetry = {DISC: "is round", 1: "has no rotational symmetry"}
    drive = {
        "none": "The action does not drive it",
        "world": "The action drives it",
        "own": "The action drives it in its own frame",
    }
    lines = []
    for number, body in enumerate(bodies.each):
        first = next(at for at, other in enumerate(bodies.each) if other.kind == body.kind)
        where = f" (columns {', '.join(map(str, body.columns))})" if body.columns else ""
        shape = symmetry.get(body.order, f"has {body.order}-fold symmetry")
        touch = "contacts move it" if body.yields else "nothing deflects it"
        own = f"Body {number}{where} {shape}. {drive[body.drive]}, and {touch}."
        lines.append(own if first == number else f"Body {number} is like body {first}.")
    return lines
