"""The few sure moves behind actions whose outcomes are random.

Two transitions are the same move if every action makes them equally often. So the edges between
states are clustered by those rates, and no geometry is needed yet.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.special

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat

RANDOM = 0.01  # the least `random_share` of a world that slips
_MOST_MOVES = 16
_ROUNDS = 20  # of expectation-maximisation
_BETTER = 1.5  # nats for each edge, by which one more move must explain the counts better
_DEVIANCE = 2.0  # the most for each count; chance alone gives about 1
_CLASHES = 0.1  # the share of transitions whose move is unsure, or has a commoner edge from there
_NEVER = 2e-3  # a chance that counts as 0
_SURE = 0.99  # and as 1


class Slips(NamedTuple):
    chances: np.ndarray  # (A, K + 1) of each move, and of staying
    move: np.ndarray  # (N,) that each row of the data made or tried, or −1

    def as_moves(self, data: Dataset) -> Dataset:
        """The data with those in place of its actions."""
        return with_moves(data, np.maximum(self.move, 0), self.chances.shape[1] - 1)


def move_format(count: int) -> ActionFormat:
    return ActionFormat((), tuple((float(n),) for n in range(count)))


def with_moves(data: Dataset, move: np.ndarray, count: int) -> Dataset:
    return dataclasses.replace(data, action=move.astype(np.int32), actions=move_format(count))


def random_share(data: Dataset) -> float:
    """Of the repeats of an observation and discrete action, those that end unlike most do."""
    return unsure_share(data.source, data.action, data.target)


def unsure_share(source: np.ndarray, action: np.ndarray, target: np.ndarray) -> float:
    """`random_share`, of moves (N,) between numbered states."""
    pair, size = source.astype(np.int64) * (action.max() + 1) + action, int(target.max()) + 1
    outcomes, count = np.unique(pair * size + target, return_counts=True)
    first = np.unique(outcomes // size, return_index=True)[1]
    return (len(pair) - np.maximum.reduceat(count, first).sum()) / max(len(pair) - len(first), 1)


def find(data: Dataset, rows: np.ndarray) -> Slips | None:
    """From these rows alone. None unless each action has the same chances in every state."""
    size, width = data.frames.shape[0], data.actions.width
    source, action, goes = data.source[rows], data.action[rows], (data.source != data.target)[rows]
    ends = source.astype(np.int64) * size + data.target[rows]
    edges, edge = np.unique(ends[goes], return_inverse=True)
    if not len(edges):
        return None
    made, tried = np.zeros((len(edges), width)), np.zeros((size, width))
    np.add.at(made, (edge, action[goes]), 1)
    np.add.at(tried, (source, action), 1)
    start = edges // size
    rates, shares, deviance = _clustered(made, tried[start])
    # Where some actions were never tried, two moves may look alike.
    kind, counts = np.where(shares.max(axis=1) > _SURE, shares.argmax(axis=1), -1), made.sum(axis=1)
    strongest, is_made = np.zeros((2, size, len(rates)))
    np.maximum.at(strongest, (start, kind), counts * (kind >= 0))
    np.add.at(is_made, start, shares > 1 - _SURE)
    if deviance > _DEVIANCE or strongest.sum() < (1 - _CLASHES) * counts.sum():
        return None
    # Where views recur, some have sure outcomes and others random ones, and no one table has both.
    if rates.sum(axis=0).max() > 1 + _CLASHES:
        return None
    rates = np.where(rates > _NEVER, rates, 0)
    chances = np.column_stack([rates.T, np.maximum(1 - rates.sum(axis=0), 0)])
    chances /= chances.sum(axis=1, keepdims=True)
    # A step that changed nothing tried a move that is never made from there, or slipped in place.
    odds = chances[action] * np.pad(is_made[source] == 0, ((0, 0), (0, 1)), constant_values=1)
    totals = odds.cumsum(axis=1)
    own = np.sum(
        totals[:, :-1] <= np.random.default_rng(0).random((len(rows), 1)) * totals[:, -1:], 1
    )
    own[goes], move = kind[edge], np.full(len(data), -1)
    move[rows] = np.where(own < len(rates), own, -1)
    return Slips(chances, move)


def _clustered(made: np.ndarray, tried: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Rates (K, A), each edge's shares (E, K), and the mean deviance, from counts (E, A)."""

    def misfits(rates: np.ndarray) -> np.ndarray:
        expected = tried[:, None] * rates.clip(_NEVER / 2, 1 - _NEVER / 2)
        pairs = (made[:, None], expected), ((tried - made)[:, None], tried[:, None] - expected)
        return sum(scipy.special.rel_entr(*pair).sum(axis=2) for pair in pairs)  # type: ignore[return-value]

    def settled(rates: np.ndarray) -> np.ndarray:
        for _ in range(_ROUNDS):
            shares = scipy.special.softmax(-misfits(rates), axis=1)
            rates = (shares.T @ made) / (shares.T @ tried + _NEVER)
        return rates

    rates = settled(np.zeros((1, made.shape[1])))
    left = misfits(rates).min(axis=1)
    while len(rates) < _MOST_MOVES:
        worst = left.argmax()
        more = settled(np.vstack([rates, (made[worst] + rates.mean(0)) / (tried[worst] + 1)]))
        if (left - (less := misfits(more).min(axis=1))).mean() * len(more) < _BETTER:
            break
        rates, left = more, less
    # In the order of the actions that make them most, so that seeds and runs agree.
    rates = rates[np.lexsort(rates.round(1).T[::-1])[::-1]]
    shares = scipy.special.softmax(-misfits(rates), axis=1)
    return rates, shares, float(2 * left.sum() / np.count_nonzero(tried))
