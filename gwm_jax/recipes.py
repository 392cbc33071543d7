"""The settings that suit a data set, and the published ones."""

from collections.abc import Mapping
from typing import Any

from gwm_jax.config import Config
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import infer_kind

# States that never repeat lie close together, so the contrast must be sharp, and it takes
# rollouts to tell a straight geometry from one that is only locally right.
_CONTINUOUS_STATES = {
    "steps": 3000,
    "spectral_steps": 400,
    "encoder_width": 128,
    "step_width": 64,
    "step_layers": 2,
    "batch_size": 480,
    "run_length": 15,
    "horizon": 12,
    "losses": {"infonce": 1.0, "rollout": 1.0, "volume": 1.0},
    "distance": "l2",
    "temperature": 0.1,
    "rollout_temperature": 0.2,
    "symmetric": True,
    "volume_radius": 1.0,
    "lift": 0.3,
    "constant_turns": True,
    "learning_rate": 3e-3,
    "warmup": 0.02,
    "weight_decay": 0.0,
    "clip": 1.0,
}
_IMAGES = {"encoder": "strips", "encoder_width": 128, "learning_rate": 3e-3}

# The paper leaves the temperature, the volume's radius, the momentum and the distance open.
_PAPER = {
    "steps": 50_000,
    "online_warmup": 0,
    "action_heads": False,
    "embedded": False,
    "mask": False,
    "spectral_steps": 0,
    "losses": {"infonce": 1.0, "volume": 1.0, "disentanglement": 1.0},
    "distance": "l2",
    "volume_radius": 1.0,
    "transition_ramp": 0.0,
    "optimizer": "rmsprop",
    "learning_rate": 1e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
}
_PAPER_IMAGES = {"encoder": "paper_cnn", "step_layers": 3, "batch_size": 200}


def resolve(data: Indexed, chosen: Mapping[str, Any]) -> Config:
    """The recipe for `data` under the user's `chosen` settings, with nothing left on "auto"."""
    asked = Config().replace(chosen)
    natural_split = infer_kind(data)
    split = natural_split if asked.split == "auto" else asked.split
    settings: dict[str, Any] = {"holdout": 0.1 if split == "pairs" else 0.2}
    if asked.preset == "paper":
        settings |= _PAPER | (_PAPER_IMAGES if data.observations.is_image else {})
        # The paper restricts negatives only when disentanglement is on.
        settings["same_action"] = bool(asked.moves)
    else:
        settings |= {} if natural_split == "pairs" else _CONTINUOUS_STATES
        settings |= _IMAGES if data.observations.is_image else {}
    heads = {"reward": data.reward, "termination": data.terminal}
    losses = settings.get("losses", Config().losses)
    losses = losses | {name: 1.0 for name, column in heads.items() if column is not None}
    losses = losses | dict(chosen.get("losses", {}))
    return Config().replace(
        settings
        | dict(chosen)
        | {
            "split": split,
            "actions": "discrete" if data.actions.is_discrete else "continuous",
            "losses": {name: weight for name, weight in losses.items() if weight},
        }
    )
