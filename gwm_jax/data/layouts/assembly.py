"""From arrays with roles, in one piece or many, to a `Log`. Every layout ends here."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gwm_jax.data import limits, parts, scans
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.frames import Frames, Shards
from gwm_jax.data.log import NO_FRAME, Log
from gwm_jax.data.names import Names, time_unit
from gwm_jax.data.roles import OBSERVATIONS
from gwm_jax.data.transitions import Reading, common_type, numbers
from gwm_jax.errors import InputError

# Pictures up to this size are read in, which is quicker and lets go of the file.
_SMALL_BYTES = 2**28
_ROW_NUMBERS_BYTES = 32  # what the log itself keeps for each row
_BY_FRAME = ("state", "next_state", "time")
_VECTORS = ("action", "state", "next_state")
_BY_ROW = ("action", "reward", "terminal", "timeout", "episode", "scene", "dt", "env")
_MARKS = ("is_first", "step_type")
_EXTRAS = ("obs_categories", "action_categories")


def reading_of(layout: str, roles: Arrays, names: Iterable[str]) -> Reading:
    """`roles` is what `roles.assign` made of arrays with these `names`."""
    used: dict[str, tuple[str, ...]] = {}
    for name, array in roles.items():
        role = _role(name)
        used[role] = tuple(dict.fromkeys(used.get(role, ()) + array.names))
    taken = {name for own in used.values() for name in own}
    clock = used.get("dt") or used.get("time") or ("",)
    ignored = tuple(name for name in names if name not in taken)
    return Reading(layout, used, ignored, names=Names(time_unit=time_unit(clock[0])))


def assemble(
    pieces: Sequence[Arrays],
    reading: Reading,
    lengths: np.ndarray | None = None,
    stays_on_disk: bool = False,
) -> Log:
    """A log in which each piece is an episode, or a run of them.

    Args:
        pieces: arrays by role. With `next_obs` a row is a transition. Without it a row leads to
            the next, and an episode may have one observation more than it has actions.
        reading: what to say of the file.
        lengths: the actions of each episode, if the one piece holds several.
        stays_on_disk: pictures do, however few they are.
    """
    require_sound(pieces)
    steps = np.array([piece["action"].shape[0] for piece in pieces])
    seen = np.array([first_of(piece, "obs").shape[0] for piece in pieces])
    is_pairs, count = has(pieces[0], "next_obs"), int(steps.sum())
    if is_pairs:
        _require_rows(pieces, ("obs", "next_obs"), steps)
        source = np.arange(count) + np.repeat(np.cumsum(steps) - steps, steps)
        target = source + np.repeat(steps, steps)
    if lengths is not None:
        steps, seen = lengths, lengths + (seen[0] > count)
    is_last = np.zeros(count, bool)
    is_last[np.cumsum(steps)[steps > 0] - 1] = True
    finals = seen - steps
    if not is_pairs:
        if lengths is None:
            _require_rows(pieces, ("obs",), steps + (finals > 0))
        source = np.arange(count) + np.repeat(np.cumsum(finals) - finals, steps)
        target = np.where(is_last & np.repeat(finals == 0, steps), NO_FRAME, source + 1)

    frames = frames_of(pieces, stays_on_disk)
    by_row = {name: _column(pieces, name, (count,)) for name in _BY_ROW if name in pieces[0]}
    if not is_pairs and 0 < np.count_nonzero(finals) < len(finals):
        by_row["lacks_frame"] = np.repeat(finals == 0, steps)
    log = Log(
        reading=reading,
        form="pairs" if is_pairs else "frames" if finals.any() else "stream",
        frames=frames,
        by_frame=_by_frame(pieces, source, target, frames.shape[0], is_pairs),
        by_row=by_row,
        source=source,
        target=target,
        is_last=is_last,
        is_kept=target != NO_FRAME,
        row=np.arange(count),
        episodes="listed" if len(steps) > 1 or finals.any() else "unlisted",
        is_aligned=is_pairs or bool(finals.any()),
        extras={name: pieces[0][name].load() for name in _EXTRAS if name in pieces[0]},
    )
    if (
        isinstance(frames, np.ndarray)
        and (zeros := scans.with_no_return_as_zero(frames)) is not frames
    ):
        note = "The observations look like range scans, so infinity and NaN are read as no return."
        log = log.replace(frames=zeros).noting(note, is_mend=True)
    return _with_marks(_with_words_numbered(log), pieces)


def has(piece: Arrays, role: str) -> bool:
    return any(_role(name) == role for name in piece)


def first_of(piece: Arrays, role: str) -> Stored:
    """The array with this role, or its first part."""
    for name, array in piece.items():
        if _role(name) == role:
            return array
    none = " If nothing does, give --columns=action=." * (role == "action")
    raise InputError(
        f"The data has no '{role}'. Say what holds it, as in --columns={role}=NAME.{none}"
    )


def _role(name: str) -> str:
    return name.partition("/")[0].partition("#")[0]


def require_sound(pieces: Sequence[Arrays]) -> None:
    """Refuses, before anything is read, what has the wrong type or would not fit in memory."""
    size = 0
    for piece in pieces:
        if odd := sorted(piece.keys() ^ pieces[0].keys()):
            whose = (piece if odd[0] in piece else pieces[0])[odd[0]]
            raise InputError(f"Only some episodes have '{odd[0]}', such as {whose.label}.")
        for name, array in piece.items():
            _require_numbers(name, array)
            if array.shape[1:] != pieces[0][name].shape[1:]:
                raise InputError(
                    f"{array.label} has shape {array.shape}, but {pieces[0][name].label} has "
                    f"{pieces[0][name].shape}. Store them alike."
                )
            is_observation = _role(name) in OBSERVATIONS
            if is_observation:
                limits.require_frame_size(array.nbytes // max(1, array.shape[0]), array.label)
            size += 0 if is_observation and _can_stay(array) else array.nbytes
            size += _ROW_NUMBERS_BYTES * array.shape[0] * (name == "action")
    limits.require_size(size)
    first_of(pieces[0], "action")
    if not any(piece["action"].shape[0] for piece in pieces):
        numbers("action", pieces[0]["action"].load())


def _require_numbers(name: str, array: Stored) -> None:
    if array.dtype.hasobject:
        if array.is_mapped:
            array.load()  # which says why it could not be mapped
        raise InputError(
            f"Cannot read {array.label}. Save it as a plain array of numbers; pickled objects "
            "are never loaded."
        )
    may_be_words = name in ("action", "episode", "scene", "env", "terminal", "timeout")
    if array.dtype.kind not in "biuf" and not (may_be_words and array.dtype.kind == "U"):
        kind = "text" if array.dtype.kind == "U" else array.dtype
        raise InputError(f"'{name}' has type {kind}; store it as real numbers.")
    if not array.shape or 0 in array.shape[1:]:
        raise InputError(f"'{name}' has shape {array.shape}; it needs at least one row of numbers.")


def _require_rows(pieces: Sequence[Arrays], roles: Sequence[str], counts: np.ndarray) -> None:
    for piece, count in zip(pieces, counts, strict=True):
        for name, array in piece.items():
            if _role(name) in roles and array.shape[0] != count:
                raise InputError(
                    f"'{name}' has {array.shape[0]} rows; to match {piece['action'].label}, it "
                    f"needs {count}."
                )


def _can_stay(array: Stored) -> bool:
    is_picture = ObservationFormat(array.shape[1:]).is_image
    return array.rows is not None and (array.is_mapped or is_picture)


def frames_of(pieces: Sequence[Arrays], stays_on_disk: bool = False) -> Frames:
    """The observations of each piece in turn, each followed by its next observations."""
    first = pieces[0]
    before, after = (
        [n for n in first if _role(n) in own] for own in (("obs", "frames"), ("next_obs",))
    )
    if "#" in before[0]:
        return _joined([first[name] for name in before], True)
    if after and (len(before) != len(after) or not all(map(_is_same_part, before, after))):
        raise InputError("'obs' and 'next_obs' have different parts; store both alike.")
    joined = {}
    for number, name in enumerate(before):
        names = [name, *after[number : number + 1]]
        joined[name.partition("/")[2]] = _joined(
            [p[n] for p in pieces for n in names], stays_on_disk
        )
    if len({part.shape[0] for part in joined.values()}) > 1:
        raise InputError(f"The parts {', '.join(before)} differ in length; store them alike.")
    return joined[""] if "" in joined else parts.Packed(joined)


def _is_same_part(before: str, after: str) -> bool:
    return after.partition("/")[2].endswith(before.partition("/")[2])


def _joined(arrays: Sequence[Stored], stays_on_disk: bool) -> Frames:
    first, dtype = arrays[0], common_type(*{array.dtype for array in arrays})
    for array in arrays:
        if array.shape[1:] != first.shape[1:]:
            raise InputError(
                f"{first.label} has shape {first.shape} but {array.label} has {array.shape}; "
                "store both alike."
            )
    is_large = sum(array.nbytes for array in arrays) > _SMALL_BYTES
    starts = np.cumsum([0, *(array.shape[0] for array in arrays)])
    if len(arrays) == 1 and first.is_mapped and not is_large:
        return first.load()
    if all(map(_can_stay, arrays)) and (stays_on_disk or is_large or first.is_mapped):
        readers: Any = [array.rows for array in arrays]
        return Shards(readers, [array.label for array in arrays], starts, first.shape[1:], dtype)
    if len(arrays) == 1:
        return first.load()
    frames = np.empty((starts[-1], *first.shape[1:]), dtype)
    for array, start in zip(arrays, starts, strict=False):
        frames[start : start + array.shape[0]] = array.load()
    return frames


def _column(pieces: Sequence[Arrays], name: str, counts: Sequence[int]) -> np.ndarray:
    """The pieces' arrays end to end, if they have one of these counts of rows in all."""
    column = np.concatenate([piece[name].load() for piece in pieces])
    if len(column) not in counts or (name not in _VECTORS and math.prod(column.shape[1:]) != 1):
        raise InputError(
            f"'{name}' has shape {column.shape}; to match 'action', give it {counts[0]} rows."
        )
    return column if name in _VECTORS else column.reshape(-1)


def _by_frame(
    pieces: Sequence[Arrays], source: np.ndarray, target: np.ndarray, count: int, is_pairs: bool
) -> dict[str, np.ndarray]:
    names = [n for n in _BY_FRAME if n in pieces[0] and (is_pairs or n != "next_state")]
    counts = (len(source),) if is_pairs else (count, len(source))
    columns = {name: _column(pieces, name, counts) for name in names}
    after, result = columns.pop("next_state", None), {}
    for name, column in columns.items():
        if len(column) == count:
            result[name] = column
            continue
        is_whole = name == "state" and after is not None
        if after is not None and is_whole and after.shape != column.shape:
            raise InputError("'state' and 'next_state' differ in shape; store both alike.")
        dtype = common_type(column.dtype, after.dtype) if is_whole else float  # type: ignore[union-attr]
        result[name] = np.full((count, *column.shape[1:]), 0 if is_whole else np.nan, dtype)
        result[name][source] = column
        if is_whole:
            result[name][target] = after
    return result


def _with_words_numbered(log: Log) -> Log:
    for name, column in log.by_row.items():
        if column.dtype.kind == "U":
            words, codes = np.unique(column, return_inverse=True)
            if name in ("terminal", "timeout"):
                raise InputError(f"'{name}' has the word {str(words[-1])!r}; store 0 or 1.")
            if words[0] == "":
                words, codes = words[1:], np.where(codes > 0, codes - 1, np.nan)  # empty cells
            log = log.with_columns(**{name: codes})
            if name == "action":
                listed = ", ".join(f"{n} is {str(word)!r}" for n, word in enumerate(words))
                names = log.reading.names._replace(words=tuple(words.tolist()))
                log = log.replace(reading=dataclasses.replace(log.reading, names=names))
                log = log.noting(f"The actions are numbered: {listed}.")
    return log


def _with_marks(log: Log, pieces: Sequence[Arrays]) -> Log:
    """With the ends of episodes that columns mark, other than flags."""
    for name in (name for name in _MARKS if name in pieces[0]):
        marks = _column(pieces, name, (len(log), log.frames.shape[0]))
        if len(marks) == len(log):
            is_first = marks == 0 if name == "step_type" else marks != 0
            log = log.replace(by_row={**log.by_row, "is_first": is_first})
    if len(pieces) > 1 and "episode" in log.by_row:
        # Each file may count its own episodes from 0.
        changes = log.is_last | np.append(np.diff(log.by_row["episode"]) != 0, False)
        if len(np.unique(log.by_row["episode"])) < changes.sum():
            piece = np.cumsum(log.is_last) - log.is_last
            pairs = np.column_stack([piece, log.by_row["episode"]])
            log = log.with_columns(episode=np.unique(pairs, axis=0, return_inverse=True)[1].ravel())
    return log


def renamed(array: Stored, name: str) -> Stored:
    """`array` under the name that its layout has for it in every episode."""
    return dataclasses.replace(array, names=(name,), file=f"{array.file} (as '{array.names[0]}')")


def with_first_picture(roles: Arrays, is_chosen: bool) -> Arrays:
    """With one camera, in colour if any is, unless the user chose them: a model reads only one."""
    pictures = {
        name.partition("/")[2]: own.image_shape[2] < 3
        for name, array in roles.items()
        if name.startswith("obs/") and (own := ObservationFormat(array.shape[1:])).is_image
    }
    spare = [] if is_chosen else sorted(pictures, key=pictures.__getitem__)[1:]
    kept = {name: array for name, array in roles.items() if name.partition("/")[2] not in spare}
    is_alone = sum(name.startswith("obs/") for name in kept) == 1
    return {(_role(name) if is_alone else name): array for name, array in kept.items()}
