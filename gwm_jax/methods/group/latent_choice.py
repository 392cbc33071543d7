"""`latent="auto"`: what the map shows, or else short trials of what discovery suggests."""

import dataclasses
import logging

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import draw_split
from gwm_jax.evaluation import scores
from gwm_jax.evaluation.trained import Metrics, Ranking, Trained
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
# Points of MRR by which a later candidate must win. Each is larger, or less readable.
_MARGIN = 3.0


def choose(
    method: Hyperparameters, data: Dataset, survey: Survey, mapped: Mapped | None
) -> Metrics:
    """What the map of the training `data` shows, any trials' scores, and the latent "chosen"."""
    found = findings.of(mapped)
    _LOG.info("Discovery: %s, %s. %s", found["verdict"], found["latent"], found["reason"])
    if mapped and (has_poses(mapped) or not mapped.best.is_planar):
        return found | {"candidates": [], "chosen": found["latent"]}
    count, free = len(found["circles"]), found["free_dimensions"]
    specs = [spec(count, free + more) for more in (0, 1, 3)]
    specs += [spec(0, 2 * count + free)] * (count > 0)
    candidates = [_trial(dataclasses.replace(method, latent=each), data, survey) for each in specs]
    best = candidates[0]
    for candidate in candidates:
        _LOG.info("  %(latent)s: validation MRR %(mrr).1f", candidate)
        # Near 100 a smaller gain counts, if it removes most of the errors that are left.
        margin = np.clip((100 - best["mrr"]) / 2, 1, _MARGIN)
        best = candidate if candidate["mrr"] > best["mrr"] + margin else best
    _LOG.info("Latent: %s. All seeds share the split that chose it.", best["latent"])
    return found | {"candidates": candidates, "chosen": best["latent"]}


def _trial(method: Hyperparameters, data: Dataset, survey: Survey) -> Metrics:
    """Trains on most of `data`, and scores the rest."""
    losses = {name: x for name, x in method.objective.losses.items() if name not in HEADS}
    objective = dataclasses.replace(method.objective, losses=losses)
    steps = min(method.steps, _TRIAL_STEPS)
    method = dataclasses.replace(method, objective=objective, steps=steps, slips=0)
    members, kind = Members(_TRIAL_SEEDS, survey.members.first_seed), survey.holdout.kind
    splits = [draw_split(data, kind, _VALIDATION, seed) for seed in members.seed_numbers]
    network = method.network(data.observations, data.actions)
    problem = Problem(members, kind, lambda _: Round(data, [split.train for split in splits]))
    variables, _ = fit(method.training(network, problem), members)
    formats = data.observations, data.actions
    models = [WorldModel(of_member(variables, n), network, *formats) for n in range(len(members))]
    trained = Trained(models, members.seed_numbers, splits, kind, _TRIAL_RANKING, data)
    ranking, _ = scores.ranking(trained, trained.scored, "test")
    return {
        "latent": method.latent,
        "mrr": float(np.mean(ranking["mrr"])),
        "candidates": ranking["candidates"],
    }
