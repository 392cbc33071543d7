"""A run's metrics, under the rules in docs/evaluation.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gwm_jax import metrics
from gwm_jax.config import Config
from gwm_jax.data import Transitions
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import Split
from gwm_jax.evaluation import geometry, scoring
from gwm_jax.models.world_model import WorldModel

_MAX_STATES = 20_000
_SEVERAL_STEPS = 5


def measure(
    models: Sequence[WorldModel],
    config: Config,
    given: Transitions,
    data: Indexed,
    splits: Sequence[Split],
) -> dict[str, Any]:
    """Scores under "test", "train" and "no_change", and the latent's geometry, seed by seed.

    A part with no rows is left out. No change and the probes are measured on the test rows if
    there are any.
    """
    result: dict[str, Any] = {}
    judged = [split.train for split in splits]
    for part in ("train", "test"):
        rows = [getattr(split, part) for split in splits]
        if all(map(len, rows)):
            result[part], result["no_change"] = _ranking(models, config, data, rows, part)
            judged = rows
    return result | geometry.measure(models, given, data, judged)


def _ranking(
    models: Sequence[WorldModel], config: Config, data: Indexed, rows: list[np.ndarray], part: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scores of the models, and of predicting no change."""
    is_pairs = config.split == "pairs"
    pools = [data.states() if is_pairs else np.unique(data.target[own]) for own in rows]
    candidates = min(_MAX_STATES if is_pairs else config.candidates, *map(len, pools))
    starts = {1: [data.distinct(own) for own in rows] if is_pairs else rows}
    if data.episode is not None:
        # Held-out pairs seldom follow each other, so there a run need only begin with one.
        anywhere = data.run_starts(np.arange(len(data)), _SEVERAL_STEPS)
        starts[_SEVERAL_STEPS] = [
            np.intersect1d(own, anywhere)
            if is_pairs and part == "test"
            else data.run_starts(own, _SEVERAL_STEPS)
            for own in rows
        ]
    scores: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    for steps, by_seed in starts.items():
        if not all(map(len, by_seed)):
            continue
        for model, own, pool in zip(models, by_seed, pools, strict=True):
            both = scoring.ranks(model, data, own, steps, pool, candidates)
            for into, ranks in zip(scores, both, strict=True):
                for name, score in metrics.ranking_scores(ranks).items():
                    into.setdefault(name + f"_{steps}_steps" * (steps > 1), []).append(score)
    return scores[0] | {"candidates": candidates}, scores[1] | {"candidates": candidates}
