"""The settings that suit a data set, and the published ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gwm_jax.config import OBJECT_MODELS, Config
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import infer_kind

# States that never repeat lie close together, so the contrast must be sharp, and it takes
# rollouts to tell a straight geometry from one that is only locally right.
_CONTINUOUS_STATES = {
    "steps": 2000,
    "spectral_steps": 400,
    "encoder_width": 128,
    "step_width": 64,
    "step_layers": 2,
    "batch_size": 480,
    "run_length": 15,
    "horizon": 12,
    "losses": {
        "infonce": 1.0,
        "rollout": 1.0,
        "transition": 1.0,
        "volume": 1.0,
        "disentanglement": 0.5,
    },
    "distance": "l2",
    "temperature": 0.1,
    "rollout_temperature": 0.2,
    "symmetric": True,
    "volume_radius": 1.0,
    "lift": 0.3,
    "constant_turns": True,
    "learning_rate": 3e-3,
    "warmup": 0.02,
    "clip": 1.0,
}
_IMAGES = {"encoder": "strips", "encoder_width": 128, "learning_rate": 3e-3}

# The paper leaves the temperature, the volume's radius, the momentum and the distance open. These
# have the best mean over both worlds in `experiments.paper_search`.
_PAPER = {
    "steps": 50_000,
    "batch_size": 64,
    "online_warmup": 0,
    "action_heads": False,
    "embedded": False,
    "mask": False,
    "spectral_steps": 0,
    "losses": {"infonce": 1.0, "volume": 1.0, "disentanglement": 1.0},
    "distance": "l2",
    "volume_radius": 4.0,
    "transition_ramp": 0.0,
    "optimizer": "rmsprop",
    "learning_rate": 1e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
}
_PAPER_IMAGES = {"encoder": "paper_cnn", "step_layers": 3, "batch_size": 200}


_BASELINES: dict[str, dict[str, Any]] = {
    "prae": {"latent": "R50", "batch_size": 64, "losses": {"transition": 1.0, "hinge": 1.0}},
    "quessard": {"latent": "R4", "horizon": 5, "batch_size": 64, "losses": {"reconstruction": 1.0}},
}
_PLAIN_ADAM = {"schedule": "constant", "weight_decay": 0.0, "clip": 0.0}
_PAPER_BASELINES = {
    "prae": _PLAIN_ADAM | {"steps": 9766, "batch_size": 1024, "learning_rate": 1e-3},
    "quessard": _PLAIN_ADAM | {"steps": 3000, "batch_size": 16},
}

_OBJECTS: dict[str, Any] = {
    "latent": "R4",
    "steps": 3000,
    "candidates": 10_000,
    "queries": 2000,
    "encoder": "feature_maps",
    "encoder_width": 256,
    "step_width": 32,
    "batch_size": 128,
    "losses": {"transition": 1.0, "hinge": 1.0},
    "learning_rate": 1e-2,
    "warmup": 0.02,
    "weight_decay": 0.0,
    "clip": 1.0,
}
_OBJECTS_BY_MODEL: dict[str, dict[str, Any]] = {
    "howm": {"encoder": "pixel_slots", "losses": {"transition": 1.0, "hinge": 1.0, "binding": 1.0}},
    "monet_bm": {"batch_size": 32, "slot_steps": 1000, "slot_learning_rate": 2e-3},
}
# Each comparison is a matching, so 10,000 candidates are out of reach.
_MONET = {"encoder": "monet", "candidates": 100, "queries": 100}
# Steps are the published epochs over 100,000 transitions.
_PAPER_CSWM = {
    "latent": "R2",
    "steps": 9766,
    "encoder_width": 512,
    "step_width": 512,
    "layer_norm": True,
    "edge_actions": False,
    "batch_size": 1024,
    "negatives": "batch",
    "learning_rate": 5e-4,
    "schedule": "constant",
    "warmup": 0.0,
    "clip": 0.0,
    "slot_steps": 78_125,
    "slot_batch_size": 256,
    "slot_learning_rate": 1e-3,
}
_PAPER_HOWM = {
    "latent": "R4",
    "steps": 1954,
    "encoder": "slot_attention",
    "published_binding": True,
    "batch_size": 5120,
    "negatives": "scene",
    "learning_rate": 3e-3,
    "schedule": "halving",
    "warmup": 0.05,
}


def resolve(data: Indexed, chosen: Mapping[str, Any]) -> Config:
    """The recipe for `data` under the user's `chosen` settings, with nothing left on "auto"."""
    shows_objects = data.scene is not None and data.observations.is_image
    asked = Config(model="howm" if shows_objects else "group").replace(chosen)
    natural_split = infer_kind(data)
    split = natural_split if asked.split == "auto" else asked.split
    settings: dict[str, Any] = {"model": asked.model, "holdout": 0.1 if split == "pairs" else 0.2}
    if asked.model in OBJECT_MODELS:
        settings |= _for_objects(data, asked, chosen)
    elif asked.model in _BASELINES:
        settings |= _BASELINES[asked.model]
        settings |= _PAPER_BASELINES[asked.model] if asked.preset == "paper" else {}
        if asked.model == "prae" and data.reward is not None:
            settings["losses"] = settings["losses"] | {"reward": 1.0}
    else:
        settings |= _for_groups(data, asked, natural_split == "pairs")
    losses = settings["losses"] | dict(chosen.get("losses", {}))
    losses |= {n.removeprefix("losses."): max(v) for n, v in asked.sweep.items() if "." in n}
    return Config().replace(
        settings
        | dict(chosen)
        | {
            "split": split,
            "actions": "discrete" if data.actions.is_discrete else "continuous",
            "losses": {name: weight for name, weight in losses.items() if weight},
        }
    )


def _for_groups(data: Indexed, asked: Config, states_repeat: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"losses": Config().losses}
    if asked.preset == "paper":
        settings |= _PAPER | (_PAPER_IMAGES if data.observations.has_pixels else {})
        # The paper restricts negatives only when disentanglement is on.
        settings["same_action"] = bool(asked.moves)
    else:
        settings |= {} if states_repeat else _CONTINUOUS_STATES
        settings["read_rings"] = asked.embedded and not (
            states_repeat or data.observations.has_pixels
        )
        settings |= _IMAGES if data.observations.has_pixels else {}
    columns = {"reward": data.reward, "termination": data.terminal}
    heads = {name: 1.0 for name, column in columns.items() if column is not None}
    return settings | {"losses": settings["losses"] | heads}


def _for_objects(data: Indexed, asked: Config, chosen: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = _OBJECTS | (_MONET if asked.model == "monet_bm" else {})
    if asked.preset == "paper":
        settings |= _PAPER_CSWM | (_PAPER_HOWM if asked.model == "howm" else {})
        # A run that is cut short has its first stage cut alike.
        settings["slot_steps"] *= min(1, chosen.get("steps", math.inf) / settings["steps"])
        settings["slot_steps"] = math.ceil(settings["slot_steps"])
    else:
        settings |= _OBJECTS_BY_MODEL.get(asked.model, {})
    if data.actions.is_discrete:
        moved = np.array(data.actions.codes())[data.action] // asked.actions_per_object
        scene = np.zeros(len(data)) if data.scene is None else data.scene
        scenes = np.unique(np.column_stack([scene, moved]), axis=0)[:, 0]
        settings["objects"] = int(np.unique(scenes, return_counts=True)[1].max())
    return settings
