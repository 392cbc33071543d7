"""Small world models whose latent space is a group.

Names load on first use, so importing this package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gwm_jax import control, groups, jax_envs, losses, mapping, methods, metrics, nets
    from gwm_jax.control.planning import planner
    from gwm_jax.data import Transitions, load_data, save_data
    from gwm_jax.envs import World
    from gwm_jax.errors import InputError
    from gwm_jax.evaluation.nearest import nearest_frames
    from gwm_jax.mapping.discover import build_map, discover
    from gwm_jax.methods.group.learner import learner
    from gwm_jax.models.belief import Belief
    from gwm_jax.models.world_model import WorldModel
    from gwm_jax.runs.agents import run_agent
    from gwm_jax.runs.ensemble import ensemble
    from gwm_jax.runs.progress import Progress
    from gwm_jax.runs.saving import save
    from gwm_jax.runs.stored import Run, encode, evaluate, load
    from gwm_jax.runs.train import train

__all__ = [
    "Belief",
    "InputError",
    "Progress",
    "Run",
    "Transitions",
    "World",
    "WorldModel",
    "build_map",
    "control",
    "discover",
    "encode",
    "ensemble",
    "evaluate",
    "groups",
    "jax_envs",
    "learner",
    "load",
    "load_data",
    "losses",
    "mapping",
    "methods",
    "metrics",
    "nearest_frames",
    "nets",
    "planner",
    "run_agent",
    "save",
    "save_data",
    "train",
]

_HOMES = {
    "Belief": "models.belief",
    "InputError": "errors",
    "Progress": "runs.progress",
    "Run": "runs.stored",
    "Transitions": "data",
    "World": "envs",
    "WorldModel": "models.world_model",
    "build_map": "mapping.discover",
    "discover": "mapping.discover",
    "encode": "runs.stored",
    "ensemble": "runs.ensemble",
    "evaluate": "runs.stored",
    "learner": "methods.group.learner",
    "load": "runs.stored",
    "load_data": "data",
    "nearest_frames": "evaluation.nearest",
    "planner": "control.planning",
    "run_agent": "runs.agents",
    "save": "runs.saving",
    "save_data": "data",
    "train": "runs.train",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
