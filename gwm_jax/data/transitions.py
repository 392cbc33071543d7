"""A data set as the user gives it, checked."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt

from gwm_jax.data import parts
from gwm_jax.errors import InputError

# The arrays with one row for each transition, in either layout.
_COLUMNS = ("action", "reward", "terminal", "episode", "scene")
_BLOCK_NUMBERS = 2**23
_Observations = npt.ArrayLike | Mapping[str, npt.ArrayLike]


@runtime_checkable
class Frames(Protocol):
    """Observations (F, ...) that need not be in memory: an array, or anything indexed like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


def blocks(frames: Frames, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """The chosen frames (all, by default) in order, a few megabytes at a time."""
    rows = np.arange(frames.shape[0]) if rows is None else rows
    size = max(1, _BLOCK_NUMBERS // max(1, int(np.prod(frames.shape[1:]))))
    for start in range(0, len(rows), size):
        yield frames[rows[start : start + size]]


class Transitions:
    """N transitions, in one of two layouts.

    Pairs: `obs` (N, ...), `action` and `next_obs` (N, ...).
    Frames, which stores each frame once: `frames` (F, ...), `action`, and the row numbers
    `obs_index` and `next_index` (N,). All six attributes can be read whichever was given.

    `action` is (N,) integers or (N, A) floats. `reward`, `terminal`, `episode` and `scene` are (N,)
    and optional. The true `state` is read only by evaluation: it is (N, ...) with `next_state`
    beside pairs, and (F, ...) beside frames.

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
    ) -> None:
        self.action = numbers("action", action)
        count = len(self.action)
        if self.action.ndim > 2:
            raise InputError(f"'action' has shape {self.action.shape}; make it (N,) or (N, A).")
        self._is_pairs = frames is None
        self.frames: Frames
        if frames is None:
            self.frames = _joined("obs", obs, "next_obs", next_obs, count)
            self.obs_index, self.next_index = np.arange(count), np.arange(count, 2 * count)
        elif obs is not None or next_obs is not None:
            raise InputError("The data has both 'frames' and 'obs' or 'next_obs'; keep one layout.")
        else:
            is_lazy = isinstance(frames, Frames) and not hasattr(frames, "__array__")
            self.frames = frames if is_lazy else numbers("frames", frames)  # type: ignore[assignment]
            self.obs_index = _row_numbers("obs_index", obs_index, count, self.frames.shape[0])
            self.next_index = _row_numbers("next_index", next_index, count, self.frames.shape[0])
        if self.frames.dtype.names:
            self.frames = parts.Packed(parts.fields(self.frames))

        self.reward = None if reward is None else _column("reward", reward, count)
        self.terminal = None if terminal is None else _column("terminal", terminal, count) != 0
        self.episode = None if episode is None else _column("episode", episode, count)
        self.scene = None if scene is None else _column("scene", scene, count)
        self.state: np.ndarray | None = None
        self.next_state: np.ndarray | None = None
        if self._is_pairs and (state is not None or next_state is not None):
            both = _joined("state", state, "next_state", next_state, count)
            self.state, self.next_state = both[:count], both[count:]
        elif state is not None:
            self.state = numbers("state", state, self.frames.shape[0], per="frame")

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
        kept: dict[str, Any] = {
            name: getattr(self, name) for name in (*_COLUMNS, "frames", "obs_index", "next_index")
        }
        states = [part for part in (self.state, self.next_state) if part is not None]
        kept["state"] = np.concatenate(states) if states else None
        return Transitions(**kept | arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays by name, in the layout that was given: `Transitions(**data.arrays())`."""
        layout = ("obs", "next_obs") if self._is_pairs else ("obs_index", "next_index")
        names = (*layout, *_COLUMNS, "state", "next_state")
        arrays = {name: value for name in names if (value := getattr(self, name)) is not None}
        if isinstance(self.frames, parts.Packed):
            frames = self.frames.records()
            pairs = {"obs": frames[self.obs_index], "next_obs": frames[self.next_index]}
            return arrays | (pairs if self._is_pairs else {"frames": frames})
        return arrays if self._is_pairs else {"frames": self.frames[:], **arrays}


def numbers(name: str, value: Any, length: int | None = None, per: str = "action") -> np.ndarray:
    """`value` as an array, if it has rows of finite numbers (and `length` of them)."""
    if value is None:
        raise InputError(
            f"The data has no '{name}'. Give obs, action and next_obs (with both or neither of "
            "state and next_state), or frames, action, obs_index and next_index."
        )
    array = parts.gather(name, value) if isinstance(value, Mapping) else np.asarray(value)
    if array.dtype.names:
        for key, part in parts.fields(array).items():
            numbers(f"{name}/{key}", part, length, per)
    elif array.dtype.kind not in "biuf":
        raise InputError(f"'{name}' has type {array.dtype}; store it as real numbers.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"'{name}' has shape {array.shape}; it needs at least one row of numbers.")
    if length is not None and len(array) != length:
        raise InputError(f"'{name}' has {len(array)} rows; it needs one for each {per}, {length}.")
    if array.dtype.kind == "f":
        finite = np.concatenate([np.isfinite(b).reshape(len(b), -1).all(1) for b in blocks(array)])
        if not finite.all():
            raise InputError(
                f"'{name}' has NaN or infinity in row {np.argmin(finite)}; mend or drop that row."
            )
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
    # In two precisions the same state would look like two.
    if before.dtype.kind == after.dtype.kind == "f":
        precision = min(before.dtype, after.dtype, key=lambda dtype: dtype.itemsize)
        return np.concatenate([before, after], dtype=precision)
    return np.concatenate([before, after])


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
