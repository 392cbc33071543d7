"""The group model's settings, and their defaults for each kind of log."""

import dataclasses
from collections.abc import Iterator

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.splits import infer_kind
from gwm_jax.groups import LatentGroup
from gwm_jax.methods.base import Method, latent_group
from gwm_jax.methods.encoding import suited_encoder
from gwm_jax.methods.group import walls
from gwm_jax.methods.group.spectral_phase import SpectralInit
from gwm_jax.methods.heads import head_losses
from gwm_jax.methods.objective import Objective
from gwm_jax.methods.survey import Choice
from gwm_jax.nets.encoders import SCAN_ENCODERS, Encoder, ImageSize
from gwm_jax.settings import Flat
from gwm_jax.training.optimizers import Optimizer

_LOSSES = {"infonce": 1.0, "transition": 5.0, "volume": 1.0, "disentanglement": 0.1}
_WIDE_ENCODER = {"step_width": 64, "spectral_steps": 600, "batch_size": 64, "learning_rate": 3e-3}
# States that never repeat lie close together, so the contrast must be sharp, and it takes
# rollouts to tell a straight geometry from one that is only locally right.
_CONTINUOUS_STATES = {
    "spectral_steps": 400,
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
    "warmup": 0.02,
    "clip": 1.0,
}
# With no map to start from, as in `gwm.learner`.
WITHOUT_MAP = _CONTINUOUS_STATES | {
    "spectral_steps": 0,
    "loop_closure": False,
    "constant_turns": False,
    "memory": "off",
    "run_length": 1,
    "horizon": 1,
    "encoder_width": 64,
    "step_layers": 1,
    "step_width": 64,
    "learning_rate": 3e-3,
    "losses": {"infonce": 1.0, "transition": 1.0, "volume": 1.0, "reconstruction": 20.0},
}
_SCANS = {"spectral_steps": 16_000, "spectral_learning_rate": 8e-3, "steps": 1000}
# The paper leaves the temperature, the volume's radius, the momentum and the distance open. These
# have the best mean over both worlds in `experiments.paper_search`.
_PAPER = {
    "steps": 50_000,
    "batch_size": 64,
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
    "loop_closure": False,
    "memory": "off",
}
_PAPER_IMAGES = {"encoder": "paper_cnn", "step_layers": 3, "batch_size": 200}


@dataclasses.dataclass(frozen=True)
class Hyperparameters(Method):
    """As they stand, they suit a few short vectors that recur. docs/reference.md explains each."""

    preset: str = "default"
    latent: str | LatentGroup = ""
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

    spectral: SpectralInit = SpectralInit(loop_closure=True)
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
    slips: int = 0

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        if self.latent != "auto":
            latent_group(self.latent)  # a mistake in it should not wait for the map
        losses = _LOSSES
        for choice in (
            self._published(data) if self.preset == "paper" else self._suited(data, chosen)
        ):
            losses = choice.settings.get("losses", losses)
            yield choice
        reason = "Any rewards and endings in the log get a head." * bool(head_losses(data))
        yield Choice({"losses": losses | head_losses(data)}, reason or "The log has no rewards.")

    def unread(self, observations: ObservationFormat) -> set[str]:
        names = self.objective.unread() | self.optimizer.unread()
        names |= self.encoder.unread(observations)
        return names if "rollout" in self.objective.losses else names | {"horizon"}

    def _published(self, data: Dataset) -> Iterator[Choice]:
        settings = _PAPER | (_PAPER_IMAGES if data.observations.has_pixels else {})
        # The paper restricts negatives only when disentanglement is on.
        yield Choice(settings | {"same_action": bool(self.moves)}, "The settings are the paper's.")

    def _suited(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        has_map = self.spectral.loop_closure
        yield (encoder := suited_encoder(data, chosen, has_map))
        if encoder.settings["encoder_width"] > Encoder.width:
            yield Choice(_WIDE_ENCODER, "A wide encoder takes longer to fit, and a lower rate.")
        if infer_kind(data) != "pairs":
            rings = {"read_rings": self.embedded and not data.observations.has_pixels}
            reason = "States never repeat, so it takes a sharp contrast and rollouts."
            yield Choice(_CONTINUOUS_STATES | rings, reason)
        if encoder.settings.get("encoder") in SCAN_ENCODERS:
            yield Choice(_SCANS, "With scans, most of the work is to fit the encoder to the map.")
        if has_map and data.is_lattice and (data.source == data.target).any():
            size = min(int(data.pairs().max()) + 1, walls.MOST_MOVES)
            yield Choice({"map_size": size}, "Some moves are blocked, so walls get a table.")
        if not (has_map and self.spectral.steps):
            yield Choice({"memory": "off"}, "Training does not start from a map.")
