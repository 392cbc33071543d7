"""Tables with a row for each step: their columns matched by name, and told from clocks."""

import numpy as np

from gwm_jax.data import clocks, roles
from gwm_jax.data.files.stored import Arrays
from gwm_jax.data.layouts import rates
from gwm_jax.data.layouts.assembly import has, require_sound
from gwm_jax.data.transitions import Note
from gwm_jax.errors import InputError


def pieces_of(files: list[Arrays], choice: roles.Choice) -> tuple[list[Arrays], list[Note]]:
    """Each file's columns by role, and what was done to them."""
    files = [clocks.with_stamps_joined(each) for each in files]
    files = [{name: each[name] for name in files[0] if name in each} | each for each in files]
    pieces, notes = [roles.assign(each, choice, is_table=True) for each in files], []
    if "obs" not in choice.columns and (followers := _followers(files, pieces)):
        spared = {*followers, *(f"next_{name}" for name in followers)}
        kept = [{name: x for name, x in each.items() if name not in spared} for each in files]
        # The only sensor is the state, however it moves.
        if has(roles.assign(kept[0], choice, is_table=True), "obs"):
            pieces = [roles.assign(each, choice, is_table=True) for each in kept]
            text = f"Left out what only follows time: {', '.join(followers)}."
            notes.append(Note(f"{text} To observe it, name it in --columns=obs=.", is_mend=True))
    _require_same_columns(pieces)
    require_sound(pieces)
    if not has(pieces[0], "obs") or has(pieces[0], "next_obs"):
        return pieces, notes
    stepped, are_sparse = zip(*map(rates.one_row_a_step, pieces), strict=True)
    if any(are_sparse):
        before, after = (sum(each["action"].shape[0] for each in own) for own in (pieces, stepped))
        text = (
            f"Its columns come at different rates. Its {before:,} rows became {after:,}, one for "
        )
        notes.append(Note(text + "each reading of the slowest sensor, with commands held.", True))
    return list(stepped), notes


def _names(piece: Arrays) -> set[str]:
    return {name for array in piece.values() for name in array.names}


def _require_same_columns(pieces: list[Arrays]) -> None:
    for piece in pieces[1:]:
        if piece and pieces[0] and (odd := sorted(_names(piece) ^ _names(pieces[0]))):
            has_it, lacks_it = (piece, pieces[0]) if odd[0] in _names(piece) else (pieces[0], piece)
            one, other = (next(iter(each.values())).file for each in (has_it, lacks_it))
            raise InputError(
                f"{one} has the column {odd[0]!r}, and {other} has none of that name. Give the "
                "files the same columns, or name those to read, as in --columns=obs=x,y."
            )


def _followers(files: list[Arrays], pieces: list[Arrays]) -> list[str]:
    """Among the observations' columns, over the files that have them all."""
    observed = [n for role, x in pieces[0].items() if role.split("/")[0] == "obs" for n in x.names]
    own = [
        (file, piece)
        for file, piece in zip(files, pieces, strict=True)
        if "action" in piece and _names(piece) == _names(pieces[0])
    ]
    if not own:
        return []
    require_sound([piece for _, piece in own])
    numeric = [n for n in observed if len(files[0][n].shape) == 1 and files[0][n].dtype.kind != "U"]
    columns = {name: np.concatenate([file[name].load() for file, _ in own]) for name in numeric}
    action = np.concatenate([piece["action"].load() for _, piece in own])
    if action.dtype.kind == "U":
        action = np.unique(action, return_inverse=True)[1]
    begins = []
    for _, piece in own:
        ids = piece["episode"].load() if "episode" in piece else np.zeros(piece["action"].shape[0])
        begins += [[True], ids[1:] != ids[:-1]]
    run = np.cumsum(np.concatenate(begins))
    return clocks.followers(columns, action.reshape(len(action), -1), run)
