"""A filter's settings, and their defaults."""

import dataclasses
from collections.abc import Iterator

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.splits import runs_kind
from gwm_jax.groups import LatentGroup
from gwm_jax.methods.base import Method
from gwm_jax.methods.encoding import suited_encoder
from gwm_jax.methods.heads import head_losses
from gwm_jax.methods.objective import Weights
from gwm_jax.methods.survey import Choice
from gwm_jax.nets.encoders import Encoder, ImageSize
from gwm_jax.settings import Flat
from gwm_jax.training.optimizers import Optimizer

# Where a kind of belief trains unlike `velocity`.
BY_KIND: dict[str, Flat] = {
    "histogram": {"steps": 300, "batch_size": 256, "learning_rate": 0.1, "weight_decay": 0.0},
    "particles": {"steps": 16_000},
}


@dataclasses.dataclass(frozen=True)
class Hyperparameters(Method):
    """docs/reference.md explains each. With `memory="auto"`, it serves only a log that needs it."""

    latent: str | LatentGroup = "auto"
    memory: str = "on"
    belief: str = ""
    map_size: int = 0
    encoder: Encoder = Encoder()
    image: ImageSize = ImageSize()
    precision: str = "float32"
    step_width: int = 64
    objective: Weights = Weights({})
    optimizer: Optimizer = Optimizer(learning_rate=3e-3, warmup=0.02, weight_decay=0.1, clip=1.0)
    steps: int = 4000
    batch_size: int = 128
    window_megabytes: float = 400.0

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        yield suited_encoder(data, chosen)
        if data.is_lattice:
            yield Choice({"encoder": "mlp"}, "Views that recur are compared whole.")
        if data.states_recur:
            yield Choice({"split": runs_kind(data), "holdout": 0.2}, "A filter needs whole runs.")
        yield Choice(
            {"losses": head_losses(data)}, "Any rewards and endings in the log get a head."
        )

    def unread(self, observations: ObservationFormat) -> set[str]:
        return self.optimizer.unread() | self.encoder.unread(observations)
