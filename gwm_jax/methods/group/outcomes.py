"""Scores of a model whose actions have random outcomes."""

import dataclasses
import functools

import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import rollouts, scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.nearest import nearest
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping import slips
from gwm_jax.methods.group.slipping import Slipping
from gwm_jax.models.world_model import WorldModel

_UNFORESEEN = 1e-3  # the chance that is spread over all states, so that a miss costs a finite sum


def measure(trained: Trained) -> Metrics:
    """The mean log-probability of the state that followed, beside that with the actions ignored."""
    data, result = trained.data, dict[str, list[float]](model=[], actions_ignored=[])
    states = data.states()
    for model, rows in zip(trained.models, map(spread, trained.scored), strict=True):
        points, chances = _outcomes(model, data, rows)
        landed = nearest(model, data, np.concatenate(points), states).reshape(chances.shape)
        for name, own in zip(result, (chances, chances.mean(axis=0)), strict=True):
            chance = np.sum(own * (landed == data.target[rows, None]), axis=1)
            smoothed = (1 - _UNFORESEEN) * chance + _UNFORESEEN / len(states)
            result[name].append(float(np.log(smoothed).mean()))
    return {"log_likelihood": result}


def deterministic(model: WorldModel, data: Dataset) -> tuple[WorldModel, Dataset]:
    """The model of the moves, and the data with the move that best explains each step."""
    network = model.network
    assert isinstance(network, Slipping)
    table = np.column_stack([data.source, data.action, data.target])
    _, rows, inverse = np.unique(table, axis=0, return_index=True, return_inverse=True)
    points, chances = _outcomes(model, data, rows)
    true = scoring.encode_frames(model, data, data.target[rows])
    apart = rollouts.distances(model, points[:, :-1], true[:, None])
    move = np.where(chances[:, :-1] > 0, apart, np.inf).argmin(axis=1)
    sure = dataclasses.replace(model, network=network.sure(), actions=network.actions)
    return sure, slips.with_moves(data, move[inverse], network.actions.width)


def _outcomes(model: WorldModel, data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    z = scoring.encode_frames(model, data, data.source[rows])
    return in_blocks(functools.partial(model.call, "outcomes"), z, data.action[rows])
