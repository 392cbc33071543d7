"""Observations with named parts, such as a picture and a vector."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gwm_jax.data import precision
from gwm_jax.data.frames import Frames, finite_rows
from gwm_jax.errors import InputError


def gather(name: str, arrays: Mapping[str, Any], keys: Sequence[str] | None = None) -> np.ndarray:
    """The chosen parts (by default, all that are numbers) as records (N,). One alone stays plain.

    An array that has no parts is the part "".
    """
    keys = keys.split(",") if isinstance(keys, str) else keys
    if list(arrays) == [""] and not keys:
        return np.asarray(arrays[""])
    for key in keys or ():
        if key not in arrays:
            has = ", ".join(arrays) or "none: leave out --keys"
            raise InputError(f"'{name}' has no key {key!r}. Its keys are {has}.")
    chosen = {key: np.asarray(arrays[key]) for key in sorted(keys or arrays)}
    numeric = {key: array for key, array in chosen.items() if array.dtype.kind in "biuf"}
    if not numeric or (keys and len(numeric) < len(chosen)):
        others = ", ".join(sorted(chosen.keys() - numeric.keys()))
        raise InputError(f"'{name}' has no numbers under {others}. Choose other --keys.")
    first, *rest = numeric.values()
    if not rest:
        return first
    records = np.empty(len(first), [(key, a.dtype, a.shape[1:]) for key, a in numeric.items()])
    for key, array in numeric.items():
        if array.shape[:1] != records.shape:
            raise InputError(f"'{name}/{key}' has shape {array.shape}; give it {len(first)} rows.")
        records[key] = array
    return records


def fields(array: Any) -> dict[str, Any]:
    """The inverse of `gather`."""
    return {key: array[key] for key in array.dtype.names} if array.dtype.names else {"": array}


@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """Frames that are read as one float vector each: their parts, flattened and end to end."""

    parts: Mapping[str, Any]  # frames (F, ...) by name

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = [part.shape for part in self.parts.values()]
        return shapes[0][0], sum(math.prod(shape[1:]) for shape in shapes)

    @functools.cached_property
    def dtype(self) -> np.dtype:
        is_far = any(precision.centring(part)[0] is not None for part in self.parts.values())
        return np.dtype(np.float64 if is_far else np.float32)

    def __getitem__(self, rows: Any) -> np.ndarray:
        flat = []
        for part in self.parts.values():
            chosen = part[rows]
            flat.append(chosen.reshape(*chosen.shape[: chosen.ndim + 1 - len(part.shape)], -1))
        return np.concatenate(flat, axis=-1, dtype=self.dtype)

    def records(self) -> np.ndarray:
        return gather("frames", {name: part[:] for name, part in self.parts.items()})


def is_in_memory(frames: Frames) -> bool:
    each = frames.parts.values() if isinstance(frames, Packed) else [frames]
    return all(type(part) is np.ndarray for part in each)


def take(frames: Frames, rows: np.ndarray) -> Frames:
    """These rows of `frames`, with any parts kept apart."""
    if isinstance(frames, Packed):
        return Packed({name: part[rows] for name, part in frames.parts.items()})
    return frames[rows]


def without_nan(frames: Frames) -> Frames:
    """Frames in memory, with zeros for what is not finite. The caller knows those to be unused."""
    if isinstance(frames, Packed):
        return Packed({name: without_nan(part) for name, part in frames.parts.items()})
    if isinstance(frames, np.ndarray) and not finite_rows(frames).all():
        return np.where(np.isfinite(frames), frames, 0)
    return frames
