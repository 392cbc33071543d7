"""The flat names of settings, and the part on which each one lives.

Flags, `config=` and config.json use these names. This module never imports JAX, so that flags
parse at once.
"""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from gwm_jax.errors import InputError

Flat = Mapping[str, Any]
_Part = TypeVar("_Part")

AGENTS = ("planner", "ddqn", "ddqn_flat", "ddqn_group")
SWEEPABLE = (
    "learning_rate",
    "temperature",
    "rollout_temperature",
    "volume_radius",
    "entropy_scale",
    "holdout",
)


class Setting(NamedTuple):
    path: str  # from a run's `Settings`. A method that lacks it does not read the setting.
    idle: Any  # what a run then records. It gives the type too.
    choices: tuple[str, ...] = ()


_ENCODERS = (
    "mlp",
    "tiles",
    "pixels",
    "scan",
    "fan",
    "strips",
    "paper_cnn",
    "pixel_slots",
    "motion_slots",
    "slot_attention",
    "feature_maps",
    "monet",
)
TABLE = {
    "model": Setting("method.name", "group"),
    "preset": Setting("method.preset", "default", ("default", "paper")),
    "latent": Setting("method.latent", ""),
    "seeds": Setting("members.seeds", 1),
    "first_seed": Setting("members.first_seed", 0),
    "restarts": Setting("members.restarts", 1),
    "steps": Setting("method.steps", 2000),
    "holdout": Setting("holdout.share", 0.1),
    "shared_split": Setting("holdout.is_shared", False),
    "split": Setting(
        "holdout.kind", "auto", ("auto", "pairs", "episodes", "time", "tail", "scenes")
    ),
    "actions": Setting("actions", "auto", ("auto", "discrete", "continuous")),
    "stack": Setting("stack", 1),
    "memory": Setting("method.memory", "off", ("auto", "on", "off")),
    "belief": Setting("method.belief", "", ("", "histogram", "particles", "velocity", "scans")),
    "slips": Setting("method.slips", 0),
    "candidates": Setting("ranking.candidates", 1000),
    "queries": Setting("ranking.queries", 20_000),
    "online_rounds": Setting("online.rounds", 0),
    "online_warmup": Setting("online.warmup", 20),
    "encoder": Setting("method.encoder.name", "mlp", _ENCODERS),
    "encoder_width": Setting("method.encoder.width", 32),
    "tile": Setting("method.encoder.tile", 0),
    "image_height": Setting("method.image.height", 16),
    "image_width": Setting("method.image.width", 32),
    "step_width": Setting("method.step_width", 32),
    "step_layers": Setting("method.step_layers", 1),
    "action_heads": Setting("method.action_heads", True),
    "embedded": Setting("method.embedded", True),
    "moves": Setting("method.moves", ""),
    "mask": Setting("method.mask", True),
    "objects": Setting("method.objects", 5),
    "actions_per_object": Setting("method.actions_per_object", 4),
    "published_binding": Setting("method.published_binding", False),
    "pseudo_inverse": Setting("method.pseudo_inverse", True),
    "edge_actions": Setting("method.edge_actions", True),
    "layer_norm": Setting("method.layer_norm", False),
    "collisions": Setting("method.collisions", False),
    "bodies": Setting("method.bodies", ""),
    "pose_columns": Setting("method.pose_columns", ""),
    "relative": Setting("method.relative", True),
    "negatives": Setting("method.negatives", "episode", ("episode", "scene", "batch")),
    "slot_steps": Setting("method.slot_training.steps", 100),
    "slot_batch_size": Setting("method.slot_training.batch_size", 8),
    "slot_learning_rate": Setting("method.slot_training.learning_rate", 0.2),
    "spectral_steps": Setting("method.spectral.steps", 200),
    "spectral_learning_rate": Setting("method.spectral.learning_rate", 0.0),
    "loop_closure": Setting("method.spectral.loop_closure", False),
    "map_size": Setting("method.map_size", 0),
    "constant_turns": Setting("method.spectral.constant_turns", False),
    "read_rings": Setting("method.spectral.read_rings", False),
    "lift": Setting("method.lift", 0.0),
    "batch_size": Setting("method.batch_size", 32),
    "run_length": Setting("method.run_length", 1),
    "horizon": Setting("method.horizon", 1),
    "losses": Setting("method.objective.losses", {}),
    "distance": Setting("method.objective.distance", "squared", ("l1", "l2", "squared")),
    "temperature": Setting("method.objective.temperature", 1.0),
    "rollout_temperature": Setting("method.objective.rollout_temperature", 1.0),
    "same_action": Setting("method.objective.same_action", True),
    "symmetric": Setting("method.objective.symmetric", False),
    "volume_radius": Setting("method.objective.volume_radius", 2.0),
    "entropy_scale": Setting("method.objective.entropy_scale", 1.0),
    "transition_ramp": Setting("method.transition_ramp", 0.5),
    "optimizer": Setting("method.optimizer.name", "adamw", ("adamw", "rmsprop")),
    "learning_rate": Setting("method.optimizer.learning_rate", 1e-2),
    "schedule": Setting("method.optimizer.schedule", "cosine", ("cosine", "constant", "halving")),
    "warmup": Setting("method.optimizer.warmup", 0.0),
    "momentum": Setting("method.optimizer.momentum", 0.9),
    "weight_decay": Setting("method.optimizer.weight_decay", 0.3),
    "clip": Setting("method.optimizer.clip", 0.5),
    "precision": Setting("method.precision", "float32", ("float32", "bfloat16")),
    "batch_devices": Setting("members.batch_devices", 1),
    "window_megabytes": Setting("method.window_megabytes", 400.0),
    "sweep": Setting("members.sweep", {}),
}
IDLE = {name: setting.idle for name, setting in TABLE.items()}

_SHARES = {"holdout", "lift", "transition_ramp", "warmup", "momentum"}
_MAY_BE_ZERO = _SHARES | {
    "first_seed",
    "online_rounds",
    "online_warmup",
    "map_size",
    "slips",
    "tile",
    "slot_steps",
    "spectral_learning_rate",
    "spectral_steps",
    "weight_decay",
    "clip",
}
_KINDS = {int: numbers.Integral, float: numbers.Real, bool: bool, str: str}


def checked(flat: Flat, others: Collection[str] = ()) -> dict[str, Any]:
    """`flat` as plain Python values. Each must be one of the table's, or of `others`."""
    for name in flat:
        if name not in TABLE and name not in others:
            known = list(dict.fromkeys([*TABLE, *others]))
            close = difflib.get_close_matches(name, known) or known
            raise InputError(f"There is no setting {name!r}. Try one of: {', '.join(close)}.")
    return {n: _checked(n, type(IDLE[n]), v) if n in TABLE else v for n, v in flat.items()}


def value_at(part: object, path: str) -> Any:
    """What a dotted path of dataclass fields leads to. KeyError if it leads nowhere."""
    for name in path.split("."):
        if name not in field_names(part):
            raise KeyError(path)
        part = getattr(part, name)
    return part


def with_value(part: _Part, path: str, value: object) -> _Part:
    """A copy of nested dataclasses, changed at `path`."""
    name, _, rest = path.partition(".")
    value = with_value(getattr(part, name), rest, value) if rest else value
    return dataclasses.replace(part, **{name: value})  # type: ignore[type-var]


def has_path(part: object, path: str) -> bool:
    try:
        value_at(part, path)
    except KeyError:
        return False
    return True


def field_names(part: object) -> list[str]:
    is_instance = dataclasses.is_dataclass(part) and not isinstance(part, type)
    return [field.name for field in dataclasses.fields(part) if field.init] if is_instance else []  # type: ignore[arg-type]


def _swept(name: str, values: Any) -> list[float]:
    if name not in SWEEPABLE and not name.startswith("losses."):
        raise InputError(f"Cannot sweep {name!r}. Choose from {', '.join(SWEEPABLE)}, losses.NAME.")
    if not isinstance(values, Collection) or not len(values) or len(set(values)) < len(values):
        raise InputError(f"The sweep of {name} is {values!r}; give a list of distinct numbers.")
    values = [_checked(name, float, value) for value in values]
    if name == "holdout" and not all(values):
        raise InputError("A swept holdout must be above 0, or it has nothing to score.")
    return values


def _checked(name: str, kind: type, value: Any) -> Any:
    """`value` as a plain Python value, if it is one that the setting can take."""
    is_of_kind = isinstance(value, _KINDS.get(kind, Mapping))
    if not is_of_kind:
        raise InputError(f"{name} is {value!r}; it must be of type {kind.__name__}.")
    if name == "sweep":
        return {each: _swept(each, values) for each, values in value.items()}
    if name == "losses":
        if wrong := [
            n for n, w in value.items() if not isinstance(w, numbers.Real) or not math.isfinite(w)
        ]:
            raise InputError(
                f"The loss {wrong[0]!r} has the weight {value[wrong[0]]!r}; give a number."
            )
        return {each: float(weight) for each, weight in value.items()}
    value, choices = kind(value), TABLE[name].choices if name in TABLE else ()
    if choices and value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}.")
    if name in _SHARES and not 0 <= value < 1:
        raise InputError(f"{name} is {value}; give a share of at least 0 and below 1.")
    may_be_zero = name in _MAY_BE_ZERO or name.startswith("losses.")
    if kind in (int, float) and not (0 < value < math.inf or (may_be_zero and value == 0)):
        least = "0 or more" if may_be_zero else "above 0"
        raise InputError(f"{name} is {value}; it must be finite and {least}.")
    return value
