"""HOWM (Zhao et al. 2022) and its baselines, as choices of parts for one network."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import numpy as np

from gwm_jax.control.mpc import MPC
from gwm_jax.control.policy import Planner
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.methods.base import Traits, latent_group
from gwm_jax.methods.objects import (
    baseline_extractors,
    dynamics,
    equivariance,
    latents,
    phases,
    slot_choice,
)
from gwm_jax.methods.objects.beam import Beam
from gwm_jax.methods.objects.binding import ObjectsChoose, SlotsChoose
from gwm_jax.methods.objects.extractor import Extractor
from gwm_jax.methods.objects.hyperparameters import (
    LOSSES,
    Hyperparameters,
    SlotEncoder,
    SlotTraining,
)
from gwm_jax.methods.objects.motion_slots import MotionSlots
from gwm_jax.methods.objects.network import ObjectNetwork
from gwm_jax.methods.objects.pixel_slots import PixelSlots
from gwm_jax.methods.objects.slot_attention import SlotAttention
from gwm_jax.methods.survey import Choice, Prepared, Survey
from gwm_jax.nets.encoders import ImageSize, Preprocess
from gwm_jax.settings import Flat
from gwm_jax.training.problem import Problem, Training

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture

_LOG = logging.getLogger(__name__)
_EXTRACTORS: dict[str, type[Extractor]] = {
    "pixel_slots": PixelSlots,
    "motion_slots": MotionSlots,
    "slot_attention": SlotAttention,
    "feature_maps": baseline_extractors.FeatureMaps,
    "monet": baseline_extractors.Monet,
}
_SIGMA = 0.5  # of C-SWM's energy
_LARGEST = ImageSize(64, 64)
_PLANNER = MPC(horizon=6)
_MOTION_SLOTS = {"slot_steps": 2500, "slot_batch_size": 16, "slot_learning_rate": 5e-3}
_QUICK_STEPS = 1500
_FIRST_STEPS = 0.1  # large ones can flatten an axis of the latent for good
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
    "collisions": False,
    "batch_size": 5120,
    "negatives": "scene",
    "learning_rate": 3e-3,
    "schedule": "halving",
    "warmup": 0.05,
}


@dataclasses.dataclass(frozen=True)
class CswmN(Hyperparameters):
    """Σ_N-CSWM: a slot for each library object, and a graph network. The others change its parts.

    docs/objects.md describes each.
    """

    traits: ClassVar[Traits] = Traits(
        reads_sweeps=True, takes_world_settings=True, scored_segment=phases.SEGMENT
    )
    _copies_action: ClassVar[bool] = False
    _space: ClassVar[type[latents.AlignedSlots]] = latents.AlignedSlots
    _own_defaults: ClassVar[Flat] = {}
    _paper: ClassVar[Flat] = _PAPER_CSWM

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> ObjectNetwork:
        if not observations.is_image or not actions.is_discrete:
            raise InputError("An object model needs images and discrete actions. Use 'group'.")
        if self.encoder.name not in _EXTRACTORS:
            raise InputError(f"An object model takes one of the encoders {', '.join(_EXTRACTORS)}.")
        codes, slot = actions.codes(), latent_group(self.latent)
        library = max(codes) // self.actions_per_object + 1
        slots, binder = self._slots(library), self._binder(library)
        is_published = isinstance(binder, ObjectsChoose)
        # As published, the energy is a mean over rows, which fades as the library grows.
        rows = (library if is_published else slots) if self.preset == "paper" else 1
        is_pretrained, raw_size = self.encoder.name != "feature_maps", slot.embedded().raw_size
        block = dynamics.Block(self.step_width, raw_size, self.layer_norm)
        extractor: Any = _EXTRACTORS[self.encoder.name]
        return ObjectNetwork(
            group=self._space(slot, (2 * _SIGMA**2 * rows) ** -0.5, self._inverts()),
            preprocess=Preprocess.to_fit(observations, _LARGEST),
            extractor=extractor(slots, library) if extractor.reads_moves else extractor(slots),
            to_raw=nn.Dense(raw_size) if is_pretrained else block,
            binder=binder,
            step=self._step(slot.step_size),
            collisions=self._collisions(),
            action_codes=codes,
            library=library,
            per_object=self.actions_per_object,
            copies_action=self._copies_action,
            is_pretrained=is_pretrained,
        )

    def training(self, network: ObjectNetwork, problem: Problem) -> Training:  # type: ignore[override]
        return phases.training(self, network, problem)

    def planner(self) -> Planner:
        return _PLANNER

    def diagnostics(self, trained: Trained) -> Metrics:
        return equivariance.measure(trained)

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        from gwm_jax.methods.objects import pictures  # matplotlib takes a second to import

        return pictures.pictures(trained)

    def _slots(self, library: int) -> int:
        return library

    def _binder(self, library: int) -> SlotsChoose | ObjectsChoose | None:
        return None

    def _step(self, size: int) -> nn.Module:
        return dynamics.GraphStep(self.step_width, size, self.layer_norm, self.edge_actions)

    def _inverts(self) -> bool:
        return False

    def _collisions(self) -> dynamics.Collisions | None:
        return None

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        settings = {"candidates": 10_000, "queries": 2000, "losses": LOSSES, **self._own_defaults}
        yield Choice(settings, "These are the model's own losses, parts and ranking.")
        if self.encoder.name == "motion_slots":
            yield Choice(_MOTION_SLOTS, "Slots take longer to learn from motion.")
        if self.preset == "paper":
            # A run that is cut short has its first stage cut alike.
            share = min(1, chosen.get("steps", math.inf) / self._paper["steps"])
            slot_steps = math.ceil(self._paper["slot_steps"] * share)
            settings = {"losses": LOSSES, **self._paper, "slot_steps": slot_steps}
            yield Choice(settings, "The settings are the paper's.")
        if data.actions.is_discrete:
            moved = np.array(data.actions.codes())[data.action] // self.actions_per_object
            scene = np.zeros(len(data)) if data.scene is None else data.scene
            scenes = np.unique(np.column_stack([scene, moved]), axis=0)[:, 0]
            count = int(np.unique(scenes, return_counts=True)[1].max())
            yield Choice({"objects": count}, "That is the most that move in one scene.")

    def unread(self, observations: ObservationFormat) -> set[str]:
        unread = self.objective.unread() | self.optimizer.unread() | {"encoder_width", "objects"}
        is_pretrained = self.encoder.name != "feature_maps"
        return (
            unread
            if is_pretrained
            else unread | {"slot_steps", "slot_batch_size", "slot_learning_rate"}
        )


@dataclasses.dataclass(frozen=True)
class Howm(CswmN):
    """A few slots, and a learned binding of them to the library's N objects."""

    _own_defaults: ClassVar[Flat] = {
        "losses": LOSSES | {"binding": 1.0},
    }
    _paper: ClassVar[Flat] = _PAPER_CSWM | _PAPER_HOWM

    encoder: SlotEncoder = SlotEncoder("pixel_slots")
    published_binding: bool = False
    pseudo_inverse: bool = False  # two slots often share an object, which makes it singular
    collisions: bool = True

    def _inverts(self) -> bool:
        return self.published_binding and self.pseudo_inverse

    def _slots(self, library: int) -> int:
        # The spare one is for the background, which has no heat map.
        return (
            min(self.objects, library) if self.encoder.name == "motion_slots" else self.objects + 1
        )

    def _step(self, size: int) -> nn.Module:
        step = super()._step(size)
        return step.clone(gain=_FIRST_STEPS) if self._collisions() else step

    def _collisions(self) -> dynamics.Collisions | None:
        # It must know which slot is acted on, and slots that stay put between frames.
        is_able = not self.published_binding and self.encoder.name != "feature_maps"
        return dynamics.Collisions(self.step_width) if self.collisions and is_able else None

    def planner(self) -> Planner:
        # Without collisions, it would count on moves that fail, and try them for ever.
        return Beam() if self._collisions() else _PLANNER

    def suits(self, data: Dataset) -> str | None:
        has_scenes = data.scene is not None and data.observations.is_image
        return "The log has pictures of scenes with different objects." if has_scenes else None

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        yield from super().defaults(data, chosen)
        is_usual = self.preset != "paper" and not self.published_binding
        if is_usual and self.encoder.name == "pixel_slots" and chosen.get("collisions", True):
            yield Choice(
                {"steps": _QUICK_STEPS}, "Exact slots and learned collisions train quickly."
            )

    def prepare(self, survey: Survey) -> Prepared:
        """Whether slots must be learned from motion, as the quick encoder's priors fail."""
        is_open = self.preset != "paper" and "encoder" not in survey.chosen
        if not is_open or not survey.data.observations.is_image:
            return Prepared()
        rows, choices = survey.common_rows()
        if broken := slot_choice.broken_prior(survey.data.subset(rows)):
            reason = f"Slots are learned from motion, which takes longer, because {broken}."
            _LOG.info(reason)
            settings = {"encoder": "motion_slots", "steps": CswmN.steps, **_MOTION_SLOTS}
            choices.append(Choice(survey.unless_chosen(settings), reason))
        return Prepared(choices=choices)

    def _binder(self, library: int) -> SlotsChoose | ObjectsChoose:
        if self.published_binding:
            return ObjectsChoose(library, self.actions_per_object)
        return SlotsChoose(library)

    def unread(self, observations: ObservationFormat) -> set[str]:
        return super().unread(observations) - {"objects"}


@dataclasses.dataclass(frozen=True)
class CswmK(CswmN):
    """Σ_K-CSWM: actions name an object by its rank in the scene."""

    def preprocess(self, data: Transitions) -> Transitions:
        """Renumbers objects by their rank among those that the data moves in the same scene."""
        if data.scene is None:
            return data
        chosen, kind = np.divmod(
            data.action.reshape(len(data)).astype(np.int64), self.actions_per_object
        )
        present, row = np.unique(np.column_stack([data.scene, chosen]), axis=0, return_inverse=True)
        rank = np.arange(len(present)) - np.searchsorted(present[:, 0], present[:, 0])
        return data.replace(action=rank[row.reshape(-1)] * self.actions_per_object + kind)


@dataclasses.dataclass(frozen=True)
class CswmKCopied(CswmN):
    """K slots, each of which is given the whole action."""

    _copies_action: ClassVar[bool] = True

    def _slots(self, library: int) -> int:
        return self.objects

    def unread(self, observations: ObservationFormat) -> set[str]:
        return super().unread(observations) - {"objects"}


@dataclasses.dataclass(frozen=True)
class CwmN(CswmN):
    """C-WM: one flat network over all slots, with no symmetry."""

    def _step(self, size: int) -> nn.Module:
        return dynamics.FlatStep(self.encoder.width, size, self.layer_norm)

    def unread(self, observations: ObservationFormat) -> set[str]:
        return super().unread(observations) - {"encoder_width"} | {"edge_actions"}


@dataclasses.dataclass(frozen=True)
class MonetBm(CswmN):
    """MONet's slots (Burgess et al. 2019), compared under their cheapest matching."""

    _copies_action: ClassVar[bool] = True
    _space: ClassVar[type[latents.AlignedSlots]] = latents.MatchedSlots
    # Each comparison is a matching, so 10,000 candidates are out of reach.
    _own_defaults: ClassVar[Flat] = {"candidates": 100, "queries": 100}

    encoder: SlotEncoder = SlotEncoder("monet")
    slot_training: SlotTraining = SlotTraining(steps=1000, learning_rate=2e-3)
    batch_size: int = 32
