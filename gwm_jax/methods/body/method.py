"""The body model: what it reads off a state vector, how it trains, and how it is judged."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np

from gwm_jax import losses
from gwm_jax.control import CostToGo, LearnedPolicy, Planner
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation import foresight, probes, rollouts
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping.hidden_speed import HIDDEN
from gwm_jax.mapping.state import reader
from gwm_jax.mapping.state.columns import Columns
from gwm_jax.methods.base import Method, Traits, latent_group
from gwm_jax.methods.body import linear_fit, phases, scores, symmetries
from gwm_jax.methods.body.network import LAG, STILL, BodyNetwork, Dynamics
from gwm_jax.methods.body.space import Space
from gwm_jax.methods.heads import HEADS, head_losses, heads_phase
from gwm_jax.methods.objective import Weights
from gwm_jax.methods.survey import Choice, Prepared, Survey, Unsuited
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.settings import Flat
from gwm_jax.training.members import of_member
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Problem, Training

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture

_LOG = logging.getLogger(__name__)
MAX_COLUMNS = 256
_READ_ROWS = 3000
_FEWEST_ROWS = 100
_POSES_WITH_RATES = 0.25  # the share of the columns that make a vector a state
_POSES_ALONE = 0.5  # if they hold no rate and no body, but only angles
_MANY_COLUMNS = 16  # past which the network is twice as wide
_COVERED = 3  # dimensions
_TRIAL = 0.25  # of the main phase's steps


@dataclasses.dataclass(frozen=True)
class BodyMethod(Method):
    """Lowers the mean of each part's distance from the log along rollouts. See docs/bodies.md."""

    traits: ClassVar[Traits] = Traits(reads_sweeps=True, is_tried_first=True)

    latent: str = "auto"
    pose_columns: str = "auto"
    symmetries: str = "auto"
    lag: int = 16
    step_width: int = 64
    step_layers: int = 2
    objective: Weights = Weights({})
    optimizer: Optimizer = Optimizer(learning_rate=2e-2, warmup=0.02, weight_decay=0.03, clip=0.3)
    steps: int = 3000
    batch_size: int = 1536
    horizon: int = 1

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        if data.observations.size > _MANY_COLUMNS:
            rate = BodyMethod.optimizer.learning_rate * _MANY_COLUMNS / data.observations.size
            settings = {"step_width": 2 * BodyMethod.step_width, "learning_rate": rate}
            yield Choice(settings, "Many columns take a wider network, and a lower rate.")
        yield Choice({"losses": head_losses(data)}, "Any rewards and endings get a head.")
        yield Choice({"shared_split": True}, "One reading of the columns serves every seed.")

    def prepare(self, survey: Survey) -> Prepared:
        """The columns, the horizon, the symmetries and any lag."""
        data, rows = survey.data, survey.train_rows()
        _require_vectors(survey)
        table = survey.table(Preprocess(), np.inf)
        assert table is not None
        if survey.recorded is not None:
            return Prepared(table)
        columns, reading = self._columns(survey, table, rows)
        if others := {*self.objective.losses, *survey.chosen.get("losses", ())} - HEADS.keys():
            raise InputError(f"The model 'body' has no loss {min(others)!r}. Give --model=group.")
        if "holdout" in survey.members.sweep:
            raise InputError("The columns are read once, so all seeds need one holdout.")
        horizon = survey.chosen.get("horizon") or linear_fit.horizon(columns, table, rows)
        method = dataclasses.replace(self, pose_columns=str(columns), horizon=horizon)
        found = method._symmetries(survey, table.subset(rows))
        lag = 0 if LAG in found and "lag" not in survey.chosen else self.lag
        space, found = Space(columns, lag), [name for name in found if name != LAG]
        words = symmetries.in_words(space, found, data.observations.columns)
        _LOG.info("%s %s", reading, words)
        if self.latent not in ("auto", str(space.group)):
            raise InputError(f"The columns make the latent {space.group}. Give --latent=auto.")
        choices = [
            Choice({"pose_columns": str(columns), "latent": str(space.group)}, reading),
            Choice({"symmetries": " ".join(found)}, words),
            Choice({"lag": lag}, f"Hidden state {'helps' if lag else 'is of no use'}."),
            Choice({"horizon": horizon}, "In so many steps, the rates forget what they were."),
        ]
        about: Metrics = {
            "verdict": "found",
            "reason": reading,
            "circles": [],
            "maps": [],
            "candidates": [],
        }
        about |= {"latent": str(space.group), "chosen": str(space.group)}
        about |= {"free_dimensions": sum(space.sizes[2:4])}
        return Prepared(table, choices, {"discovery": about, "symmetries": words})

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> BodyNetwork:
        space = Space(Columns.parse(self.pose_columns, observations.size), self.lag)
        if unknown := set(self.symmetries.split()) - {*space.view_names, STILL}:
            raise InputError(
                f"symmetries has {min(unknown)!r}; choose among {', '.join(space.view_names)}."
            )
        widths = (self.step_width,) * self.step_layers
        return BodyNetwork(
            space.group,
            Dynamics(space, actions, widths, tuple(self.symmetries.split())),
            Dynamics(Space(Columns((), observations.size)), actions, widths),
            tuple(name for name in HEADS if name in self.objective.losses),
        )

    def training(self, network: Any, problem: Problem) -> Training:
        variables, table, rows = (
            problem.initial_variables(network),
            problem.findings,
            problem.train[0],
        )
        constants = {
            name: linear_fit.constants(getattr(network, name), table, rows)
            for name in ("body", "plain")
        }
        variables["constants"] = problem.members.stack([constants] * len(problem.train))
        return self.continued(network, problem, variables)

    def continued(self, network: Any, problem: Problem, start: Variables) -> Training:
        table, members, first = problem.findings, problem.members, of_member(start, 0)
        horizon = table.longest_run(problem.train, self.horizon, share=0.1)
        schedule, each = (self.optimizer, self.steps, self.batch_size), []
        for name in ("body", "plain"):
            dynamics, own = getattr(network, name), phases.own_variables(first, name)
            rollouts = phases.Rollouts.of(dynamics, own, table, problem.train[0], horizon)
            each.append(
                phases.rollout_phase(name, dynamics, rollouts, problem.train, members, schedule)
            )
        if network.heads:
            terms = losses.standard_terms(
                {name: self.objective.losses[name] for name in network.heads}
            )
            encode = jax.tree_util.Partial(network.apply, method="encode")
            each.append(
                heads_phase(
                    network, members, self.steps, lambda: (problem.at(0), table), terms, encode
                )
            )
        return Training(start, each)

    def unread(self, observations: ObservationFormat) -> set[str]:
        return self.optimizer.unread()

    def planner(self) -> Planner:
        """A log may cover a few dimensions, and then its records lead round walls."""
        has_many = (
            self.latent != "auto" and latent_group(self.latent).step_size - self.lag > _COVERED
        )
        return LearnedPolicy() if has_many else CostToGo()

    def diagnostics(self, trained: Trained) -> Metrics:
        return probes.measure(trained) | scores.measure(trained)

    def evidence(self, trained: Trained, seed: int) -> Metrics:
        """Over the trained horizon. At a high rate, one step is mostly the sensors' noise."""
        rows, stride = (
            (trained.scored[seed], trained.splits[seed].train),
            self.horizon // rollouts.HORIZONS[-1],
        )
        stride = trained.data.longest_run(rows[:1], max(1, stride))
        errors = rollouts.measure(trained.models[seed], trained.data, *rows, stride)
        return errors | foresight.measure(trained, seed)

    def notes(self, metrics: Metrics) -> Iterator[str]:
        yield from [metrics["symmetries"]] if "symmetries" in metrics else []
        yield from scores.notes(metrics["errors"])

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        from gwm_jax.methods.body import pictures  # matplotlib takes a second to import

        return pictures.pictures(trained)

    def _columns(self, survey: Survey, table: Dataset, rows: np.ndarray) -> tuple[Columns, str]:
        """And a sentence on them."""
        observations = survey.data.observations
        if self.pose_columns != "auto":
            found = reader.Reading(Columns.parse(self.pose_columns, observations.size), {})
            return found.columns, found.in_words(observations.columns)
        found = reader.read(
            linear_fit.moves_of(table, spread(rows, _READ_ROWS)), observations.columns
        )
        if survey.chosen.get("model") != "body":
            is_sure = found.rates or found.columns.orientation
            if found.share <= (_POSES_WITH_RATES if is_sure else _POSES_ALONE):
                raise Unsuited("Few of the columns read as a pose or its rate.")
            if not found.rates and survey.hidden_share(table, rows) > HIDDEN:
                raise Unsuited("The columns hold a pose, but its speed is hidden.")
        return found.columns, found.in_words(observations.columns)

    def _symmetries(self, survey: Survey, table: Dataset) -> list[str]:
        if self.symmetries != "auto":
            return self.symmetries.split()
        data = survey.data
        dynamics = (
            dataclasses.replace(self, symmetries="", step_width=BodyMethod.step_width)
            .network(data.observations, data.actions)
            .body
        )
        schedule = self.optimizer, max(1, round(_TRIAL * self.steps)), self.batch_size // 3
        table = dataclasses.replace(
            table, episode=None if data.episode is None else data.episode[survey.train_rows()]
        )
        return symmetries.find(dynamics, table, survey.holdout.kind, schedule, self.horizon)


def _require_vectors(survey: Survey) -> None:
    data, observations = survey.data, survey.data.observations
    is_plain = not (observations.has_pixels or observations.categories or observations.is_scan)
    if not is_plain or observations.size > MAX_COLUMNS:
        raise Unsuited(f"The model 'body' takes a state vector of up to {MAX_COLUMNS} numbers.")
    if observations.stack > 1 or survey.is_online or data.states_recur or data.scene is not None:
        raise Unsuited("The model 'body' takes single states that never repeat, from a fixed log.")
    if len(data) < _FEWEST_ROWS:
        raise Unsuited(f"The model 'body' needs at least {_FEWEST_ROWS} steps.")
