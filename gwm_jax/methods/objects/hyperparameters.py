"""The settings that the object models share."""

import dataclasses

from gwm_jax.groups import LatentGroup
from gwm_jax.methods.base import Method
from gwm_jax.methods.objective import Objective
from gwm_jax.training.optimizers import Optimizer

LOSSES = {"transition": 1.0, "hinge": 1.0}


@dataclasses.dataclass(frozen=True)
class SlotEncoder:
    """The extractor's `name`, and the `width` of a step that reads all slots at once."""

    name: str = "feature_maps"
    width: int = 256


@dataclasses.dataclass(frozen=True)
class SlotTraining:
    """The slot encoder's own stage."""

    steps: int = 100
    batch_size: int = 8
    learning_rate: float = 0.2


@dataclasses.dataclass(frozen=True)
class Hyperparameters(Method):
    """docs/reference.md explains each."""

    preset: str = "default"
    latent: str | LatentGroup = "R4"
    encoder: SlotEncoder = SlotEncoder()
    objects: int = 5
    actions_per_object: int = 4
    step_width: int = 32
    layer_norm: bool = False
    edge_actions: bool = True

    slot_training: SlotTraining = SlotTraining()
    objective: Objective = Objective(LOSSES)
    optimizer: Optimizer = Optimizer(warmup=0.02, weight_decay=0.0, clip=1.0)
    steps: int = 3000
    batch_size: int = 128
    horizon: int = 1
    negatives: str = "episode"
