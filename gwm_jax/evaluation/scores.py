"""A run's metrics, under the rules in docs/evaluation.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gwm_jax import metrics
from gwm_jax.config import OBJECT_MODELS, Config
from gwm_jax.data import Transitions
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import Split
from gwm_jax.evaluation import equivariance, geometry, history, scoring
from gwm_jax.models.world_model import WorldModel

_MAX_STATES = 20_000
_SEVERAL_STEPS = 5
_EPISODE = 10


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
            result[part], result["no_change"] = ranking(models, config, data, rows, part)
            judged = rows
    if config.split == "scenes" and data.scene is not None:
        result["held_out_scenes"] = [np.unique(data.scene[s.test]).tolist() for s in splits]
    if config.model in OBJECT_MODELS:
        return result | equivariance.measure(models, data, judged)
    result["history_gain"] = [
        history.gain(model, data, s.train if len(s.train) else s.test)
        for model, s in zip(models, splits, strict=True)
    ]
    return result | geometry.measure(models, given, data, judged)


def ranking(
    models: Sequence[WorldModel], config: Config, data: Indexed, rows: list[np.ndarray], part: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scores of the models, and of predicting no change."""
    horizons = (1,) if data.episode is None else (1, _SEVERAL_STEPS)
    tasks = {n: [_task(config, data, own, n, part) for own in rows] for n in horizons}
    tasks = {n: each for n, each in tasks.items() if all(len(starts) for starts, _ in each)}
    most = _MAX_STATES if config.split == "pairs" else config.candidates
    candidates = min(most, *(len(pool) for each in tasks.values() for _, pool in each))
    scores: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    for steps, each in tasks.items():
        for model, (starts, pool) in zip(models, each, strict=True):
            both = scoring.ranks(model, data, starts, steps, pool, candidates, config.queries)
            for into, ranks in zip(scores, both, strict=True):
                for name, score in metrics.ranking_scores(ranks).items():
                    into.setdefault(name + f"_{steps}_steps" * (steps > 1), []).append(score)
    return scores[0] | {"candidates": candidates}, scores[1] | {"candidates": candidates}


def _task(
    config: Config, data: Indexed, rows: np.ndarray, steps: int, part: str
) -> tuple[np.ndarray, np.ndarray]:
    """The rows from which to predict `steps` ahead, and the frames to rank."""
    if config.split == "pairs":
        if steps == 1:
            return data.distinct(rows), data.states()
        # Held-out pairs seldom follow each other, so a run need only begin with one.
        within = np.arange(len(data)) if part == "test" else rows
        return np.intersect1d(rows, data.run_starts(within, steps)), data.states()
    if config.model in OBJECT_MODELS:
        # As published: the first frame of each short episode, against the others' last frames.
        starts = data.piece_starts(rows, data.longest_run([rows], _EPISODE, share=0.09))
        starts = np.intersect1d(starts, data.run_starts(rows, steps))
        return starts, np.unique(data.target[starts + steps - 1])
    return data.run_starts(rows, steps), np.unique(data.target[rows])
