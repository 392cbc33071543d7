"""What a page draws from, and what it shows."""

from typing import NamedTuple

from matplotlib.figure import Figure

from gwm_jax.data import Transitions
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import Split
from gwm_jax.models.world_model import WorldModel


class Exhibit(NamedTuple):
    """The seed whose latent is drawn, with its data."""

    model: WorldModel
    given: Transitions
    data: Indexed
    split: Split
    tour: Transitions | None  # a scripted episode


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure | bytes  # or a GIF
