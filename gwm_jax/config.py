"""Every setting of a run. This module never imports JAX, so that flags parse at once."""

import dataclasses
import difflib
import itertools
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from gwm_jax.errors import InputError

MAX_MEMBERS = 1024
AGENTS = ("planner", "ddqn", "ddqn_flat", "ddqn_group")
OBJECT_MODELS = ("howm", "cswm_n", "cswm_k", "cswm_k_copied", "cwm_n", "monet_bm")
MODELS = ("group", "flat", "prae", "quessard", *OBJECT_MODELS)


SWEEPABLE = (
    "learning_rate",
    "temperature",
    "rollout_temperature",
    "volume_radius",
    "entropy_scale",
    "holdout",
)


@dataclasses.dataclass(frozen=True)
class Config:
    """The defaults are the recipe for worlds whose states repeat; see `recipes` for the others."""

    model: str = "group"
    preset: str = "default"
    latent: str = ""
    seeds: int = 1
    first_seed: int = 0
    restarts: int = 1
    steps: int = 2000

    # Data and evaluation.
    holdout: float = 0.1
    shared_split: bool = False
    split: str = "auto"
    actions: str = "auto"
    stack: int = 1
    candidates: int = 1000
    queries: int = 20_000
    online_rounds: int = 0
    online_warmup: int = 20

    # Networks.
    encoder: str = "mlp"
    encoder_width: int = 32
    image_height: int = 16
    image_width: int = 32
    step_width: int = 32
    step_layers: int = 1
    action_heads: bool = True
    embedded: bool = True
    moves: str = ""
    mask: bool = True

    # Object models.
    objects: int = 5
    actions_per_object: int = 4
    published_binding: bool = False
    edge_actions: bool = True
    layer_norm: bool = False
    negatives: str = "episode"
    slot_steps: int = 100
    slot_batch_size: int = 8
    slot_learning_rate: float = 0.2

    # The start.
    spectral_steps: int = 200
    constant_turns: bool = False
    read_rings: bool = False
    lift: float = 0.0

    # Batches.
    batch_size: int = 32
    run_length: int = 1
    horizon: int = 1

    # The objective.
    losses: dict[str, float] = dataclasses.field(
        default_factory=lambda: {
            "infonce": 1.0,
            "transition": 5.0,
            "volume": 1.0,
            "disentanglement": 0.1,
        }
    )
    distance: str = "squared"
    temperature: float = 1.0
    rollout_temperature: float = 1.0
    same_action: bool = True
    symmetric: bool = False
    volume_radius: float = 2.0
    entropy_scale: float = 1.0
    transition_ramp: float = 0.5

    # The optimiser.
    optimizer: str = "adamw"
    learning_rate: float = 1e-2
    schedule: str = "cosine"
    warmup: float = 0.0
    momentum: float = 0.9
    weight_decay: float = 0.3
    clip: float = 0.5

    # Scale.
    precision: str = "float32"
    batch_devices: int = 1
    window_megabytes: float = 400.0
    sweep: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _checked(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
        object.__setattr__(self, "sweep", {n: _swept(n, v) for n, v in self.sweep.items()})
        count = self.seeds * self.restarts * math.prod(map(len, self.sweep.values()))
        if count > MAX_MEMBERS:
            raise InputError(
                f"seeds × restarts × swept settings is {count}, over the limit of "
                f"{MAX_MEMBERS}. Make several runs, with different first_seed."
            )

    @property
    def seed_numbers(self) -> list[int]:
        """The seed of each of the run's models. A sweep has every seed once for each setting."""
        seeds = list(range(self.first_seed, self.first_seed + self.seeds))
        return seeds * math.prod(map(len, self.sweep.values()))

    @property
    def swept(self) -> list[dict[str, float]]:
        """The swept values of each of the run's models."""
        grid = itertools.product(*self.sweep.values(), range(self.seeds))
        return [dict(zip(self.sweep, values, strict=False)) for values in grid]

    def replace(self, changes: Mapping[str, Any]) -> "Config":
        """A copy with `changes`, which must all name settings."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                close = difflib.get_close_matches(name, names) or names
                raise InputError(f"There is no setting {name!r}. Try one of: {', '.join(close)}.")
        return dataclasses.replace(self, **changes)


_CHOICES = {
    "model": MODELS,
    "preset": ("default", "paper"),
    "split": ("auto", "pairs", "episodes", "time", "scenes"),
    "actions": ("auto", "discrete", "continuous"),
    "encoder": (
        "mlp",
        "strips",
        "paper_cnn",
        "pixel_slots",
        "slot_attention",
        "feature_maps",
        "monet",
    ),
    "negatives": ("episode", "scene", "batch"),
    "distance": ("l1", "l2", "squared"),
    "precision": ("float32", "bfloat16"),
    "optimizer": ("adamw", "rmsprop"),
    "schedule": ("cosine", "constant", "halving"),
}
_SHARES = {"holdout", "lift", "transition_ramp", "warmup", "momentum"}
_MAY_BE_ZERO = _SHARES | {
    "first_seed",
    "online_rounds",
    "online_warmup",
    "slot_steps",
    "spectral_steps",
    "weight_decay",
    "clip",
}
_KINDS = {int: numbers.Integral, float: numbers.Real, bool: bool, str: str}


def _swept(name: str, values: Any) -> list[float]:
    is_weight = name.startswith("losses.")
    if name not in SWEEPABLE and not is_weight:
        raise InputError(f"Cannot sweep {name!r}. Choose from {', '.join(SWEEPABLE)}, losses.NAME.")
    if not isinstance(values, Collection) or not len(values) or len(set(values)) < len(values):
        raise InputError(f"The sweep of {name} is {values!r}; give a list of distinct numbers.")
    values = [_checked(name, float, value) for value in values]
    if name == "holdout" and not all(values):
        raise InputError("A swept holdout must be above 0, or it has nothing to score.")
    return values


def _checked(name: str, kind: Any, value: Any) -> Any:
    """`value` as a plain Python value, if it is one that the setting can take."""
    if kind not in _KINDS:
        return value
    if not isinstance(value, _KINDS[kind]):
        raise InputError(f"{name} is {value!r}; it must be of type {kind.__name__}.")
    value = kind(value)
    if name in _CHOICES and value not in _CHOICES[name]:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(_CHOICES[name])}.")
    if name in _SHARES and not 0 <= value < 1:
        raise InputError(f"{name} is {value}; give a share of at least 0 and below 1.")
    may_be_zero = name in _MAY_BE_ZERO or name.startswith("losses.")
    if kind in (int, float) and not (0 < value < math.inf or (may_be_zero and value == 0)):
        least = "0 or more" if may_be_zero else "above 0"
        raise InputError(f"{name} is {value}; it must be finite and {least}.")
    return value
