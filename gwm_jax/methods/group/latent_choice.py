"""`latent="auto"`: what the map shows, or else short trials of what discovery suggests."""

import dataclasses
import logging

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import draw_split
from gwm_jax.evaluation import foresight, scores
from gwm_jax.evaluation.trained import Metrics, Ranking, Trained
from gwm_jax.groups import Euclidean, LatentGroup, parse
from gwm_jax.groups.product import factors_of
from gwm_jax.mapping import findings
from gwm_jax.mapping.candidate import spec
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.pose_kind import has_poses
from gwm_jax.methods.group.hyperparameters import Hyperparameters
from gwm_jax.methods.heads import HEADS
from gwm_jax.methods.survey import Survey
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.loop import fit
from gwm_jax.training.members import Members, of_member
from gwm_jax.training.problem import Problem, Round

_LOG = logging.getLogger(__name__)
_TRIAL_STEPS = 600
_TRIAL_SEEDS = 2
_TRIAL_RANKING = Ranking(queries=2000)
_VALIDATION = 0.15  # the share of the training rows that scores a trial
_MORE = (0, 1, 3, 7)  # free coordinates that are added, in turn
_ROOM = 2  # free coordinates that are advised, at least
_SAME_MRR = 3.0  # points
_SAME_FORESIGHT = 0.03  # of the variance


def choose(
    method: Hyperparameters, data: Dataset, survey: Survey, mapped: Mapped | None
) -> Metrics:
    """What the map of the training `data` shows, any trials' scores, and the latent "chosen"."""
    found = findings.of(mapped)
    _LOG.info("Discovery: %s, %s. %s", found["verdict"], found["latent"], found["reason"])
    if mapped and (has_poses(mapped) or not mapped.best.is_planar):
        return found | {"candidates": [], "chosen": found["latent"]}
    circles, free, trials = len(found["circles"]), found["free_dimensions"], list[Metrics]()
    for more in _MORE:
        trials.append(_trial(method, spec(circles, free + more), data, survey))
        if not trials[-1]["has_lost"]:
            break
    best = _smallest_that_serves(trials)
    if circles:
        size = parse(best["latent"]).step_size + circles
        trials.append(plain := _trial(method, spec(0, size), data, survey))
        is_level = plain["foreseen"] > best["foreseen"] - _SAME_FORESIGHT
        if is_level and plain["mrr"] > best["mrr"] - _SAME_MRR:
            found["reason"] += f" But the plain {plain['latent']} predicts as well."
        best = _smallest_that_serves([best, plain])
    _LOG.info("Latent: %s. All seeds share the split that chose it.", best["latent"])
    return found | {"candidates": trials, "chosen": best["latent"]}


def advice(group: LatentGroup, metrics: Metrics, evidence: Metrics) -> str | None:
    """A latent that the run has evidence for, and has not tried."""
    shown = metrics.get("mapped_latent", str(group))
    if shown != str(group) and parse(shown).step_size >= group.step_size:
        return f"try --latent={shown}, which the log's map shows"
    if not foresight.has_lost(evidence) or metrics.get("discovery", {}).get("candidates"):
        return None
    *others, last = factors_of(group)
    more = max(_ROOM, len(evidence.get("lost_columns", ())))
    wider = [Euclidean(last.size + more)] if type(last) is Euclidean else [last, Euclidean(more)]
    return f"give it room, with --latent={'x'.join(map(str, others + wider))}"


def _smallest_that_serves(trials: list[Metrics]) -> Metrics:
    """The first that loses nothing. If all do, the first that foresees about as much as any."""
    enough = max(each["foreseen"] for each in trials) - _SAME_FORESIGHT
    whole = [each for each in trials if not each["has_lost"]]
    return (whole or [each for each in trials if each["foreseen"] >= enough])[0]


def _trial(method: Hyperparameters, latent: str, data: Dataset, survey: Survey) -> Metrics:
    """Trains on most of `data`, and scores the rest."""
    losses = {name: x for name, x in method.objective.losses.items() if name not in HEADS}
    objective = dataclasses.replace(method.objective, losses=losses)
    steps = min(method.steps, _TRIAL_STEPS)
    method = dataclasses.replace(method, latent=latent, objective=objective, steps=steps, slips=0)
    members, kind = Members(_TRIAL_SEEDS, survey.members.first_seed), survey.holdout.kind
    splits = [draw_split(data, kind, _VALIDATION, seed) for seed in members.seed_numbers]
    network = method.network(data.observations, data.actions)
    problem = Problem(members, kind, lambda _: Round(data, [split.train for split in splits]))
    variables, _ = fit(method.training(network, problem), members)
    formats = data.observations, data.actions
    models = [WorldModel(of_member(variables, n), network, *formats) for n in range(len(members))]
    trained = Trained(models, members.seed_numbers, splits, kind, _TRIAL_RANKING, data)
    ranking, _ = scores.ranking(trained, trained.scored, "test")
    each = [foresight.measure(trained, seed) for seed in range(len(models))]
    shares = {name: float(np.mean([x.get(name, 0) for x in each])) for name in foresight.SHARES}
    mrr = float(np.mean(ranking["mrr"]))
    _LOG.info("  %s foresees %.0f%%; validation MRR %.1f", latent, 100 * shares["foreseen"], mrr)
    about = {"latent": latent, "has_lost": foresight.has_lost(shares)}
    return about | shares | {"mrr": mrr, "candidates": ranking["candidates"]}
