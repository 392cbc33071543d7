"""The belief model: poses are solved from the log, and a filter is fitted to them."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from gwm_jax.control.policy import Planner
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation import structure
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping import slips
from gwm_jax.mapping.scans import floor_plan
from gwm_jax.methods.base import Traits, latent_group
from gwm_jax.methods.belief import filtering, phases, poses
from gwm_jax.methods.belief.filter import Filter
from gwm_jax.methods.belief.grid import Grid
from gwm_jax.methods.belief.histogram import Histogram
from gwm_jax.methods.belief.hyperparameters import BY_KIND, Hyperparameters
from gwm_jax.methods.belief.localiser import Localiser
from gwm_jax.methods.belief.particles import Particles
from gwm_jax.methods.belief.planner import OnBelief
from gwm_jax.methods.heads import HEADS
from gwm_jax.methods.survey import Choice, Prepared, Survey, Unsuited
from gwm_jax.report.summary import mean_and_spread
from gwm_jax.training.problem import Problem, Training

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture

_LOG = logging.getLogger(__name__)
_MOST_LOST = 0.05  # the share of views that may contradict the belief
_LEAST_INFORMATION = 1.0  # nats that it must tell of the next view
_LEAST_CONFIDENCE = 0.5  # the mean weight of its likeliest pose


@dataclasses.dataclass(frozen=True)
class BeliefMethod(Hyperparameters):
    """p(z_t | o_≤t, a_<t) ∝ p(o_t | z_t) ∫ p(z_t | z_t−1, a_t−1) p(z_t−1 | o_<t, a_<t−1).

    docs/memory.md describes the kinds of belief.
    """

    traits: ClassVar[Traits] = Traits(
        reads_sweeps=True, takes_world_settings=True, reads_episodes=True
    )

    def prepare(self, survey: Survey) -> Prepared:
        if survey.start is not None:
            raise InputError(
                "The start has memory, and a filter is built on the map of one whole log. Train "
                "afresh, on the old and the new data together."
            )
        if self.memory == "off":
            raise InputError("The model 'belief' is the one with memory. Leave out --memory=off.")
        self._require_need(survey)
        data, group = survey.data, None if self.latent == "auto" else latent_group(self.latent)
        preprocess = self.encoder.build(data.observations, self.image)[1]
        if (table := survey.table(preprocess, self.window_megabytes)) is None:
            raise Unsuited("The frames are more than window_megabytes.")
        if data.is_lattice:
            found = poses.on_grid(self, survey, table)
        else:
            found = poses.off_grid(self, survey, table, group)
        discovery = poses.discovery(found)
        if group and not found.poses.kind.fits(group):
            reason = f"{found.reason} But its poses need --latent={discovery['latent']}."
            _LOG.warning("Memory would help. %s", reason)
            raise Unsuited(reason)
        _require_combinable(survey, found)
        facts = {"memory": "on", "belief": found.kind, "map_size": _map_size(found)}
        facts |= {} if group else {"latent": discovery["chosen"]}
        choices = [
            Choice(facts, found.reason),
            Choice({"shared_split": True}, "The poses are solved once, for all seeds."),
            Choice(survey.unless_chosen(BY_KIND.get(found.kind, {})), f"It suits {found.kind}."),
        ]
        return Prepared(found, choices, {} if group else {"discovery": discovery})

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> Filter:
        encoder, preprocess = self.encoder.build(observations, self.image)
        heads = tuple(name for name in HEADS if name in self.objective.losses)
        shared = latent_group(self.latent), preprocess, actions, heads, False
        if self.belief == "histogram":
            return Histogram(*shared, self.map_size)
        if self.belief == "scans":
            return Localiser(*shared, self.map_size, observations.size)
        has_velocity = self.belief == "velocity"
        return Particles(*shared, encoder, self.precision, self.step_width, has_velocity)

    def training(self, network: Any, problem: Problem) -> Training:
        return phases.training(self, network, problem)

    def planner(self) -> Planner:
        return OnBelief()

    def measure(self, trained: Trained, about: Metrics) -> Metrics:
        """Seed by seed, with the filtered states in place of the observations."""
        each = []
        for seed, status in enumerate(about["status"]):
            filtered, scores = filtering.as_filtered(trained, seed)
            metrics = super().measure(filtered, about | scores | {"status": [status]})
            each.append({name: value for name, value in metrics.items() if name not in about})
        return filtering.joined(each) | about

    def evidence(self, trained: Trained, seed: int) -> Metrics:
        geometry = structure.measure(trained.models[seed], trained.data)
        return super().evidence(trained, seed) | geometry

    def defects(self, metrics: Metrics, seed: int) -> Iterator[str]:
        """A filter that heeded no view would foresee its own states, so the views judge it too."""
        score = {name: each[seed] for name, each in metrics["belief"].items()}
        if score["lost"] > _MOST_LOST:
            yield f"{score['lost']:.0%} of the views contradict its belief"
        elif score["information"] < _LEAST_INFORMATION:
            yield f"Its belief tells only {score['information']:.1f} nats of the next view"
        elif score["confidence"] < _LEAST_CONFIDENCE:
            yield f"Its likeliest pose has only {score['confidence']:.0%} of its belief's weight"

    def remedy(self, metrics: Metrics, seed: int, usual: str | None) -> str | None:
        is_unsure = any(self.defects(metrics, seed))
        return "collect longer episodes, which pass each place more often" if is_unsure else usual

    def notes(self, metrics: Metrics) -> Iterator[str]:
        nats = {name: mean_and_spread(values, 2) for name, values in metrics["belief"].items()}
        yield (
            f"Memory is on. {metrics['memory']} The scores are of filtered states. The belief "
            f"tells {nats['information']} nats of the next view, and one view alone "
            f"{nats['information_from_one_view']}."
        )

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        from gwm_jax.methods.belief import pictures  # matplotlib is slow to import
        from gwm_jax.report import loops

        mapped = trained.findings and trained.findings.mapped
        return loops.with_map(mapped, pictures.pictures(trained))

    def _require_need(self, survey: Survey) -> None:
        """What rules out a filter before any poses are sought."""
        data = survey.data
        if data.observations.stack > 1:
            raise Unsuited("The frames are stacked instead.")
        if survey.is_online:
            raise Unsuited("An online run has no whole log to map.")
        if self.belief:
            return
        if data.is_lattice and self.memory == "auto" and not slips.random_share(data):
            raise Unsuited("Each observation and action has one outcome.")
        if survey.slips():
            raise Unsuited("Actions slip, with the same chances everywhere, which needs no belief.")
        if survey.holdout.kind == "pairs":
            raise Unsuited("It needs whole runs, which --split=pairs breaks up.")


def _require_combinable(survey: Survey, found: poses.Findings) -> None:
    """An ablation must train the same model as a single run, so nothing here turns memory off."""
    sweepable = () if found.kind == "scans" else ("learning_rate",)
    names = [f"the sweep of {name}" for name in survey.members.sweep if name not in sweepable]
    names += [f"the loss {name!r}" for name in survey.chosen.get("losses", ()) if name not in HEADS]
    names += ["moves"] * bool(survey.chosen.get("moves"))
    if names:
        raise InputError(
            f"This log gets a filter. {found.reason} A filter cannot take {', '.join(names)}. "
            "Leave that out, or give --memory=off to train the model without memory."
        )


def _map_size(found: poses.Findings) -> int:
    """A histogram's cells, or those along a side of a floor plan."""
    if found.kind == "scans" and found.mapped and found.mapped.graph.survey:
        return floor_plan.side_of(found.mapped.graph.survey)
    return len(found.poses.view) if isinstance(found.poses, Grid) else 0
