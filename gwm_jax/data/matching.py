"""Another log, brought to the columns, words and unit of time that a model knows."""

import math
from typing import Any

import numpy as np

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError

_SAME_PACE = 10  # the factor within which two logs' steps can be in one unit


def matched(
    data: Transitions, observations: ObservationFormat, actions: ActionFormat
) -> Transitions:
    """Where either has no names, the columns are taken in their order.

    Raises:
        InputError: if it lacks a column, has a word that the model never saw, or no clear unit.
    """
    if not isinstance(data, Transitions):
        raise InputError(f"data is a {type(data).__name__}; pass gwm.load_data(path).")
    names, changes = data._names, dict[str, Any]()
    if order := _order("obs", names.obs, observations.columns, names.chosen):
        changes["frames"] = data.frames[:][:, order]
    if order := _order("action", names.action, actions.columns, names.chosen):
        changes["action"] = data.action.reshape(len(data), -1)[:, order].reshape(-1, *actions.shape)
    if names.words != actions.words and names.words and actions.words:
        changes["action"] = _renumbered(data.action, names.words, actions.words)
    if actions.dt and data.dt is not None and (factor := _time_factor(data, actions)) != 1:
        changes["dt"] = data.dt * factor
    return data.replace(**changes) if changes else data


def _order(
    role: str, given: tuple[str, ...], known: tuple[str, ...], chosen: tuple[str, ...]
) -> list[int] | None:
    """Where each known column is among the given ones, unless they are in place."""
    own, wanted = ([name.lower() for name in each] for each in (given, known))
    if len(set(own)) < len(own) or len(set(wanted)) < len(wanted):  # as with "t" and "T"
        own, wanted = list(given), list(known)
    if not own or not wanted or own == wanted:
        return None
    if set(wanted) <= set(own):
        return [own.index(name) for name in wanted]
    is_named = role in chosen or (role == "action" and len(own) == 1)
    is_renamed = is_named and len(own) == len(wanted)
    if is_renamed and all(a == b or a not in wanted for a, b in zip(own, wanted, strict=True)):
        return None
    raise InputError(
        f"The model's '{role}' is the columns {', '.join(known)}, and this log's is "
        f"{', '.join(given)}. Name them in the model's order, with --columns={role}=."
    )


def _renumbered(action: np.ndarray, given: tuple[str, ...], known: tuple[str, ...]) -> np.ndarray:
    codes = action.astype(int)
    if new := [given[code] for code in np.unique(codes) if given[code] not in known]:
        raise InputError(
            f"The model never saw the action {new[0]!r}. Its actions are {', '.join(known)}."
        )
    return np.array([known.index(word) if word in known else -1 for word in given])[codes]


def _time_factor(data: Transitions, actions: ActionFormat) -> float:
    """By the clocks' names, or else by the power of 1,000 that makes the steps alike."""
    assert data.dt is not None and actions.dt
    if data._names.time_unit and actions.time_unit:
        return data._names.time_unit / actions.time_unit
    ratio = actions.dt / float(np.median(data.dt))
    factor = 1000.0 ** round(math.log(ratio, 1000))
    if factor != 1 and not 1 / _SAME_PACE <= ratio / factor <= _SAME_PACE:
        raise InputError(
            f"This log's steps take {np.median(data.dt):.4g}, and the model's {actions.dt:.4g}. "
            "Give its times in the same unit, or leave them out with --columns=time=."
        )
    return factor
