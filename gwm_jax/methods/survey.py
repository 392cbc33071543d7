"""What a method may look at before it trains, and what it reports of that."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.data.splits import Holdout, draw_split
from gwm_jax.data.timeline import Timeline
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import choice, hidden_speed, slips
from gwm_jax.mapping.candidate import is_planar
from gwm_jax.mapping.choice import Mapped
from gwm_jax.models.world_model import WorldModel
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.settings import Flat
from gwm_jax.training.members import Members

_FEWEST_COMMON_ROWS = 1000
_Result = TypeVar("_Result")


class Choice(NamedTuple):
    """Some settings by name, and a sentence that says why. A run stores each in its recipe."""

    settings: Flat
    reason: str


class Prepared(NamedTuple):
    """What `Method.prepare` returns.

    Attributes:
        findings: anything. It reaches `training` as `problem.findings`, and `diagnostics` and
            `pictures` as `trained.findings`, during the run only.
        choices: settings that follow from the findings. They overrule the user's.
        metrics: entries for metrics.json.
    """

    findings: Any = None
    choices: Sequence[Choice] = ()
    metrics: Metrics = {}  # noqa: RUF012


class Unsuited(InputError):
    """Raised by `Method.prepare` if the data is not of the method's kind."""


@dataclasses.dataclass(frozen=True)
class Survey:
    """A run's data before any training. Only training rows may decide anything.

    Attributes:
        data: all the transitions, held-out ones included.
        chosen: the settings that the user gave. In a resumed run, that is every setting.
        recorded: in a resumed run, the `Prepared.metrics` that it stored. Else None.
        start: the first model that the run goes on from, if any. Its settings then stand.
    """

    data: Dataset
    chosen: Flat
    members: Members
    holdout: Holdout
    is_online: bool
    recorded: Metrics | None = None
    start: WorldModel | None = None
    # Methods that are tried in turn share these, so nothing is solved twice.
    _results: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def train_rows(self) -> np.ndarray:
        """The first seed's. If they shape a network, choose `shared_split` too."""
        share = self.members.swept[0].get("holdout", self.holdout.share)
        return self._train_rows(share, self.members.first_seed)

    def common_rows(self) -> tuple[np.ndarray, list[Choice]]:
        """The rows that no seed holds out. If they would be too few, all share one split."""
        if self.holdout.is_shared:
            seeds = [self.members.first_seed] * len(self.members.swept)
        else:
            seeds = self.members.seed_numbers
        shares = [swept.get("holdout", self.holdout.share) for swept in self.members.swept]
        each = [self._train_rows(*pair) for pair in set(zip(shares, seeds, strict=True))]
        common = functools.reduce(np.intersect1d, each)
        is_enough = len(common) >= min(_FEWEST_COMMON_ROWS, len(self.train_rows()) / 2)
        if is_enough or self.holdout.is_shared:
            return common, []
        shared = dataclasses.replace(
            self, holdout=dataclasses.replace(self.holdout, is_shared=True)
        )
        reason = "One network serves every seed, and too few rows are held out by none."
        return shared.common_rows()[0], [Choice({"shared_split": True}, reason)]

    def unless_chosen(self, settings: Flat) -> Flat:
        """Those of these settings that the user left open."""
        return {name: value for name, value in settings.items() if name not in self.chosen}

    def table(self, preprocess: Preprocess, megabytes: float) -> Dataset | None:
        """Internal: the data, preprocessed and in memory. None if it grows, or is too large."""
        data = self.data
        frame = jax.eval_shape(preprocess, data.read(data.source[:1]))
        size = len(data.states()) * frame.size * frame.dtype.itemsize
        if self.is_online or size > megabytes * 1e6:
            return None
        return self._once(preprocess, lambda: preprocessed_copy(data, jax.jit(preprocess.__call__)))

    def map(self, table: Dataset, rows: np.ndarray, group: LatentGroup | None) -> Mapped | None:
        """Internal: the map of these rows of a `table`, in the `group` if one is named."""
        group = None if group is None or is_planar(group) else group
        key = "map", table, rows.tobytes(), group
        return self._once(key, lambda: choice.of_rows(table, rows, group, original=self.data))

    def hidden_share(self, table: Dataset, rows: np.ndarray) -> float:
        """Internal: `hidden_speed.share` of these rows of a `table`."""
        key = "hidden", table, rows.tobytes()
        return self._once(key, lambda: hidden_speed.share(table, Timeline.of(table, rows)))

    def slips(self) -> slips.Slips | None:
        """Internal: the moves behind random actions, if there are such and they are wanted."""
        data, rows = self.data, self.train_rows()
        if not data.is_lattice or self.chosen.get("slips") == 0:
            return None
        if not self.chosen.get("slips") and slips.random_share(data.subset(rows)) <= slips.RANDOM:
            return None
        return self._once(("slips", rows.tobytes()), lambda: slips.find(data, rows))

    def _train_rows(self, share: float, seed: int) -> np.ndarray:
        given = self.holdout.kind, share, seed
        return self._once(
            given, lambda: draw_split(self.data, *given, growing=self.is_online).train
        )

    def _once(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]
