"""`latent="auto"`: short trials of the latents that discovery suggests."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from gwm_jax import recipes
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import draw_split
from gwm_jax.discovery import survey
from gwm_jax.evaluation import scores
from gwm_jax.methods import group
from gwm_jax.methods.base import Experience, Plugins, Snapshot, members, of_member
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.loop import fit

_LOG = logging.getLogger(__name__)
_TRIAL_STEPS = 600
_VALIDATION = 0.15
# Points of MRR by which a later candidate must win. Each is larger, or less readable.
_MARGIN = 3.0


def choose(
    data: Indexed, train: np.ndarray, chosen: Mapping[str, Any], plugins: Plugins
) -> dict[str, Any]:
    """What `discover` finds in the rows `train`, each candidate's score, and the one "chosen"."""
    found = survey.survey(data, train)
    _LOG.info("Discovery: %s, %s. %s", found["verdict"], found["latent"], found["reason"])
    count, free = len(found["circles"]), found["free_dimensions"]
    specs = [survey.spec(count, free + more) for more in (0, 1, 3)]
    specs += [survey.spec(0, 2 * count + free)] * (count > 0)
    candidates = [_trial(data.subset(train), spec, chosen, plugins) for spec in specs]
    best = candidates[0]
    for candidate in candidates:
        _LOG.info("  %(latent)s: validation MRR %(mrr).1f", candidate)
        # Near 100 a smaller gain counts, if it removes most of the errors that are left.
        margin = np.clip((100 - best["mrr"]) / 2, 1, _MARGIN)
        best = candidate if candidate["mrr"] > best["mrr"] + margin else best
    _LOG.info("Latent: %s. All seeds share the split that chose it.", best["latent"])
    return found | {"candidates": candidates, "chosen": best["latent"]}


def _trial(data: Indexed, spec: str, chosen: Mapping[str, Any], plugins: Plugins) -> dict[str, Any]:
    """Trains on most of `data`, and scores the rest."""
    config = recipes.resolve(data, {**chosen, "latent": spec, "sweep": {}})
    losses = {n: w for n, w in config.losses.items() if n not in ("reward", "termination")}
    brief = {"seeds": 2, "restarts": 1, "steps": min(config.steps, _TRIAL_STEPS), "losses": losses}
    config = config.replace(brief | {"online_rounds": 0, "queries": 2000})
    splits = [draw_split(data, config.split, _VALIDATION, seed) for seed in config.seed_numbers]
    network = group.build_network(config, data.observations, data.actions, plugins)
    experience = Experience(lambda _: Snapshot(data, [split.train for split in splits]))
    variables, phases = group.plan(network, config, experience, plugins)
    variables, _ = fit(phases, variables, members(config))
    models = [
        WorldModel(of_member(variables, n), network, data.observations, data.actions)
        for n in range(config.seeds)
    ]
    ranking, _ = scores.ranking(models, config, data, [split.test for split in splits], "test")
    return {
        "latent": spec,
        "mrr": float(np.mean(ranking["mrr"])),
        "candidates": ranking["candidates"],
    }
