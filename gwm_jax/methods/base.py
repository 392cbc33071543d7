"""The interface of a model family."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from gwm_jax.control.cost_to_go import CostToGo
from gwm_jax.control.policy import Planner
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation import foresight, geometry, probes, rollouts, scores, verdict
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import LatentGroup, parse
from gwm_jax.methods.survey import Choice, Prepared, Survey
from gwm_jax.models.network import Network
from gwm_jax.settings import Flat
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Problem, Training

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture


class Traits(NamedTuple):
    """What a run must know of a method.

    Attributes:
        trains_online: it can train on data that grows, through `problem.at`.
        reads_sweeps: it reads `variables["swept"]`.
        takes_world_settings: a built-in world's own latent and settings are meant for it.
        reads_episodes: its state depends on an episode so far, and not on one observation.
        memory_family: the method that takes its place where one observation is not the state.
        is_tried_first: with `latent="auto"` and no model named, it comes before the group
            model. Its `defaults` or `prepare` raise `Unsuited` unless the data is of its kind.
        scored_segment: if given, only the first frame of each run of so many steps is scored.
    """

    trains_online: bool = False
    reads_sweeps: bool = False
    takes_world_settings: bool = False
    reads_episodes: bool = False
    memory_family: str | None = None
    scored_segment: int | None = None
    is_tried_first: bool = False


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """A model family: its settings, its network, how that trains, is examined and is planned with.

    A subclass is a frozen dataclass, and gives `network` and `training`. Its fields are its
    settings: `config=` changes them by name, and a run stores those that are numbers or text.
    The other hooks are optional, and are listed in the order that a run calls them. The built-in
    methods have no others. docs/extending.md has a whole one.

    Example:
        >>> import dataclasses, gwm_jax as gwm
        >>> dataclasses.replace(gwm.methods.named("prae"), steps=10).steps
        10
    """

    traits: ClassVar[Traits] = Traits()

    def suits(self, data: Dataset) -> str | None:
        """Why it should be used on this data if the user names no model, or None."""
        return None

    def preprocess(self, data: Transitions) -> Transitions:
        """The data as the network is to see it."""
        return data

    def defaults(self, data: Dataset, chosen: Flat) -> Iterable[Choice]:
        """Settings that suit the kind of data. Later ones win, and the `chosen` ones over all."""
        return ()

    def prepare(self, survey: Survey) -> Prepared:
        """What it finds in the training rows before any update, such as a map.

        A resumed run calls it again with every setting as stored, and takes only the findings.
        """
        return Prepared()

    def unread(self, observations: ObservationFormat) -> set[str]:
        """The names of settings that it has, but that its others leave with no effect."""
        return set()

    @abc.abstractmethod
    def network(self, observations: ObservationFormat, actions: ActionFormat) -> Network:
        """The network for data with `observations.shape`, and `actions.width` kinds or sizes."""

    @abc.abstractmethod
    def training(self, network: Network, problem: Problem) -> Training:
        """The initial variables and the phases. They must read only `problem.train`'s rows."""

    def continued(self, network: Network, problem: Problem, start: Variables) -> Training:
        """`training` from each member's variables in a `start`: by default, from "main" on."""
        phases = list(self.training(network, problem).phases)
        names = [phase.name for phase in phases]
        return Training(start, phases[names.index("main") if "main" in names else -1 :])

    def planner(self) -> Planner:
        """What `gwm.planner` uses for this method's models."""
        return CostToGo()

    def measure(self, trained: Trained, about: Metrics) -> Metrics:
        """What is known `about` the seeds, with their scores, diagnostics and verdict."""
        metrics = about | scores.measure(trained) | self.diagnostics(trained)
        return metrics | verdict.measure(trained, metrics, self, getattr(self, "steps", None))

    def diagnostics(self, trained: Trained) -> Metrics:
        """Entries for metrics.json, beside the ranking scores. These suit a `LatentGroup`."""
        return geometry.measure(trained) | probes.measure(trained)

    def evidence(self, trained: Trained, seed: int) -> Metrics:
        """The figures on which one seed's verdict rests."""
        rows = trained.scored[seed], trained.splits[seed].train
        errors = rollouts.measure(trained.models[seed], trained.data, *rows)
        return errors | foresight.measure(trained, seed)

    def defects(self, metrics: Metrics, seed: int) -> Iterable[str]:
        """Clauses on what its own diagnostics show to be wrong. Any makes the verdict `weak`."""
        return ()

    def remedy(self, metrics: Metrics, seed: int, usual: str | None) -> str | None:
        """The advice for a seed with a defect, if the `metrics` point to any.

        `usual` is that of the signs that all models share.
        """
        return usual

    def notes(self, metrics: Metrics) -> Iterable[str]:
        """Sentences on its own diagnostics, for the terminal and the report."""
        return ()

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        """For the report: (title, caption, Matplotlib figure). These suit a `LatentGroup`."""
        from gwm_jax.report import latent_pictures  # matplotlib is slow to import

        return latent_pictures.pictures(trained)


def latent_group(latent: str | LatentGroup) -> LatentGroup:
    if not latent:
        raise InputError("Say which latent space to use, as in --latent=S1xR2 or --latent=auto.")
    if latent == "auto":
        raise InputError("This model does not find its own latent, so name one, as in --latent=R4.")
    try:
        return parse(latent) if isinstance(latent, str) else latent
    except ValueError as error:
        raise InputError(str(error)) from error
