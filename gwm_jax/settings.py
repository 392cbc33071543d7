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
    kind: type
    choices: tuple[str, ...] = ()


_ENCODERS = (
    "mlp",
    "tiles",
    "pixels",
    "scan",
    "fan",
    "strips",
    "keypoints",
    "paper_cnn",
    "pixel_slots",
    "motion_slots",
    "slot_attention",
    "feature_maps",
    "monet",
)
TABLE = {
    "model": Setting("method.name", str),
    "preset": Setting("method.preset", str, ("default", "paper")),
    "latent": Setting("method.latent", str),
    "seeds": Setting("members.seeds", int),
    "first_seed": Setting("members.first_seed", int),
    "restarts": Setting("members.restarts", int),
    "steps": Setting("method.steps", int),
    "holdout": Setting("holdout.share", float),
    "shared_split": Setting("holdout.is_shared", bool),
    "trained_rows": Setting("holdout.trained_rows", int),
    "split": Setting("holdout.kind", str, ("auto", "pairs", "episodes", "time", "tail", "scenes")),
    "actions": Setting("actions", str, ("auto", "discrete", "continuous")),
    "stack": Setting("stack", int),
    "memory": Setting("method.memory", str, ("auto", "on", "off")),
    "belief": Setting("method.belief", str, ("", "histogram", "particles", "velocity", "scans")),
    "slips": Setting("method.slips", int),
    "candidates": Setting("ranking.candidates", int),
    "queries": Setting("ranking.queries", int),
    "online_rounds": Setting("online.rounds", int),
    "online_warmup": Setting("online.warmup", int),
    "encoder": Setting("method.encoder.name", str, _ENCODERS),
    "encoder_width": Setting("method.encoder.width", int),
    "tile": Setting("method.encoder.tile", int),
    "image_height": Setting("method.image.height", int),
    "image_width": Setting("method.image.width", int),
    "step_width": Setting("method.step_width", int),
    "step_layers": Setting("method.step_layers", int),
    "action_heads": Setting("method.action_heads", bool),
    "embedded": Setting("method.embedded", bool),
    "moves": Setting("method.moves", str),
    "mask": Setting("method.mask", bool),
    "objects": Setting("method.objects", int),
    "actions_per_object": Setting("method.actions_per_object", int),
    "published_binding": Setting("method.published_binding", bool),
    "pseudo_inverse": Setting("method.pseudo_inverse", bool),
    "edge_actions": Setting("method.edge_actions", bool),
    "layer_norm": Setting("method.layer_norm", bool),
    "collisions": Setting("method.collisions", bool),
    "bodies": Setting("method.bodies", str),
    "pose_columns": Setting("method.pose_columns", str),
    "symmetries": Setting("method.symmetries", str),
    "lag": Setting("method.lag", int),
    "cell": Setting("method.cell", int),
    "reach": Setting("method.reach", int),
    "kinds": Setting("method.kinds", int),
    "rewrites": Setting("method.rewrites", bool),
    "finder_steps": Setting("method.finder_steps", int),
    "relative": Setting("method.relative", bool),
    "negatives": Setting("method.negatives", str, ("episode", "scene", "batch")),
    "slot_steps": Setting("method.slot_training.steps", int),
    "slot_batch_size": Setting("method.slot_training.batch_size", int),
    "slot_learning_rate": Setting("method.slot_training.learning_rate", float),
    "spectral_steps": Setting("method.spectral.steps", int),
    "spectral_learning_rate": Setting("method.spectral.learning_rate", float),
    "loop_closure": Setting("method.spectral.loop_closure", bool),
    "map_size": Setting("method.map_size", int),
    "constant_turns": Setting("method.spectral.constant_turns", bool),
    "read_rings": Setting("method.spectral.read_rings", bool),
    "lift": Setting("method.lift", float),
    "batch_size": Setting("method.batch_size", int),
    "run_length": Setting("method.run_length", int),
    "horizon": Setting("method.horizon", int),
    "losses": Setting("method.objective.losses", dict),
    "distance": Setting("method.objective.distance", str, ("l1", "l2", "squared")),
    "temperature": Setting("method.objective.temperature", float),
    "rollout_temperature": Setting("method.objective.rollout_temperature", float),
    "same_action": Setting("method.objective.same_action", bool),
    "symmetric": Setting("method.objective.symmetric", bool),
    "volume_radius": Setting("method.objective.volume_radius", float),
    "entropy_scale": Setting("method.objective.entropy_scale", float),
    "transition_ramp": Setting("method.transition_ramp", float),
    "optimizer": Setting("method.optimizer.name", str, ("adamw", "rmsprop")),
    "learning_rate": Setting("method.optimizer.learning_rate", float),
    "schedule": Setting("method.optimizer.schedule", str, ("cosine", "constant", "halving")),
    "warmup": Setting("method.optimizer.warmup", float),
    "momentum": Setting("method.optimizer.momentum", float),
    "weight_decay": Setting("method.optimizer.weight_decay", float),
    "clip": Setting("method.optimizer.clip", float),
    "precision": Setting("method.precision", str, ("float32", "bfloat16")),
    "batch_devices": Setting("members.batch_devices", int),
    "window_megabytes": Setting("method.window_megabytes", float),
    "sweep": Setting("members.sweep", dict),
}

_SHARES = {"holdout", "lift", "transition_ramp", "warmup", "momentum"}
_MAY_BE_ZERO = _SHARES | {
    "first_seed",
    "trained_rows",
    "online_rounds",
    "online_warmup",
    "map_size",
    "slips",
    "lag",
    "kinds",
    "tile",
    "slot_steps",
    "spectral_learning_rate",
    "spectral_steps",
    "weight_decay",
    "clip",
}
_KINDS = {int: numbers.Integral, float: numbers.Real, bool: bool, str: str}


def require_known(names: Collection[str], others: Collection[str] = ()) -> None:
    """Each must be one of the table's, or of `others`."""
    for name in names:
        if name not in TABLE and name not in others:
            known = list(dict.fromkeys([*TABLE, *others]))
            close = difflib.get_close_matches(name, known) or known
            raise InputError(f"There is no setting {name!r}. Try one of: {', '.join(close)}.")


def checked(flat: Flat, others: Collection[str] = ()) -> dict[str, Any]:
    """`flat` as plain Python values, if each is one that its setting can take."""
    require_known(flat, others)
    return {n: _checked(n, TABLE[n].kind, v) if n in TABLE else v for n, v in flat.items()}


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
