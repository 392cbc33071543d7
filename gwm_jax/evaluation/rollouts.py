"""Open-loop error against horizon, in lengths of a step, beside two trivial predictions."""

import functools

import jax
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.groups import LatentGroup
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel

HORIZONS = (1, 2, 4, 8)
IGNORES_ACTIONS = 0.9  # an error, over that with shuffled actions
_WALKS = 256
_PAIRS = 2048  # of predictions, that show a slight effect of the actions
_FEWEST = 32  # walks that reach a horizon, for it to be scored


def measure(
    model: WorldModel, data: Dataset, rows: np.ndarray, train: np.ndarray, stride: int = 1
) -> Metrics:
    """Mean distances from the true latent, on walks that begin in `rows`.

    With a `stride`, so many steps count as one.

    Returns:
        `horizons`, and for each the model's `error` and that of `no_change`; the first error
        with `shuffled` actions; and the same on training rows, `train_error`, if there are any.
        If shuffling changes little, also the `action_effect`.
    """
    rng = np.random.default_rng(0)
    path, is_real = walks(data, rows, stride * HORIZONS[-1], _WALKS)
    horizons = [stride * n for n in HORIZONS if n == 1 or is_real[stride * n - 1].sum() >= _FEWEST]
    # A few held-out moves may all be blocked, so the unit comes from the training rows too.
    known = np.resize(
        spread(data.run_starts(train if len(train) else rows, stride), _WALKS), _WALKS
    )
    ends = [data.source[known], data.target[known + stride - 1], data.source[path[0]]]
    z = scoring.encode_frames(
        model, data, np.concatenate(ends + [data.target[path[n - 1]] for n in horizons])
    )
    before, after, start, *truth = (
        scoring.take(z, own) for own in np.arange(len(ends + horizons) * _WALKS).reshape(-1, _WALKS)
    )
    before, start = (
        scoring.with_past(model, data, *x) for x in ((before, known), (start, path[0]))
    )
    unit = distances(model, before, after).mean() or np.nan

    def error(
        predicted: Latent, true: Latent, is_scored: np.ndarray | slice = slice(None)
    ) -> float:
        return float(distances(model, predicted, true)[is_scored].mean() / unit)

    result: Metrics = {"horizons": horizons, "error": [], "no_change": []}
    predicted = start
    for step in range(horizons[-1]):
        predicted = scoring.roll_out(model, data, predicted, path[step], 1)
        if step + 1 in horizons:
            true = truth[horizons.index(step + 1)]
            result["error"].append(error(predicted, true, is_real[step]))
            result["no_change"].append(error(start, true, is_real[step]))
    others = rng.permutation(np.resize(np.append(known, path[0]), 2 * _WALKS))[:_WALKS]
    others = np.minimum(others, len(data) - stride)
    shuffled = scoring.roll_out(model, data, start, others, stride)
    result["shuffled"] = error(shuffled, truth[0], is_real[stride - 1])
    if result["error"][0] > IGNORES_ACTIONS * result["shuffled"]:
        result["action_effect"] = _action_effect(model, data, rows, stride)
    if len(train):
        result["train_error"] = error(scoring.roll_out(model, data, before, known, stride), after)
    return result


def _action_effect(model: WorldModel, data: Dataset, rows: np.ndarray, stride: int) -> float:
    """By how many standard errors shuffled actions predict worse than the true ones."""
    if not len(rows := spread(data.run_starts(rows, stride), _PAIRS)):
        return 0.0
    start = scoring.encode_frames(model, data, data.source[rows])
    start = scoring.with_past(model, data, start, rows)
    true = scoring.encode_frames(model, data, data.target[rows + stride - 1])
    own, shuffled = (
        distances(model, scoring.roll_out(model, data, start, each, stride), true)
        for each in (rows, np.random.default_rng(0).permutation(rows))
    )
    return float(np.sum(shuffled - own) / (np.linalg.norm(shuffled - own) or 1))


def walks(
    data: Dataset, rows: np.ndarray, length: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows (length, count) that follow each other from some of `rows`, and which are real.

    Where states recur, any row that leaves a state follows one that enters it. Elsewhere a walk
    keeps to its episode, and to `rows`.
    """
    rng = np.random.default_rng(0)
    path, is_real = [np.resize(rng.permutation(rows), count)], [np.ones(count, bool)]
    order, is_chosen = np.argsort(data.source, kind="stable"), np.zeros(len(data) + 1, bool)
    is_chosen[rows], leaves = True, data.source[order]
    for _ in range(length - 1):
        if data.states_recur:
            first, last = (
                np.searchsorted(leaves, data.target[path[-1]], side) for side in ("left", "right")
            )  # type: ignore[call-overload]
            goes_on = last > first
            following = order[
                np.minimum(rng.integers(first, np.maximum(last, first + 1)), len(data) - 1)
            ]
        else:
            following = path[-1] + 1
            goes_on = data.continues[path[-1]] & is_chosen[following]
        path.append(np.where(goes_on, following, path[-1]))
        is_real.append(is_real[-1] & goes_on)
    return np.stack(path), np.stack(is_real)


def distances(model: WorldModel, a: Latent, b: Latent) -> np.ndarray:
    return in_blocks(functools.partial(_distance, model.group), a, b).astype(float)


@functools.partial(jax.jit, static_argnums=0)
def _distance(group: LatentGroup, a: Latent, b: Latent) -> jax.Array:
    return group.distance(a, b)
