"""A log as every layout delivers it, and as every check reads and mends it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from gwm_jax.data import parts
from gwm_jax.data.frames import Frames, finite_rows, not_finite
from gwm_jax.data.transitions import Note, Reading, Transitions, as_pairs
from gwm_jax.errors import InputError

NO_FRAME = -1
_KEPT_COLUMNS = ("action", "reward", "terminal", "episode", "scene", "dt")


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    """N rows, each of which claims that its action led from one frame to another.

    Attributes:
        reading: where it came from, and what has been done to it.
        form: how the file stores observations. "pairs" has two in each row. A "stream" has one,
            which the row before leads to. "frames" has a table of them, final ones included.
        frames: (F, ...).
        by_frame: `state` and `time`, (F, ...), with NaN where they are unknown.
        by_row: `action` and the like, (N, ...).
        source: (N,) rows of `frames`.
        target: (N,) the same, or NO_FRAME.
        is_last: (N,) the row ends an episode.
        is_kept: (N,) the row is still held to be a true transition.
        row: (N,) its number in the file.
        episodes: how the file marks them: "listed" by number, length or group; as an "axis" of
            its arrays, along which an environment may have been reset; or "unlisted", by flags
            at most.
        alignment: the layout's convention. A row's action "leads_on", or "led_here".
        is_aligned: the layout leaves no doubt of that.
        width: the length of the arrays' second axis, while it may be time or environments.
        extras: other arguments of `Transitions`.
    """

    reading: Reading
    form: Literal["pairs", "stream", "frames"]
    frames: Frames
    by_frame: Mapping[str, np.ndarray]
    by_row: Mapping[str, np.ndarray]
    source: np.ndarray
    target: np.ndarray
    is_last: np.ndarray
    is_kept: np.ndarray
    row: np.ndarray
    episodes: Literal["listed", "axis", "unlisted"] = "unlisted"
    alignment: str = "leads_on"
    is_aligned: bool = False
    width: int = 0
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.source)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def flag(self, name: str) -> np.ndarray:
        """(N,) where a flag is set; nowhere, if the log lacks it."""
        return self.by_row[name] != 0 if name in self.by_row else np.zeros(len(self), bool)

    @property
    def is_flagged(self) -> np.ndarray:
        return self.flag("terminal") | self.flag("timeout")

    @property
    def is_mended(self) -> bool:
        return any(note.is_mend for note in self.reading.notes)

    def with_columns(self, **columns: np.ndarray) -> Self:
        return self.replace(by_row={**self.by_row, **columns})

    def noting(self, text: str, is_mend: bool = False) -> Self:
        notes = (*self.reading.notes, Note(text, is_mend))
        return self.replace(reading=dataclasses.replace(self.reading, notes=notes))

    def take(self, rows: np.ndarray) -> Self:
        """Only these rows, in this order."""
        names = ("source", "target", "is_last", "is_kept", "row")
        by_row = {name: column[rows] for name, column in self.by_row.items()}
        return self.replace(by_row=by_row, **{name: getattr(self, name)[rows] for name in names})

    def ending_at(self, is_last: np.ndarray) -> Self:
        """With these further ends of episodes. In a stream, nothing follows such a row."""
        log = self.replace(is_last=self.is_last | is_last)
        if self.form != "stream":
            return log
        target = np.where(is_last, NO_FRAME, self.target)
        return log.replace(target=target, is_kept=self.is_kept & ~is_last)

    def cut(self, is_false: np.ndarray, why: str, is_mend: bool = True) -> Self:
        """Without these steps, each of which parts two episodes. `why` ends the note on them."""
        if not (count := int(np.sum(is_false & self.is_kept))):
            return self.ending_at(is_false)
        log = self.replace(is_kept=self.is_kept & ~is_false, is_last=self.is_last | is_false)
        return log.noting(f"Left out {counted(count, 'step')} {why}.", is_mend)

    def without(self, is_junk: np.ndarray, why: str, is_mend: bool = True) -> Self:
        """As if these rows, each at the tail of an episode, had never been written."""
        if not is_junk.any():
            return self
        log = self.ending_at(following(is_junk) & ~is_junk).take(np.flatnonzero(~is_junk))
        return log.noting(f"Left out {counted(int(is_junk.sum()), 'row')} {why}.", is_mend)

    def transitions(self) -> Transitions:
        """The steps that are left."""
        if not len(rows := np.flatnonzero(self.is_kept)):
            notes = " ".join(note.text for note in self.reading.notes)
            raise InputError(f"None of its rows is a transition. {notes}".strip())
        is_all = len(rows) == len(self)
        columns: dict[str, Any] = {
            name: column if is_all else column[rows]
            for name, column in self._columns().items()
            if name in _KEPT_COLUMNS
        }
        for name, column in columns.items():
            if not (is_finite := finite_rows(column)).all():
                raise not_finite(f"'{name}'", self.row[rows[np.argmin(is_finite)]])
        if self.form == "stream" and not np.any(columns.get("terminal")):
            columns.pop("terminal", None)  # the rows that it marks have no next observation
        data = Transitions(
            frames=parts.without_nan(self.frames),
            obs_index=self.source[rows],
            next_index=self.target[rows],
            state=self.by_frame.get("state"),
            **columns,
            **self.extras,
        )
        data = as_pairs(data) if self.form == "pairs" else data
        data._reading, data._names = self.reading, self.reading.names
        return data

    def _columns(self) -> Mapping[str, np.ndarray]:
        """`by_row`, with the episodes numbered if the file marks them but does not number them."""
        is_marked = self.form == "stream" or self.episodes != "unlisted" or "timeout" in self.by_row
        is_split = self.is_mended and self.is_last[:-1].any()
        if is_split or (is_marked and "episode" not in self.by_row):
            return {**self.by_row, "episode": np.cumsum(self.is_last) - self.is_last}
        return self.by_row


def following(values: np.ndarray) -> np.ndarray:
    """Each row's successor's value. The last row gets zeros."""
    return np.concatenate([values[1:], np.zeros_like(values[:1])])


def preceding(values: np.ndarray) -> np.ndarray:
    """Each row's predecessor's value. The first row gets zeros."""
    return np.concatenate([np.zeros_like(values[:1]), values[:-1]])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
