"""`latent="auto"`: what the map shows, or else short trials of what discovery suggests."""

import logging

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import draw_split
from gwm_jax.evaluation import scores
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping import findings
from gwm_jax.mapping.candidate import spec
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.memory.frame import has_poses
from gwm_jax.methods.heads import HEADS
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings, resolve
from gwm_jax.settings import Flat
from gwm_jax.training.loop import fit
from gwm_jax.training.members import of_member
from gwm_jax.training.problem import Problem, Round

_LOG = logging.getLogger(__name__)
_TRIAL_STEPS = 600
_VALIDATION = 0.15
# Points of MRR by which a later candidate must win. Each is larger, or less readable.
_MARGIN = 3.0


def choose(
    data: Dataset, asked: Settings, chosen: Flat, own: OwnParts, mapped: Mapped | None
) -> Metrics:
    """What the map of the training `data` shows, any trials' scores, and the latent "chosen"."""
    found = findings.of(mapped)
    _LOG.info("Discovery: %s, %s. %s", found["verdict"], found["latent"], found["reason"])
    if mapped and (has_poses(mapped) or not mapped.best.is_planar):
        return found | {"candidates": [], "chosen": found["latent"]}
    count, free = len(found["circles"]), found["free_dimensions"]
    specs = [spec(count, free + more) for more in (0, 1, 3)]
    specs += [spec(0, 2 * count + free)] * (count > 0)
    candidates = [_trial(data, each, asked, chosen, own) for each in specs]
    best = candidates[0]
    for candidate in candidates:
        _LOG.info("  %(latent)s: validation MRR %(mrr).1f", candidate)
        # Near 100 a smaller gain counts, if it removes most of the errors that are left.
        margin = np.clip((100 - best["mrr"]) / 2, 1, _MARGIN)
        best = candidate if candidate["mrr"] > best["mrr"] + margin else best
    _LOG.info("Latent: %s. All seeds share the split that chose it.", best["latent"])
    return found | {"candidates": candidates, "chosen": best["latent"]}


def _trial(data: Dataset, latent: str, asked: Settings, chosen: Flat, own: OwnParts) -> Metrics:
    """Trains on most of `data`, and scores the rest."""
    chosen = {**chosen, "latent": latent, "sweep": {}}
    settings = resolve(asked.changed(chosen), data, chosen)
    flat = settings.flat()
    losses = {name: weight for name, weight in flat["losses"].items() if name not in HEADS}
    brief = {"seeds": 2, "restarts": 1, "steps": min(flat["steps"], _TRIAL_STEPS), "losses": losses}
    settings = settings.changed(brief | {"queries": 2000, "batch_devices": 1}).with_own(own)
    members, kind = settings.members, settings.holdout.kind
    splits = [draw_split(data, kind, _VALIDATION, seed) for seed in members.seed_numbers]
    network = settings.method.network(data.observations, data.actions)
    problem = Problem(members, kind, lambda _: Round(data, [split.train for split in splits]))
    variables, _ = fit(settings.method.training(network, problem), members)
    formats = data.observations, data.actions
    models = [WorldModel(of_member(variables, n), network, *formats) for n in range(len(members))]
    trained = Trained(models, members.seed_numbers, splits, kind, settings.ranking, data)
    ranking, _ = scores.ranking(trained, trained.scored, "test")
    return {
        "latent": latent,
        "mrr": float(np.mean(ranking["mrr"])),
        "candidates": ranking["candidates"],
    }
