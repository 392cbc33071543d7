"""What scores, diagnostics and pictures are made from."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import Split

if TYPE_CHECKING:
    from gwm_jax.models.world_model import WorldModel

Metrics = dict[str, Any]  # as JSON holds them


@dataclasses.dataclass(frozen=True)
class Ranking:
    """How many `candidates` a prediction ranks, and how many predictions are scored.

    With `segment`, only the first frame of each run of so many steps is predicted from.
    """

    candidates: int = 1000
    queries: int = 20_000
    segment: int | None = None


class Trained(NamedTuple):
    """A run's models beside some data. Each sequence has one entry a seed."""

    models: "Sequence[WorldModel]"
    seeds: Sequence[int]
    splits: Sequence[Split]
    split: str  # what was held out whole
    ranking: Ranking
    data: Dataset
    given: Transitions | None = None  # the same, with any true state
    tour: Transitions | None = None  # a scripted episode, if the world has one
    findings: Any = None  # those of `Method.prepare`, unless the run is read back
    observed: Dataset | None = None  # if `data` holds a filter's states, what was seen in its rows

    @property
    def scored(self) -> list[np.ndarray]:
        """The held-out rows or, if some seed has none, the training rows."""
        has_test = all(len(split.test) for split in self.splits)
        return [split.test if has_test else split.train for split in self.splits]
