"""What a search has found, and the dictionary that users get of it."""

import dataclasses
import math
from typing import Any

import numpy as np

from gwm_jax.data.formats import ActionFormat
from gwm_jax.groups import SE3
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.linkage import joints

FREE_IF_NOTHING = 3


def of(mapped: Mapped | None) -> dict[str, Any]:
    if mapped is None:
        found = Candidate.of_parts("plain", [], (np.zeros((1, FREE_IF_NOTHING)),) * 2)
        return as_dictionary(found, [], "The observation hardly ever changes.", None) | {"maps": []}
    graph, found = mapped.placed(mapped.best)
    errors = (
        graph.change(found.poses[:, found.circles]) - graph.action @ found.gains[:, found.circles]
    )
    residuals = np.mean(1 - np.cos(errors[graph.is_move]), axis=0) * found.is_planar
    found = dataclasses.replace(found, gains=found.gains / graph.action_unit[:, None])
    maps = [
        {
            "latent": str(c.group),
            "proposer": c.proposer,
            "score": round(c.score, 4),
            "doubt": c.doubt,
        }
        for c in mapped.candidates
    ]
    return as_dictionary(found, residuals, found.doubt, mapped.table.actions) | {"maps": maps}


def as_dictionary(found: Candidate, residuals: Any, doubt: str, actions: Any) -> dict[str, Any]:
    """For gains in the units of the `actions`. `residuals` has one for each circle."""
    circles = zip(found.gains.T[found.circles], residuals, strict=True)
    return {
        "verdict": "cannot_tell" if doubt else "no_circle" if found.is_flat else "found",
        "latent": str(found.group),
        "circles": [_circle(*pair, actions) for pair in circles],
        "free_dimensions": len(found.free) if found.is_planar else 3 * (found.group == SE3()),
        "reason": doubt or _reason(found),
    }


def _reason(found: Candidate) -> str:
    if not found.is_planar:
        return f"The order of the actions matters just as it does in {found.group}."
    if not len(found.circles):
        return "No loop goes round any axis."
    if found.proposer == "scans":
        return "The observations are range scans, which register along the actions' path."
    if found.proposer == joints.PROPOSER:
        return "The frames show a chain of rigid links, with a circle for each joint."
    follows = " They close only if moves follow the heading." * found.has_body
    return f"Loops of transitions go round each circle.{follows}"


def _circle(turns: np.ndarray, residual: float, actions: ActionFormat) -> dict[str, Any]:
    moved = np.flatnonzero(turns)
    if not len(moved):
        return {"period": None, "actions": [], "turns": [], "residual": None}
    # Any continuous action may turn it a little, as a wheel's drift does.
    turn = (np.min if actions.is_discrete else np.max)(np.abs(turns[moved]))
    return {
        "period": round(math.tau / float(turn), 4),
        "actions": actions.numbers(moved),
        "turns": turns[moved].round(6).tolist(),
        "residual": float(f"{residual:.3g}"),
    }
