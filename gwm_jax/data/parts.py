"""Observations with named parts, such as a picture and a vector."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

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

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    def __getitem__(self, rows: Any) -> np.ndarray:
        flat = []
        for part in self.parts.values():
            chosen = part[rows]
            flat.append(chosen.reshape(*chosen.shape[: chosen.ndim + 1 - len(part.shape)], -1))
        return np.concatenate(flat, axis=-1, dtype=np.float32)

    def records(self) -> np.ndarray:
        return gather("frames", {name: part[:] for name, part in self.parts.items()})
