"""The group-structured world model (Delliaux et al. 2025), and the same on a plain latent."""

import dataclasses
import functools
from typing import Any, ClassVar

from gwm_jax import groups
from gwm_jax.data import scans, tiles
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.splits import infer_kind
from gwm_jax.errors import InputError
from gwm_jax.groups.product import factors_of
from gwm_jax.mapping.slips import Slips, move_format
from gwm_jax.methods import filter_phases, group_phases
from gwm_jax.methods.base import Method, latent_group
from gwm_jax.methods.heads import HEADS
from gwm_jax.methods.memory_survey import Survey
from gwm_jax.methods.objective import Objective
from gwm_jax.methods.spectral_phase import SpectralInit
from gwm_jax.models import walls
from gwm_jax.models.encoders import SCAN_ENCODERS, Encoder, ImageSize
from gwm_jax.models.group_network import GroupNetwork, Step
from gwm_jax.models.memory.histogram import Histogram
from gwm_jax.models.memory.localiser import Localiser
from gwm_jax.models.memory.particles import Particles
from gwm_jax.models.network import Network
from gwm_jax.models.slipping import Slipping
from gwm_jax.settings import Flat
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.problem import Problem, Training

MAX_FACTORS = 32  # each is compiled apart
_LOSSES = {"infonce": 1.0, "transition": 5.0, "volume": 1.0, "disentanglement": 0.1}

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
# Many features for each of the states that recur: the encoder has more to learn, and no noise.
_FEW_FEATURES = 64
_MANY_FEATURES = {
    "encoder_width": 128,
    "step_width": 64,
    "spectral_steps": 600,
    "batch_size": 64,
    "learning_rate": 3e-3,
}
_SMALL_AGENT = {"encoder": "pixels", "image_height": 64, "image_width": 64}
# Every room and doorway is a case of its own, so most of the work is to fit the layout.
_SCANS = {
    "encoder_width": 256,
    "spectral_steps": 16_000,
    "spectral_learning_rate": 8e-3,
    "steps": 1000,
}

_UNREAD_BY_FILTERS = {
    "action_heads", "constant_turns", "embedded", "lift", "mask", "read_rings", "run_length",
    "spectral_learning_rate", "step_layers", "transition_ramp",
}  # fmt: skip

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


@dataclasses.dataclass(frozen=True)
class GroupMethod(Method):
    """ẑ' = z ⊕ Δ(z, a). The defaults are for worlds whose states repeat.

    docs/reference.md explains each setting.
    """

    _trains_online: ClassVar[bool] = True
    _finds_latent: ClassVar[bool] = True
    _takes_worlds_settings: ClassVar[bool] = True
    _has_geometry: ClassVar[bool] = True
    _sweeps: ClassVar[bool] = True
    _filters: ClassVar[bool] = True

    preset: str = "default"
    latent: str | groups.LatentGroup = ""
    encoder: Encoder = Encoder()
    image: ImageSize = ImageSize()
    precision: str = "float32"
    embedded: bool = True
    step_width: int = 32
    step_layers: int = 1
    action_heads: bool = True
    moves: str = ""
    mask: bool = True
    map_size: int = 0

    spectral: SpectralInit = SpectralInit()
    objective: Objective = Objective(_LOSSES)
    optimizer: Optimizer = Optimizer()
    steps: int = 2000
    batch_size: int = 32
    run_length: int = 1
    horizon: int = 1
    lift: float = 0.0
    transition_ramp: float = 0.5
    window_megabytes: float = 400.0
    memory: str = "auto"
    belief: str = ""
    slips: int = 0
    found: Survey | Slips | None = dataclasses.field(default=None, compare=False, repr=False)

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> Network:
        group = self._group()
        if len(factors_of(group)) > MAX_FACTORS:
            raise InputError(
                f"The latent has {len(factors_of(group))} factors, over the limit of "
                f"{MAX_FACTORS}. Use fewer circles; Rn counts as one factor."
            )
        if self.spectral.read_rings and (observations.has_pixels or not self.embedded):
            raise InputError("read_rings needs vector observations, and embedded circles.")
        encoder, preprocess = self.encoder.build(observations, self.image)
        heads = tuple(name for name in HEADS if name in self.objective.losses)
        if self.belief:
            shared = group, preprocess, actions, heads, False
            if self.belief == "histogram":
                return Histogram(*shared, self.map_size)
            if self.belief == "scans":
                return Localiser(*shared, self.map_size)
            has_velocity = self.belief == "velocity"
            return Particles(*shared, encoder, self.precision, self.step_width, has_velocity)
        kind: Any = GroupNetwork
        if self.slips:
            kind, actions = (
                functools.partial(Slipping, commands=actions.width),
                move_format(self.slips),
            )
        widths = (self.step_width,) * self.step_layers
        return kind(
            group=group,
            space=group.embedded() if self.embedded else group,
            encoder=encoder,
            preprocess=preprocess,
            step=Step(group.step_size, widths, self.action_heads, actions.is_discrete, self.mask),
            actions=actions,
            heads=heads,
            reads_rings=self.spectral.read_rings,
            precision=self.precision,
            has_extent=self.spectral.loop_closure,
            map_size=self.map_size,
        )

    def training(self, network: Any, problem: Problem) -> Training:
        if isinstance(self.found, Slips):
            return group_phases.of_moves(self, network, problem, self.found)
        if self.belief and self.found:
            return filter_phases.training(self, network, problem, self.found)
        return group_phases.training(self, network, problem, self.found)

    def _keeps_belief(self) -> bool:
        return bool(self.belief)

    def _group(self) -> groups.LatentGroup:
        return latent_group(self.latent)

    def _defaults(self, data: Dataset, chosen: Flat) -> Flat:
        settings: dict[str, Any] = {"losses": _LOSSES}
        has_pixels = data.observations.has_pixels
        if self.preset == "paper":
            settings |= _PAPER | (_PAPER_IMAGES if has_pixels else {})
            # The paper restricts negatives only when disentanglement is on.
            settings["same_action"] = bool(self.moves)
        else:
            is_continuous = infer_kind(data) != "pairs"
            settings |= _CONTINUOUS_STATES if is_continuous else {}
            settings["read_rings"] = self.embedded and is_continuous and not has_pixels
            settings |= _IMAGES if has_pixels else {}
            if chosen.get("loop_closure", not self.spectral.unrolls):
                settings |= _for_loop_closure(data, chosen)
        heads = {name: 1.0 for name, array in HEADS.items() if getattr(data, array) is not None}
        return settings | {"losses": settings["losses"] | heads}

    def _unread(self, observations: ObservationFormat) -> set[str]:
        parts = (
            self.objective.unread() | self.optimizer.unread() | self.encoder.unread(observations)
        )
        parts |= _UNREAD_BY_FILTERS if self.belief else set()
        return parts | ({"horizon"} if "rollout" not in self.objective.losses else set())


def _for_loop_closure(data: Dataset, chosen: Flat) -> Flat:
    """A map of the walls if moves are ever blocked, and an encoder that suits the observations."""
    observations, settings = data.observations, dict[str, Any](loop_closure=True)
    name = chosen.get("encoder")
    if not (data.states_recur and data.actions.is_discrete):
        name = name or scans.kind(data)
        return settings | (_SCANS | {"encoder": name} if name in SCAN_ENCODERS else {})
    if (data.source == data.target).any():
        settings["map_size"] = min(int(data.pairs().max()) + 1, walls.MOST_MOVES)
    if name in (None, "tiles") and (side := tiles.side_of(data)):
        return settings | _MANY_FEATURES | {"encoder": "tiles", "tile": side}
    settings |= _MANY_FEATURES if observations.size > _FEW_FEATURES else {}
    return settings | (_SMALL_AGENT if observations.is_image and name in (None, "pixels") else {})


@dataclasses.dataclass(frozen=True)
class FlatMethod(GroupMethod):
    """The same on R^d, with as many coordinates as the named latent's step."""

    _filters: ClassVar[bool] = False

    spectral: SpectralInit = SpectralInit(unrolls=True)
    memory: str = "off"

    def _group(self) -> groups.LatentGroup:
        return groups.Euclidean(super()._group().step_size)
