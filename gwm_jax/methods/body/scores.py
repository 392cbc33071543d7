"""Errors in the log's own columns and units, against the horizon, beside three trivial models."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.state import spellings
from gwm_jax.mapping.state.columns import Part
from gwm_jax.methods.body.network import BodyNetwork
from gwm_jax.training.checkpoints import json_numbers

RIVALS = {"no_change": "no change", "linear": "a linear fit", "mlp": "a plain MLP"}
_HORIZONS = (1, 2, 5, 10, 20, 50)
_WINDOWS = 1000
_TOLD = 6  # parts, in the notes


def measure(trained: Trained) -> Metrics:
    """Under "errors": the `parts`, the `horizons`, and for each model (seeds, horizons, parts)."""
    data, network = trained.data, trained.models[0].network
    assert isinstance(network, BodyNetwork)
    longest = data.longest_run(trained.scored, _HORIZONS[-1], share=0.1)
    horizons, parts = [n for n in _HORIZONS if n <= longest], network.body.space.parts
    result: Metrics = {"model": [], **{name: [] for name in RIVALS}}
    for model, own in zip(trained.models, trained.scored, strict=True):
        rows = spread(data.run_starts(own, horizons[-1]), _WINDOWS) + np.c_[: horizons[-1]]
        first, scored = data.read(data.source[rows[0]]), np.array(horizons) - 1
        true = np.stack([data.read(data.target[each]) for each in rows[scored]])
        predicted = jax.device_get(model.call("rivals", first, data.action[rows]))
        predicted = {name: x[scored] for name, x in predicted.items()} | {"no_change": first[None]}
        for name, x in predicted.items():
            result[name].append(np.stack([error(p, x, true).mean(axis=1) for p in parts], axis=1))
    about = {
        "parts": [label(part, data.observations.columns) for part in parts],
        "horizons": horizons,
    }
    return {"errors": about | {name: json_numbers(values) for name, values in result.items()}}


def error(part: Part, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(...,) between vectors (..., D): a length in the log's units, or an angle in radians."""
    ends = [
        np.nan_to_num(each.astype(float), nan=np.inf).clip(-1e15, 1e15)
        for each in (predicted, true)
    ]
    if part.role in ("heading", "angle"):
        return np.abs(wrapped(np.subtract(*(spellings.angle(part, x) for x in ends))))
    if part.role in ("position", "vector", "line"):
        return np.linalg.norm(part.of(ends[0] - ends[1]), axis=-1)
    chord = np.linalg.norm(np.subtract(*(spellings.rotation(part, x) for x in ends)), axis=(-2, -1))
    return 2 * np.arcsin(np.minimum(chord / np.sqrt(8), 1))


def label(part: Part, names: Sequence[str]) -> str:
    return part.named(names) + " (rad)" * (part.role not in ("position", "vector", "line"))


def notes(errors: Metrics) -> Iterator[str]:
    at = min(len(errors["horizons"]), _HORIZONS.index(10) + 1) - 1
    steps = errors["horizons"][at]
    for n, part in enumerate(errors["parts"][:_TOLD]):
        cells = {
            name: np.array(errors[name], float)[:, at, n].mean() for name in ("model", *RIVALS)
        }
        rivals = ", ".join(f"{words} {cells[name]:.3g}" for name, words in RIVALS.items())
        yield f"After {steps} steps, the error in {part} is {cells['model']:.3g}; {rivals}."
