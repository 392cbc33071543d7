"""What a data set's observations and actions are, as a model must remember it."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from gwm_jax.data import precision, scans, spaces
from gwm_jax.data.frames import blocks
from gwm_jax.data.increments import are_increments
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError

MAX_DISCRETE_ACTIONS = 1024
_FEW_VALUES = 16  # whole numbers, which are labels whatever they do
_SAMPLE = 2000  # rows
_MOST_ENTRIES = 256  # of an observation, that are compared
_ORDERED = 0.1  # the share of an entry's change that follows an action which is an amount
_MIN_IMAGE_SIDE = 8
_MAX_CHANNELS = 32


@dataclasses.dataclass(frozen=True)
class ObservationFormat:
    """The shape of one stored observation, and whether it is a picture."""

    shape: tuple[int, ...]
    parts: tuple[tuple[str, tuple[int, ...]], ...] = ()  # names and shapes, if it packs several
    # Of the flat observation: (entry, value) to subtract, and (entry, first category, count).
    offset: tuple[tuple[int, float], ...] = ()
    categories: tuple[tuple[int, int, int], ...] = ()
    stack: int = 1  # the consecutive frames that it is made of
    columns: tuple[str, ...] = ()  # their names, if it came from a table
    needs_float64: bool = False  # until the offset is gone
    is_scan: bool = False  # of ranges, in which infinity and NaN mean no return

    @classmethod
    def of(cls, frames: Any) -> Self:
        """What the shapes alone say."""
        parts = getattr(frames, "parts", {})
        return cls(tuple(frames.shape[1:]), tuple((k, v.shape[1:]) for k, v in parts.items()))

    @classmethod
    def infer(cls, data: Transitions) -> Self:
        plain = cls.of(data.frames)
        table = np.zeros((0, 2), int) if data.obs_categories is None else data.obs_categories
        categories = tuple(
            (n, first, count) for n, (first, count) in enumerate(table.tolist()) if count
        )
        offset, needs_float64, ends = None, False, np.array([data.obs_index, data.next_index])
        if not plain.has_pixels:
            precision.require_steps(data.frames, ends)
        if not plain.is_image:
            offset, needs_float64 = precision.centring(data.frames, ends)
        values = enumerate([] if offset is None else offset.tolist())
        far = tuple((n, value) for n, value in values if value and not table[n : n + 1, 1].any())
        is_scan = len(plain.shape) == 1 and not plain.parts and not categories
        sample = data.obs_index[:: 1 + len(data) // _SAMPLE]
        return dataclasses.replace(
            plain,
            offset=far,
            categories=categories,
            columns=data._names.obs,
            needs_float64=bool(needs_float64 and far),
            is_scan=is_scan and scans.kind_of(data.frames[sample]) is not None,
        )

    @property
    def size(self) -> int:
        """The numbers in one canonical observation."""
        return math.prod(self.shape) + sum(count - 1 for _, _, count in self.categories)

    @property
    def image_part(self) -> "tuple[int, ObservationFormat] | None":
        """Where the first picture among the parts begins in a canonical vector, and its format."""
        start = 0
        for _, shape in self.parts:
            if ObservationFormat(shape).is_image:
                extra = sum(count - 1 for entry, _, count in self.categories if entry < start)
                return start + extra, ObservationFormat(shape)
            start += int(np.prod(shape))
        return None

    @property
    def has_pixels(self) -> bool:
        return self.is_image or self.image_part is not None

    def require(self, frames: Any, owner: str) -> None:
        """Refuses frames of another format."""
        given = self.of(frames)
        if (given.shape, given.parts) != (self.shape, self.parts):
            raise InputError(
                f"'obs' has shape {dict(given.parts) or given.shape}, but {owner} was trained on "
                f"{dict(self.parts) or self.shape}. Store observations as they were in training."
            )
        self.require_precision(frames.dtype)

    def require_precision(self, dtype: np.dtype, is_on_device: bool = False) -> None:
        """Refuses observations whose steps were rounded away before the offset could be taken."""
        if self.needs_float64 and dtype.itemsize < 8 and (dtype.kind == "f" or is_on_device):
            raise InputError(
                f"The observations are {dtype}, which cannot hold this model's steps near "
                f"{max((value for _, value in self.offset), key=abs):.7g}. Pass NumPy's float64, "
                "outside jit and vmap, or turn on jax_enable_x64."
            )

    @property
    def is_image(self) -> bool:
        """True for (H, W), (H, W, C) and (C, H, W) with sides of at least 8 and C up to 32."""
        if len(self.shape) not in (2, 3) or self.categories:
            return False
        height, width, channels = self.image_shape
        return min(height, width) >= _MIN_IMAGE_SIDE and channels <= _MAX_CHANNELS

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < min(self.shape[1:])

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(H, W, C)."""
        return (*self.shape[1:], self.shape[0]) if self.channels_first else (*self.shape, 1)[:3]

    @property
    def canonical_shape(self) -> tuple[int, ...]:
        return self.image_shape if self.is_image else (self.size,)

    def canonical(self, obs: Any) -> Any:
        """A batch (B, *shape) as images (B, H, W, C) or vectors (B, D). Takes JAX arrays too."""
        return self.arranged(self.centred(obs))

    @property
    def origin(self) -> np.ndarray:
        """(*shape) the `offset`, of a format that has one."""
        entries, values = zip(*self.offset, strict=True)
        return np.bincount(entries, values, math.prod(self.shape)).reshape(self.shape)

    def centred(self, obs: Any) -> Any:
        """Observations (..., *shape) less the offset, and only then in at most 32 bits."""
        if self.offset:
            obs = obs - self.origin
        # JAX would wrap large integers round.
        return obs.astype(np.float32) if obs.dtype.itemsize == 8 else obs

    def arranged(self, obs: Any) -> Any:
        """`canonical`, of a batch that is already centred."""
        if not self.is_image:
            obs = obs.reshape(len(obs), math.prod(self.shape))
            if not self.categories:
                return obs
            table, listed = np.zeros((obs.shape[1], 2), int), np.array(self.categories)
            table[listed[:, 0]] = listed[:, 1:]
            return spaces.one_hot(obs, table)
        return self.as_images(obs)

    def grid(self, canonical: Any) -> Any:
        """`as_images`, of a canonical batch."""
        return canonical if self.is_image else self.as_images(canonical)

    def as_images(self, obs: Any) -> Any:
        """A batch of frames or grids, flat or as stored, as (B, H, W, C), however small."""
        if self.channels_first:
            return obs.reshape(len(obs), *self.shape).transpose(0, 2, 3, 1)
        return obs.reshape(len(obs), *self.image_shape)


@dataclasses.dataclass(frozen=True)
class ActionFormat:
    """The shape of one stored action and, if actions are discrete, the values that occur."""

    shape: tuple[int, ...]
    values: tuple[tuple[float, ...], ...] | None
    dt: float | None = None  # if actions are rates, the median time that a step takes
    are_increments: bool = False  # the data had times, on which its steps did not depend
    columns: tuple[str, ...] = ()  # their names, if it came from a table
    words: tuple[str, ...] = ()  # for which the actions 0, 1, ... stand
    time_unit: float | None = None  # of `dt`, in seconds, if it is known
    dtype: str | None = None  # what a policy gives, if neither int32 labels nor float32 would do

    @staticmethod
    def looks_discrete(data: Transitions) -> bool:
        """True of categories, of one-hot rows, and of one column of whole-number labels."""
        rows = data.action.reshape(len(data), -1)
        if data.action_categories is not None:
            return len(np.unique(rows, axis=0)) <= MAX_DISCRETE_ACTIONS
        if rows.shape[1] == 1:
            is_whole = bool((rows.astype(float) % 1 == 0).all())
            return is_whole and (has_few_values(rows) or not _is_amount(data))
        return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())

    @classmethod
    def infer(cls, data: Transitions, kind: str = "auto") -> Self:
        """The format of the data's actions. `kind` may overrule `looks_discrete`."""
        own, names, dtype = cls._by_values(data, kind), data._names, data.action.dtype
        is_usual = dtype.kind == "f" or (own.is_discrete and dtype in (np.int32, np.int64))
        return dataclasses.replace(
            own,
            columns=names.action,
            words=names.words,
            time_unit=names.time_unit if own.dt else None,
            dtype=None if is_usual and dtype != np.float16 else dtype.name,
        )

    @classmethod
    def _by_values(cls, data: Transitions, kind: str) -> Self:
        action = data.action
        if kind == "continuous" or (kind == "auto" and not cls.looks_discrete(data)):
            if data.dt is None:
                return cls(action.shape[1:], None)
            ends = np.array([data.obs_index, data.next_index])
            if are_increments(data.frames, ends, action, data.dt):
                return cls(action.shape[1:], None, are_increments=True)
            return cls(action.shape[1:], None, float(np.median(data.dt)))
        rows = action.reshape(len(action), -1).astype(np.float64)
        # Sorting by the last column first puts one-hot rows in the order of their labels.
        values = np.unique(rows[:, ::-1], axis=0)[:, ::-1]
        if len(values) > MAX_DISCRETE_ACTIONS:
            raise InputError(
                f"'action' has {len(values)} distinct values, over the limit of "
                f"{MAX_DISCRETE_ACTIONS} discrete actions. Use --actions=continuous."
            )
        return cls(action.shape[1:], tuple(map(tuple, values.tolist())))

    @property
    def is_discrete(self) -> bool:
        return self.values is not None

    @property
    def width(self) -> int:
        """The number of discrete actions, or of continuous dimensions."""
        return int(np.prod(self.shape)) if self.values is None else len(self.values)

    @property
    def labels(self) -> list[str]:
        """A name for each of `width`: the stored number where there is one, else the position."""
        if self.values is None or len(self.values[0]) > 1:
            return [str(index) for index in range(self.width)]
        return [f"{value:.10g}" for (value,) in self.values]

    def numbers(self, indices: np.ndarray) -> list[float]:
        """The `labels` of some actions, as numbers."""
        labels = (float(self.labels[index]) for index in indices)
        return [label if label % 1 else int(label) for label in labels]

    def stored(self) -> np.ndarray:
        """Each discrete action as the data stores it, (width, *shape)."""
        values = np.array(self.values).reshape(-1, *self.shape)
        return values.astype(np.float32 if (values % 1).any() else np.int32)

    def codes(self) -> tuple[int, ...]:
        """Each discrete action's number from 0: its stored one if some are missing."""
        stored = np.array(self.values)[:, 0]
        has_gaps = self.shape in ((), (1,)) and np.ptp(stored) >= self.width
        is_usable = has_gaps and stored.min() >= 0 and stored.max() < MAX_DISCRETE_ACTIONS
        return tuple(map(int, stored if is_usable else range(self.width)))

    def amounts(self, canonical: np.ndarray) -> np.ndarray:
        """Canonical actions, with rates multiplied by their durations: (N,) or (N, A)."""
        return canonical if self.dt is None else canonical[:, :-1] * canonical[:, -1:]

    def canonical(self, action: np.ndarray, dt: np.ndarray | None = None) -> np.ndarray:
        """Stored actions (N, *shape) as indices (N,), or as float32 (N, A) if continuous.

        Rates gain a last column: each step's duration `dt` (N,), in median steps.
        """
        rows = action.reshape(len(action), -1)
        if rows.shape[1] != np.prod(self.shape):
            raise InputError(
                f"'action' has shape {action.shape[1:]} but the model was trained on "
                f"{self.shape}; store actions as they were in training."
            )
        if self.dt is not None:
            rows = np.column_stack([rows, np.ones(len(rows)) if dt is None else dt / self.dt])
        if self.values is None:
            return rows.astype(np.float32)
        known = {value: index for index, value in enumerate(self.values)}
        indices = np.array([known.get(tuple(row), -1) for row in rows.tolist()], np.int32)
        if (indices < 0).any():
            row = np.argmin(indices)
            raise InputError(
                f"'action' is {action[row]} in row {row}, which the model never saw. "
                f"Its actions are {', '.join(self.labels)}."
            )
        return indices


def has_few_values(action: np.ndarray) -> bool:
    """Whether these are a few whole numbers, apart from any NaN."""
    known = action[~np.isnan(action)].astype(float)
    return not (known % 1).any() and len(np.unique(known)) <= _FEW_VALUES


def _is_amount(data: Transitions) -> bool:
    """Whether many whole numbers are a throttle: labels count from 0 or 1, and have no order."""
    if data.scene is not None or data._names.words:
        return False
    action = data.action.ravel().astype(float)
    if action.min() < -1 or action.min() > np.ptp(action) / 2:
        return True
    rows = np.arange(0, len(data), 1 + len(data) // _SAMPLE)
    every = 1 + math.prod(data.frames.shape[1:]) // _MOST_ENTRIES

    def seen(frames: np.ndarray) -> np.ndarray:
        flat = (block.reshape(len(block), -1) for block in blocks(data.frames, frames))
        return np.concatenate([block[:, ::every].astype(float) for block in flat])

    now, amount = seen(data.obs_index[rows]), action[rows] - action[rows].mean()
    change, last_change = seen(data.next_index[rows]) - now, now - seen(data.obs_index[rows - 1])
    # A force shows in the change of the change, and a move in the body's frame in its length.
    effects = np.column_stack([change, change - last_change, np.linalg.norm(change, axis=1)])
    effects -= effects.mean(axis=0)
    shares = (amount @ effects) ** 2 / (np.sum(effects**2, axis=0) * (amount @ amount) + 1e-30)
    return bool(shares.max() > _ORDERED + _FEW_VALUES / len(rows))
