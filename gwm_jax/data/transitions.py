"""A data set as the user gives it, checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from gwm_jax.data import parts, scans
from gwm_jax.data.frames import Frames, finite_rows, is_lazy, not_finite
from gwm_jax.data.names import Names
from gwm_jax.errors import InputError

# The arrays with one row for each transition, in either layout.
_COLUMNS = ("action", "reward", "terminal", "episode", "scene", "dt")
_CATEGORIES = ("obs_categories", "action_categories")
_MAX_CATEGORIES = 2**16
_Observations = npt.ArrayLike | Mapping[str, npt.ArrayLike]


class Note(NamedTuple):
    """One sentence on how a log was read."""

    text: str
    is_mend: bool = False  # the log had a fault, so the user is warned


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a file became transitions."""

    layout: str
    roles: Mapping[str, tuple[str, ...]]  # the arrays or columns that each role was read from
    ignored: tuple[str, ...]
    notes: tuple[Note, ...] = ()
    names: Names = Names()


class Transitions:
    """N transitions, in one of two layouts.

    Pairs: `obs` (N, ...), `action` and `next_obs` (N, ...).
    Frames, which stores each frame once: `frames` (F, ...), `action`, and the row numbers
    `obs_index` and `next_index` (N,). All six attributes can be read whichever was given.

    `action` is (N,) integers or (N, A) floats. `reward`, `terminal`, `episode` and `scene` are (N,)
    and optional. The true `state` is read only by evaluation: it is (N, ...) with `next_state`
    beside pairs, and (F, ...) beside frames, with NaN where it is unknown. `dt` (N,) is the time
    that each step took, and makes a continuous action a rate.

    `obs_categories` (D, 2) marks the entries of a flat observation that are categories: each row is
    the first category and their count, or zeros for a plain number. `action_categories` (A, 2) says
    the same of an action, and makes it discrete.

    Observations may be a dictionary of arrays, of which one may be an image. They are read back as
    flat vectors, and a model takes them in either form.

    Raises:
        InputError: if arrays are missing, empty, not finite numbers, or of unequal lengths.
    """

    def __init__(
        self,
        *,
        action: npt.ArrayLike,
        obs: _Observations | None = None,
        next_obs: _Observations | None = None,
        frames: _Observations | Frames | None = None,
        obs_index: npt.ArrayLike | None = None,
        next_index: npt.ArrayLike | None = None,
        reward: npt.ArrayLike | None = None,
        terminal: npt.ArrayLike | None = None,
        episode: npt.ArrayLike | None = None,
        scene: npt.ArrayLike | None = None,
        state: npt.ArrayLike | None = None,
        next_state: npt.ArrayLike | None = None,
        dt: npt.ArrayLike | None = None,
        obs_categories: npt.ArrayLike | None = None,
        action_categories: npt.ArrayLike | None = None,
    ) -> None:
        self.action = numbers("action", action)
        count = len(self.action)
        if self.action.ndim > 2:
            raise InputError(f"'action' has shape {self.action.shape}; make it (N,) or (N, A).")
        self._is_pairs = frames is None
        self._reading: Reading | None = None
        self._names = Names()
        self.frames: Frames
        if frames is None:
            self.frames = _joined("obs", obs, "next_obs", next_obs, count)
            self.obs_index, self.next_index = np.arange(count), np.arange(count, 2 * count)
        elif obs is not None or next_obs is not None:
            raise InputError("The data has both 'frames' and 'obs' or 'next_obs'; keep one layout.")
        else:
            self.frames = frames if is_lazy(frames) else numbers("frames", frames)  # type: ignore[assignment]
            self.obs_index = _row_numbers("obs_index", obs_index, count, self.frames.shape[0])
            self.next_index = _row_numbers("next_index", next_index, count, self.frames.shape[0])
        if self.frames.dtype.names:
            self.frames = parts.Packed(parts.fields(self.frames))

        self.reward = None if reward is None else _column("reward", reward, count)
        self.terminal = None if terminal is None else _column("terminal", terminal, count) != 0
        self.episode = None if episode is None else _column("episode", episode, count)
        self.scene = None if scene is None else _column("scene", scene, count)
        self.dt = None if dt is None else _durations(dt, count)
        self.obs_categories = _categories("obs", obs_categories, self.frames.shape)
        self.action_categories = _categories("action", action_categories, self.action.shape)
        self.state: np.ndarray | None = None
        self.next_state: np.ndarray | None = None
        if self._is_pairs and next_state is not None:
            both = _joined("state", state, "next_state", next_state, count)
            self.state, self.next_state = both[:count], both[count:]
        elif self._is_pairs and state is not None:
            self.state = numbers("state", state, count)
        elif state is not None:
            self.state = numbers("state", state, self.frames.shape[0], "frame")

    def __len__(self) -> int:
        return len(self.action)

    def __repr__(self) -> str:
        return f"Transitions({len(self)} of {self.frames.dtype} {self.frames.shape[1:]})"

    @property
    def obs(self) -> np.ndarray:
        """The observation before each action, (N, ...)."""
        return self.frames[self.obs_index]

    @property
    def next_obs(self) -> np.ndarray:
        """The observation after each action, (N, ...)."""
        return self.frames[self.next_index]

    def replace(self, **arrays: Any) -> "Transitions":
        """A copy with these arrays changed, in the frames layout. Frames are shared."""
        every = (*_COLUMNS, *_CATEGORIES, "frames", "obs_index", "next_index", "state")
        kept: dict[str, Any] = {name: getattr(self, name) for name in every}
        names = self._names
        if self._is_pairs and self.state is not None:
            kept["state"] = states_by_frame(self.state, self.next_state)
        changed = Transitions(**kept | arrays)
        changed._reading = None if "state" in arrays else self._reading
        renamed = {"frames": {"obs": ()}, "action": {"action": (), "words": ()}}
        for name in arrays.keys() & renamed.keys():  # the names were those of the old array
            names = names._replace(**renamed[name])  # type: ignore[arg-type]
        changed._names = names._replace(time_unit=None) if "dt" in arrays else names
        return changed

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays by name, in the layout that was given: `Transitions(**data.arrays())`."""
        layout = ("obs", "next_obs") if self._is_pairs else ("obs_index", "next_index")
        names = (*layout, *_COLUMNS, *_CATEGORIES, "state", "next_state")
        arrays = {name: value for name in names if (value := getattr(self, name)) is not None}
        if isinstance(self.frames, parts.Packed):
            frames = self.frames.records()
            pairs = {"obs": frames[self.obs_index], "next_obs": frames[self.next_index]}
            return arrays | (pairs if self._is_pairs else {"frames": frames})
        return arrays if self._is_pairs else {"frames": self.frames[:], **arrays}


def states_by_frame(state: np.ndarray, next_state: np.ndarray | None) -> np.ndarray:
    """The true state of each frame of N pairs, (2N, ...), with NaN where it is unknown."""
    return np.concatenate(
        [state, np.full(state.shape, np.nan) if next_state is None else next_state]
    )


def as_pairs(data: Transitions) -> Transitions:
    """`data` in the pairs layout. Frames on disk stay there, so they may keep the other."""
    pairs, count = data.replace(), len(data)
    rows = np.append(data.obs_index, data.next_index)
    if not np.array_equal(rows, np.arange(data.frames.shape[0])):
        if not parts.is_in_memory(data.frames):
            return pairs
        pairs.frames = parts.take(data.frames, rows)
        pairs.obs_index, pairs.next_index = np.arange(count), np.arange(count, 2 * count)
    if pairs.state is not None:
        pairs.state, after = np.split(pairs.state[rows], 2)
        is_known = finite_rows(after).mean() >= finite_rows(pairs.state).mean() / 2
        pairs.next_state = after if is_known else None
    pairs._is_pairs = True
    return pairs


def numbers(name: str, value: Any, length: int | None = None, per: str = "action") -> np.ndarray:
    """`value` as an array, if it has (`length`) rows of finite numbers. A state may be NaN."""
    if value is None:
        raise InputError(
            f"The data has no '{name}'. Give obs, action and next_obs, or frames, action, "
            "obs_index and next_index."
        )
    array = parts.gather(name, value) if isinstance(value, Mapping) else np.asarray(value)
    if name in ("obs", "next_obs", "frames"):
        array = scans.with_no_return_as_zero(array)
    if array.dtype.names:
        for key, part in parts.fields(array).items():
            numbers(f"{name}/{key}", part, length, per)
    elif array.dtype.kind not in "biuf":
        raise InputError(f"'{name}' has type {array.dtype}; store it as real numbers.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"'{name}' has shape {array.shape}; it needs at least one row of numbers.")
    if length is not None and len(array) != length:
        raise InputError(f"'{name}' has {len(array)} rows; it needs one for each {per}, {length}.")
    known = np.where(np.isnan(array), 0, array) if name in ("state", "next_state") else array
    if len(wrong := np.flatnonzero(~finite_rows(known))):
        raise not_finite(f"'{name}'", wrong[0])
    return array


def _joined(name: str, value: Any, next_name: str, next_value: Any, length: int) -> np.ndarray:
    before, after = numbers(name, value, length), numbers(next_name, next_value, length)
    if (before.dtype.names or after.dtype.names) and before.dtype != after.dtype:
        raise InputError(f"'{name}' and '{next_name}' have different parts; store both alike.")
    if before.shape != after.shape:
        raise InputError(
            f"'{name}' has shape {before.shape} but '{next_name}' has {after.shape}; "
            "store both alike."
        )
    return np.concatenate([before, after], dtype=common_type(before.dtype, after.dtype))


def common_type(*types: np.dtype) -> np.dtype:
    """Of floats, the coarsest: in two precisions the same state would look like two."""
    if all(each.kind == "f" for each in types):
        return min(types, key=lambda each: each.itemsize)
    return np.result_type(*types)


def _durations(value: Any, length: int) -> np.ndarray:
    dt = _column("dt", value, length)
    if (dt <= 0).any():
        raise InputError(f"'dt' is {dt.min()} in row {dt.argmin()}; a step takes a time above 0.")
    return dt


def _categories(role: str, value: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    if value is None:
        return None
    name, wanted = f"{role}_categories", (int(np.prod(shape[1:])), 2)
    table = numbers(name, value).astype(np.int64)
    if table.shape != wanted or table[:, 1].min() < 0:
        raise InputError(
            f"'{name}' must be {wanted}: each entry's first category, and their count."
        )
    if table[:, 1].sum() > _MAX_CATEGORIES:
        raise InputError(
            f"'{role}' has {table[:, 1].sum()} categories, over the limit of {_MAX_CATEGORIES}."
        )
    return table


def _column(name: str, value: Any, length: int) -> np.ndarray:
    array = numbers(name, value, length)
    if array.size != length:
        raise InputError(f"'{name}' has shape {array.shape}; make it ({length},).")
    return array.reshape(length)


def _row_numbers(name: str, value: Any, length: int, frame_count: int) -> np.ndarray:
    rows = _column(name, value, length)
    if (wrong := (rows < 0) | (rows >= frame_count) | (rows % 1 != 0)).any():
        row = np.argmax(wrong)
        raise InputError(
            f"'{name}' is {rows[row]} in row {row}; it must be a row of 'frames', "
            f"0 to {frame_count - 1}."
        )
    return rows.astype(np.int64)
