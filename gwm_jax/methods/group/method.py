"""The group model: what it finds in a log, its network, and how it is judged."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np

from gwm_jax import groups
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation import structure
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups.product import factors_of
from gwm_jax.mapping import discover
from gwm_jax.mapping.slips import Slips, move_format
from gwm_jax.methods.base import Traits, latent_group
from gwm_jax.methods.group import latent_choice, outcomes, phases, walls, warm_start
from gwm_jax.methods.group.hyperparameters import Hyperparameters
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.methods.group.slipping import Slipping
from gwm_jax.methods.group.spectral_phase import Findings, SpectralInit
from gwm_jax.methods.heads import HEADS
from gwm_jax.methods.survey import Choice, Prepared, Survey
from gwm_jax.nets.dynamics import Decoder, Step
from gwm_jax.report.summary import mean_and_spread
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Problem, Training

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture

MAX_FACTORS = 32  # each is compiled apart


@dataclasses.dataclass(frozen=True)
class GroupMethod(Hyperparameters):
    """ẑ' = z ⊕ Δ(z, a). The encoder is fitted to a map, and then both lower the `objective`."""

    traits: ClassVar[Traits] = Traits(
        trains_online=True, reads_sweeps=True, takes_world_settings=True, memory_family="belief"
    )

    def suits(self, data: Dataset) -> str:
        return "The log has no scenes of objects."

    def prepare(self, survey: Survey) -> Prepared:
        """The first seed's map, any slips, and for `latent="auto"` the latent."""
        if survey.start is not None:
            return Prepared()
        data, rows, choices, metrics = survey.data, survey.train_rows(), [], Metrics()
        is_auto = self.latent == "auto" or "discovery" in (survey.recorded or ())
        if is_auto and "holdout" in survey.members.sweep:
            raise InputError("--latent=auto needs one holdout for all seeds. Name a latent.")
        preprocess = self.encoder.build(data.observations, self.image)[1]
        table, mapped = survey.table(preprocess, self.window_megabytes), None
        if slips := self._slips(survey):
            data, rows = slips.as_moves(data), np.flatnonzero(slips.move >= 0)
            table = None if table is None else slips.as_moves(table)
            choices.append(self._with_slips(data))
        if table is not None and (is_auto or self._starts_from_map()):
            mapped = survey.map(table, rows, None if is_auto else self.group())
        if survey.recorded is None and table is not None and not data.states_recur:
            metrics["history_gain"] = [survey.hidden_share(table, rows)] * len(survey.members.swept)
            metrics["memory_was_tried"] = survey.chosen.get("memory") != "off"
        if self.latent == "auto":
            known = data.subset(rows)
            shown = discover.of_dataset(known) if table is None else mapped
            metrics["discovery"] = found = latent_choice.choose(self, known, survey, shown)
            # One latent serves every seed, so what one holds out, all must.
            choices.append(
                Choice({"latent": found["chosen"], "shared_split": True}, found["reason"])
            )
        elif mapped and not mapped.best.doubt and not is_auto:
            metrics["mapped_latent"] = str(mapped.best.group)
        original = None if table is None else survey.data
        return Prepared(Findings(table, rows, mapped, slips, original), choices, metrics)

    def group(self) -> groups.LatentGroup:
        return latent_group(self.latent)

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> GroupNetwork:
        group = self.group()
        if len(factors_of(group)) > MAX_FACTORS:
            raise InputError(
                f"The latent has {len(factors_of(group))} factors, over the limit of "
                f"{MAX_FACTORS}. Use fewer circles; Rn counts as one factor."
            )
        if self.spectral.read_rings and (observations.has_pixels or not self.embedded):
            raise InputError("read_rings needs vector observations, and embedded circles.")
        encoder, preprocess = self.encoder.build(observations, self.image)
        kind: Any = GroupNetwork
        if self.slips:
            kind = functools.partial(Slipping, commands=actions.width)
            actions = move_format(self.slips)
        widths, decoder = (self.step_width,) * self.step_layers, None
        if "reconstruction" in self.objective.losses:
            one = jax.ShapeDtypeStruct((1, *observations.canonical_shape), np.float32)
            decoder = Decoder(jax.eval_shape(preprocess, one).shape[1:], widths)
        return kind(
            group=group,
            space=group.embedded() if self.embedded else group,
            encoder=encoder,
            preprocess=preprocess,
            step=Step(group.step_size, widths, self.action_heads, actions.is_discrete),
            actions=actions,
            heads=tuple(name for name in HEADS if name in self.objective.losses),
            reads_rings=self.spectral.read_rings,
            precision=self.precision,
            has_extent=self.spectral.loop_closure,
            map_size=self.map_size,
            mask=self.mask,
            decoder=decoder,
        )

    def training(self, network: Any, problem: Problem) -> Training:
        return (phases.of_moves if self.slips else phases.training)(self, network, problem)

    def continued(self, network: Any, problem: Problem, start: Variables) -> Training:
        if self.slips:
            raise InputError(
                "The start's actions slip, and the moves behind them are found in a whole log. "
                "Train afresh, on the old and the new data together."
            )
        return warm_start.training(self, network, problem, start)

    def diagnostics(self, trained: Trained) -> Metrics:
        return super().diagnostics(trained) | (outcomes.measure(trained) if self.slips else {})

    def evidence(self, trained: Trained, seed: int) -> Metrics:
        model, data = trained.models[seed], trained.data
        if self.slips:
            model, data = outcomes.deterministic(model, data)
            trained = trained._replace(models=[model] * len(trained.models), data=data)
        return super().evidence(trained, seed) | structure.measure(model, data)

    def remedy(self, metrics: Metrics, seed: int, usual: str | None) -> str | None:
        return usual or latent_choice.advice(self.group(), metrics, metrics["evidence"][seed])

    def notes(self, metrics: Metrics) -> Iterator[str]:
        if "log_likelihood" in metrics:
            nats = {name: mean_and_spread(x, 2) for name, x in metrics["log_likelihood"].items()}
            yield (
                f"Moves are random, so no one prediction ranks well. An outcome's log-likelihood "
                f"is {nats['model']}, and {nats['actions_ignored']} with the actions ignored."
            )

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        from gwm_jax.report import loops  # matplotlib is slow to import

        mapped = trained.findings and trained.findings.mapped
        return loops.with_map(mapped, super().pictures(trained))

    def _starts_from_map(self) -> bool:
        return bool(self.spectral.loop_closure and self.spectral.steps and self.embedded)

    def _slips(self, survey: Survey) -> Slips | None:
        is_sought = self._starts_from_map() and not self.spectral.unrolls
        is_fixed = not survey.is_online and survey.data.observations.stack == 1
        found = survey.slips() if is_sought and is_fixed else None
        if self.slips and not found:
            raise InputError(f"slips is {self.slips}, but the log shows none. Leave it out.")
        if found and (self.moves or "holdout" in survey.members.sweep):
            raise InputError(
                "This log's actions slip, and the moves behind them are found once, for all seeds. "
                "So leave out moves and any sweep of holdout, or give --config.slips=0."
            )
        return found

    def _with_slips(self, moves: Dataset) -> Choice:
        count = moves.actions.width
        size = self.map_size and max(
            self.map_size, min(count * len(moves.states()), walls.MOST_MOVES)
        )
        reason = (
            f"Each action picks one of {count} moves at random, with the same chances everywhere."
        )
        return Choice({"slips": count, "map_size": size, "shared_split": True}, reason)


@dataclasses.dataclass(frozen=True)
class FlatMethod(GroupMethod):
    """The same on R^d, with as many coordinates as the named latent's step."""

    traits: ClassVar[Traits] = GroupMethod.traits._replace(memory_family=None)

    spectral: SpectralInit = SpectralInit(unrolls=True)
    memory: str = "off"

    def suits(self, data: Dataset) -> None:  # type: ignore[override]
        return None

    def group(self) -> groups.LatentGroup:
        return groups.Euclidean(super().group().step_size)
