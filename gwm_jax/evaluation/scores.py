"""A run's metrics, under the rules in docs/evaluation.md."""

from collections.abc import Sequence

import numpy as np

from gwm_jax import metrics
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.trained import Metrics, Trained

_MAX_STATES = 20_000
_SEVERAL_STEPS = 5


def measure(trained: Trained) -> Metrics:
    """Scores under "test", "train" and "no_change", seed by seed.

    A part with no rows is left out. No change is measured on the test rows if there are any.
    """
    result: Metrics = {}
    for part in ("train", "test"):
        rows = [getattr(split, part) for split in trained.splits]
        if all(map(len, rows)):
            result[part], result["no_change"] = ranking(trained, rows, part)
    result["held_out_copies"] = [split.copies for split in trained.splits]
    if trained.split == "scenes" and (scene := trained.data.scene) is not None:
        result["held_out_scenes"] = [np.unique(scene[s.test]).tolist() for s in trained.splits]
    return result


def ranking(trained: Trained, rows: Sequence[np.ndarray], part: str) -> tuple[Metrics, Metrics]:
    """The scores of the models, and of predicting no change."""
    data, queries = trained.data, trained.ranking.queries
    horizons = (1,) if data.episode is None else (1, _SEVERAL_STEPS)
    tasks = {n: [_task(trained, own, n, part) for own in rows] for n in horizons}
    tasks = {n: each for n, each in tasks.items() if all(len(starts) for starts, _ in each)}
    most = _MAX_STATES if trained.split == "pairs" else trained.ranking.candidates
    candidates = min(most, *(len(pool) for each in tasks.values() for _, pool in each))
    scores: tuple[Metrics, Metrics] = {}, {}
    for steps, each in tasks.items():
        for model, (starts, pool) in zip(trained.models, each, strict=True):
            both = scoring.ranks(model, data, starts, steps, pool, candidates, queries)
            for into, ranks in zip(scores, both, strict=True):
                for name, score in metrics.ranking_scores(ranks).items():
                    into.setdefault(name + f"_{steps}_steps" * (steps > 1), []).append(score)
    return scores[0] | {"candidates": candidates}, scores[1] | {"candidates": candidates}


def _task(
    trained: Trained, rows: np.ndarray, steps: int, part: str
) -> tuple[np.ndarray, np.ndarray]:
    """The rows from which to predict `steps` ahead, and the frames to rank."""
    data, segment = trained.data, trained.ranking.segment
    if trained.split == "pairs":
        if steps == 1:
            return data.distinct(rows), data.states()
        # Held-out pairs seldom follow each other, so a run need only begin with one.
        within = np.arange(len(data)) if part == "test" else rows
        return np.intersect1d(rows, data.run_starts(within, steps)), data.states()
    if segment:
        # As published: the first frame of each short episode, against the others' last frames.
        starts = data.segment_starts(rows, data.longest_run([rows], segment, share=0.09))
        starts = np.intersect1d(starts, data.run_starts(rows, steps))
        return starts, np.unique(data.target[starts + steps - 1])
    return data.run_starts(rows, steps), np.unique(data.target[rows])
