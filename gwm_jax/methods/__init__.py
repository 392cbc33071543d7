"""Model families, and what it takes to write one. docs/extending.md has an example."""

import importlib

from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.methods.base import Method, Traits
from gwm_jax.methods.survey import Choice, Prepared, Survey, Unsuited
from gwm_jax.models.network import Network
from gwm_jax.nets.own_encoders import Frozen
from gwm_jax.training.phase import Inputs, Outcome, Phase
from gwm_jax.training.problem import Batch, Problem, Training

__all__ = [
    "Batch",
    "Choice",
    "Dataset",
    "Frozen",
    "Inputs",
    "Method",
    "Network",
    "Outcome",
    "Phase",
    "Prepared",
    "Problem",
    "Survey",
    "Training",
    "Traits",
    "Unsuited",
    "named",
]

# Each is a folder beside this file, which no other code imports.
_FAMILIES = ("group", "belief", "body", "scene", "objects", "rigid", "baselines")

BUILT_IN: dict[str, Method] = {
    name: method
    for family in _FAMILIES
    for name, method in importlib.import_module(f"{__name__}.{family}").METHODS.items()
}


def named(name: str) -> Method:
    """The built-in method that `--model=name` stands for.

    Example:
        >>> import gwm_jax as gwm
        >>> gwm.methods.named("howm").batch_size
        128
    """
    if name not in BUILT_IN:
        raise InputError(f"model is {name!r}; choose from {', '.join(BUILT_IN)}.")
    return BUILT_IN[name]


def name_of(method: Method) -> str | None:
    """The name of a built-in method, whatever its settings; None for a user's own."""
    return next((name for name, each in BUILT_IN.items() if type(each) is type(method)), None)
