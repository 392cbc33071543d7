"""The scene model: when it suits a log, how it trains, and how it is judged."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import numpy as np

from gwm_jax.control import Planner
from gwm_jax.data import backgrounds
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.methods.base import Method, Traits, latent_group
from gwm_jax.methods.heads import HEADS, head_losses
from gwm_jax.methods.objective import Weights
from gwm_jax.methods.scene import diagnostics, finder_phase, moves, rule_phase
from gwm_jax.methods.scene.network import Rule, SceneNetwork
from gwm_jax.methods.scene.pixels import PixelReader
from gwm_jax.methods.scene.planner import ScenePlanner
from gwm_jax.methods.scene.space import Scenes
from gwm_jax.methods.scene.tiles import TileReader, TileTrack
from gwm_jax.methods.scene.tracking import PixelTrack
from gwm_jax.methods.survey import Choice, Prepared, Survey, Unsuited
from gwm_jax.settings import Flat
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.problem import Problem, Training

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture

_POSES = ("R2", "SE2")  # without a heading, and with one
_LOG = logging.getLogger(__name__)
_EXPLAINED = 0.1  # of the held-out steps, by the actions alone. Walls may stop most of them.
_NEARBY = 0.9  # the share of the steps whose change must be at the body


class _Found(NamedTuple):
    track: TileTrack | PixelTrack
    drive: moves.Drive


@dataclasses.dataclass(frozen=True)
class SceneMethod(Method):
    """One body in a scene that is seen from above. See docs/scenes.md.

    `cell`, `reach`, `kinds` and `rewrites` record what was found.
    """

    traits: ClassVar[Traits] = Traits(reads_sweeps=True, is_tried_first=True)

    latent: str = "auto"
    cell: int = 1
    reach: int = 1
    kinds: int = 0
    rewrites: bool = False
    step_width: int = 64
    objective: Weights = Weights({})
    optimizer: Optimizer = Optimizer(learning_rate=1e-2, warmup=0.02, weight_decay=0.01, clip=1.0)
    finder_steps: int = 1000
    steps: int = 3000
    batch_size: int = 256

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        _require_frames(data)
        if backgrounds.differ(data):
            yield Choice({"split": "scenes", "holdout": 0.2}, "Whole layouts are held out.")
        elif chosen.get("model") != "scene":
            raise Unsuited("The scene is the same in every episode.")
        yield Choice({"losses": head_losses(data)}, "It learns any rewards and endings.")
        yield Choice({"shared_split": True}, "One tracking of the body serves every seed.")
        yield Choice({"queries": 500, "candidates": 500}, "Each scored latent holds a whole scene.")

    def prepare(self, survey: Survey) -> Prepared:
        """Where the body is in each frame, and whether it has a heading."""
        if survey.start is not None or "holdout" in survey.members.sweep:
            raise InputError(
                "The model 'scene' finds its body once, in a whole log. So it takes no start, and "
                "no sweep of holdout. Train afresh, on all of the data."
            )
        data = survey.data.subset(survey.train_rows())
        if not (track := TileTrack.of(data) or PixelTrack.of(data)):
            raise Unsuited("The model 'scene' found no body that moves farther than its own size.")
        drive, nearby = moves.drive(track.data, track.steps), track.nearby_share()
        reason = (
            f"One body moves in the scene. The actions explain {drive.explained:.0%} of its "
            f"held-out steps, and {nearby:.0%} of the changes are at it."
        )
        is_sound = drive.explained > _EXPLAINED and nearby > _NEARBY
        if not is_sound and survey.chosen.get("model") != "scene":
            raise Unsuited(reason)
        _LOG.info(reason)
        latent = self.latent if self.latent != "auto" else _POSES[int(drive.has_heading)]
        found: dict[str, Any] = {"latent": latent, "cell": track.side, "reach": track.reach}
        if isinstance(track, TileTrack):
            found |= {"kinds": len(track.looks), "rewrites": track.rewrites()}
        about: Metrics = {"verdict": "found", "reason": reason, "latent": latent, "chosen": latent}
        about |= {"circles": [], "maps": [], "candidates": [], "free_dimensions": 2}
        return Prepared(_Found(track, drive), [Choice(found, reason)], {"discovery": about})

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> SceneNetwork:
        if self.latent not in _POSES:
            raise InputError(f"latent is {self.latent!r}; the model 'scene' takes R2, SE2 or auto.")
        space = Scenes(latent_group(self.latent), self.reach, bool(self.kinds))
        reader = (
            TileReader(space, self.cell, observations.image_shape[-1], self.kinds)
            if self.kinds
            else PixelReader(space, self.cell)
        )
        rule = Rule(space, actions, self.step_width, self.rewrites)
        heads = tuple(name for name in HEADS if name in self.objective.losses)
        return SceneNetwork(space, observations, reader, rule, heads).resized(observations.shape)

    def training(self, network: Any, problem: Problem) -> Training:
        (track, drive), members = problem.findings, problem.members
        data, phases = track.data, []
        if isinstance(track, TileTrack):
            of_reader = track.constants(drive)
        else:
            of_reader = {"span": np.ptp(data.read(data.source[:: 1 + len(data) // 64]))}
            steps = min(self.finder_steps, self.steps)
            phases.append(finder_phase.phase(network.reader, track, drive.speed, members, steps))
        amounts = moves.action_features(data)
        free = np.zeros((amounts.shape[1], network.group.poses.step_size))
        of_rule = {"free": free, "unit": np.abs(amounts).max(axis=0) + 1e-12}
        constants = {"reader": of_reader, "rule": of_rule, "rewards": _rewards(data)}
        constants = jax.tree.map(lambda x: np.asarray(x, np.float32), constants)
        variables = problem.initial_variables(network)
        variables["constants"] = members.stack([constants] * len(problem.train))
        schedule = self.optimizer, self.steps, self.batch_size
        return Training(variables, [*phases, rule_phase.phase(network, track, members, schedule)])

    def unread(self, observations: ObservationFormat) -> set[str]:
        found = {"cell", "reach", "kinds", "rewrites"}
        return self.optimizer.unread() | found | ({"finder_steps"} if self.kinds else set())

    def planner(self) -> Planner:
        return ScenePlanner()

    def diagnostics(self, trained: Trained) -> Metrics:
        return diagnostics.measure(trained)

    def defects(self, metrics: Metrics, seed: int) -> Iterable[str]:
        return diagnostics.defects(metrics["events"], seed)

    def notes(self, metrics: Metrics) -> Iterable[str]:
        return diagnostics.notes(metrics["events"])

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        from gwm_jax.methods.scene import pictures  # matplotlib takes a second to import

        return pictures.pictures(trained)


def _require_frames(data: Dataset) -> None:
    observations = data.observations
    is_packed = observations.parts or observations.categories or observations.stack > 1
    if len(observations.shape) not in (2, 3) or is_packed or not data.continues.any():
        raise Unsuited(
            "The model 'scene' takes episodes of single frames or grids, (H, W) or (H, W, C). "
            "Choose one part of the observation with --columns=obs=NAME or --keys."
        )


def _rewards(data: Dataset) -> np.ndarray:
    """As `SceneNetwork.rewards`."""
    reward = np.zeros(1) if data.reward is None else data.reward
    better = reward[reward > (usual := np.median(reward))]
    return np.array([usual, better.mean() if len(better) else usual])
