"""A Lance table, as stable-worldmodel writes by default."""

import functools
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from gwm_jax.data import limits
from gwm_jax.data.files import pictures, tables
from gwm_jax.data.files.stored import Arrays
from gwm_jax.errors import InputError


def open_file(path: Path) -> Arrays:
    """An array for each column. Encoded pictures stay on disk."""
    try:
        dataset = lance.dataset(path.resolve())
        count, arrays = dataset.count_rows(), {}
        numeric = [field for field in dataset.schema if "binary" not in str(field.type)]
        limits.require_size(sum(4 * count * getattr(f.type, "list_size", 1) for f in numeric), path)
        for field in dataset.schema:
            if field in numeric:
                values = dataset.to_table([field.name])[field.name]
                arrays[field.name] = tables.column(field.name, values, path)
            else:
                encoded = functools.partial(_cells, dataset, field.name)
                arrays[field.name] = pictures.stored(field.name, path, count, encoded)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Lance cannot read {path} ({error}). Check the data set.") from error
    return arrays


def _cells(dataset: Any, name: str, rows: np.ndarray) -> list[bytes]:
    return dataset.take(rows.tolist(), [name])[name].to_pylist()
