"""Ranking a trained model's predictions on a data set."""

import functools

import jax
import numpy as np

from gwm_jax import metrics
from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.groups import LatentGroup
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel


def take(latents: Latent, rows: object) -> Latent:
    """Each leaf under the same index."""
    return jax.tree.map(lambda leaf: leaf[rows], latents)


def encode_frames(
    model: WorldModel, data: Dataset, frames: np.ndarray, method: str = "encode"
) -> Latent:
    """The latents of these rows of `data.frames`, each distinct one encoded once."""
    distinct, inverse = np.unique(frames, return_inverse=True)
    z = in_blocks(functools.partial(model.call, method), distinct, read=data.read)
    return take(z, inverse)


def with_past(model: WorldModel, data: Dataset, z: Latent, rows: np.ndarray) -> Latent:
    """The encoded starts `z` of `rows`, with what the model learns from the step before each."""
    if not model.network.remembers:
        return z
    known, follows = after_step(model, data, z, rows - 1), data.continues[rows - 1]
    return jax.tree.map(lambda a, b: np.where(follows, a.T, b.T).T, known, z)


def after_step(model: WorldModel, data: Dataset, z: Latent, rows: np.ndarray) -> Latent:
    """The encoded ends `z` of `rows`, with what the model learns from each row's own step."""
    if not model.network.remembers:
        return z
    earlier = encode_frames(model, data, data.source[rows])
    action, expected = data.action[rows], roll_out(model, data, earlier, rows, 1)
    return in_blocks(functools.partial(model.call, "observe"), earlier, action, expected, z)


def roll_out(model: WorldModel, data: Dataset, z: Latent, starts: np.ndarray, steps: int) -> Latent:
    """The predictions from `z` after the `steps` actions that begin at each row of `starts`."""
    for step in range(steps):
        z = in_blocks(functools.partial(model.call, "predict"), z, data.action[starts + step])
    return z


def ranks(
    model: WorldModel,
    data: Dataset,
    starts: np.ndarray,
    steps: int,
    pool: np.ndarray,
    candidates: int,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The ranks of the model's predictions, and of predicting no change.

    The pool is shuffled into groups of exactly `candidates`, and each prediction ranks the group
    that holds its target.

    Args:
        model: the model.
        data: the data.
        starts: the rows that begin the runs to predict.
        steps: their length.
        pool: distinct frames, among them every run's last.
        candidates: at most `len(pool)`.
        most: past so many predictions, a fixed random sample is scored.
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(pool)
    position = np.zeros(data.frames.shape[0], np.int64)
    position[order] = np.arange(len(order))
    group, column = np.divmod(position[data.target[starts + steps - 1]], candidates)
    scored = np.lexsort((rng.random(len(starts)), group))[:most]
    starts, group, column = starts[scored], group[scored], column[scored]
    # The last group is filled up from the first.
    order = np.resize(order, (group.max() + 1) * candidates)
    z = encode_frames(model, data, np.concatenate([order, data.source[starts]]))
    unchanged = with_past(model, data, take(z, len(order) + np.arange(len(starts))), starts)
    results = []
    for predicted in (roll_out(model, data, unchanged, starts, steps), unchanged):
        parts = []
        for number in np.unique(group):
            rivals = take(z, number * candidates + np.arange(candidates))
            rows = np.flatnonzero(group == number)
            rank = functools.partial(_rank, model.group, jax.device_put(rivals))
            parts.append(in_blocks(rank, take(predicted, rows), column[rows].astype(np.int32)))
        results.append(np.concatenate(parts))
    return results[0], results[1]


def _rank(
    group: LatentGroup, candidates: Latent, predicted: Latent, true_index: jax.Array
) -> jax.Array:
    # Two programs, for the reason that `metrics.rank` gives.
    return _compiled_rank(_distances(group, predicted, candidates), true_index)


_compiled_rank = jax.jit(metrics.rank)


@functools.partial(jax.jit, static_argnums=0)
def _distances(group: LatentGroup, predicted: Latent, candidates: Latent) -> jax.Array:
    return group.pairwise_distance(predicted, candidates, "squared")
