"""A row for each step, as in D4RL, OGBench, V-D4RL, ExORL and any table; in one file or many."""

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.files.stored import Arrays, Contents, Stored
from gwm_jax.data.frames import finite_rows
from gwm_jax.data.layouts.assembly import assemble, first_of, has, reading_of, require_sound
from gwm_jax.data.log import Log
from gwm_jax.errors import InputError

_NO_ACTION = "(none)"


def read(contents: Contents, choice: roles.Choice) -> Log:
    given = contents.pieces
    if choice.columns.get("action") == []:
        given = [each | {_NO_ACTION: _waiting(each)} for each in given]
        choice = choice._replace(columns={**choice.columns, "action": [_NO_ACTION]})
    pieces = [roles.assign(each, choice, contents.is_table) for each in given]
    first = pieces[0]
    require_sound(pieces)
    lengths = _lengths(first) if len(pieces) == 1 else None
    for piece in pieces:
        for name in {"mask"} | ({"lengths", "ends"} if lengths is None else set()):
            piece.pop(name, None)
    layout = "a transition in each row" if has(first, "next_obs") else "a stream of steps"
    layout += f", in {len(pieces)} files" * (len(pieces) > 1)
    log = assemble(pieces, reading_of(layout, first, contents.pieces[0]), lengths)
    if contents.is_table:
        _require_filled(log)
        flags = log.by_row.keys() & {"terminal", "timeout"}  # an empty cell is no flag
        log = log.with_columns(**{name: np.nan_to_num(log.by_row[name]) for name in flags})
    if log.form != "stream":
        return log
    # dm_env's time steps hold the action that led to them, with zeros in an episode's first.
    is_dm_env = "discount" in contents.pieces[0] and not log.by_row["action"][0].any()
    return log.replace(alignment="led_here") if is_dm_env or "step_type" in first else log


def _waiting(piece: Arrays) -> Stored:
    """For a log with no actions: one and the same, in each row of the longest array."""
    rows = max((array.shape[0] for array in piece.values() if array.shape), default=0)
    return Stored.of(_NO_ACTION, np.zeros(rows, np.int32))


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


def _require_filled(log: Log) -> None:
    """Names the column of an empty cell, which a row's number alone would not."""
    names, frames = log.reading.roles["obs"], log.frames
    if not isinstance(frames, np.ndarray) or frames.shape[1:] != (len(names),):
        return
    if len(wrong := np.flatnonzero(~finite_rows(frames)[log.source])):
        name = names[np.argmin(np.isfinite(frames[log.source[wrong[0]]]))]
        raise InputError(
            f"The column {name!r} is empty, NaN or infinite in data row {wrong[0] + 1}, and "
            f"{len(wrong):,} rows have such a cell. Fill them in, or choose other --columns."
        )
