"""A row for each step, as in D4RL, OGBench, V-D4RL, ExORL and any table; in one file or many."""

import dataclasses

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.files.stored import Arrays, Contents, Stored
from gwm_jax.data.layouts import table
from gwm_jax.data.layouts.assembly import assemble, first_of, has, reading_of, require_sound
from gwm_jax.data.log import Log

NO_ACTION = "(none)"


def read(contents: Contents, choice: roles.Choice) -> Log:
    given = contents.pieces
    if choice.columns.get("action") == []:
        given = [each | {NO_ACTION: _waiting(each)} for each in given]
        choice = choice._replace(columns={**choice.columns, "action": [NO_ACTION]})
    if contents.is_table:
        pieces, notes = table.pieces_of(given, choice)
    else:
        pieces, notes = [roles.assign(each, choice) for each in given], []
    first = pieces[0]
    require_sound(pieces)
    lengths = _lengths(first) if len(pieces) == 1 else None
    for piece in pieces:
        for name in {"mask"} | ({"lengths", "ends"} if lengths is None else set()):
            piece.pop(name, None)
    layout = "a transition in each row" if has(first, "next_obs") else "a stream of steps"
    layout += f", in {len(pieces)} files" * (len(pieces) > 1)
    reading = dataclasses.replace(reading_of(layout, first, contents.pieces[0]), notes=tuple(notes))
    if contents.is_table:
        columns = {
            role: first[role].names for role in ("obs", "action") if _is_columns(first, role)
        }
        names = reading.names._replace(**columns, chosen=tuple(choice.columns))  # type: ignore[arg-type]
        reading = dataclasses.replace(reading, names=names)
    log = assemble(pieces, reading, lengths)
    if contents.is_table:
        flags = log.by_row.keys() & {"terminal", "timeout", "reward"}  # an empty cell is none
        log = log.with_columns(**{name: np.nan_to_num(log.by_row[name]) for name in flags})
    if log.form != "stream":
        return log
    # dm_env's time steps hold the action that led to them, with zeros in an episode's first.
    is_dm_env = "discount" in contents.pieces[0] and not log.by_row["action"][0].any()
    return log.replace(alignment="led_here") if is_dm_env or "step_type" in first else log


def _is_columns(piece: Arrays, role: str) -> bool:
    """Whether each of the role's numbers has a name."""
    return role in piece and len(piece[role].names) == np.prod(piece[role].shape[1:])


def _waiting(piece: Arrays) -> Stored:
    """For a log with no actions: one and the same, in each row of the longest array."""
    rows = max((array.shape[0] for array in piece.values() if array.shape), default=0)
    return Stored.of(NO_ACTION, np.zeros(rows, np.int32))


def _lengths(piece: Arrays) -> np.ndarray | None:
    """The actions of each episode, if an array gives lengths that add up."""
    if not (array := piece.get("lengths") or piece.get("ends")):
        return None
    lengths = array.load().astype(int) if "lengths" in piece else np.diff(array.load(), prepend=0)
    steps, seen = (first_of(piece, role).shape[:1] for role in ("action", "obs"))
    for own in (lengths, lengths - (seen != steps)):
        if (
            own.min(initial=0) >= 0
            and steps == (own.sum(),)
            and seen in (steps, (own.sum() + len(own),))
        ):
            return own
    return None
