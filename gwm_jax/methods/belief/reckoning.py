"""How each action moves an agent on a grid, from the views that it meets again within a run."""

import itertools
from typing import NamedTuple

import numpy as np

from gwm_jax.data.timeline import Timeline

QUARTERS = np.array([1, 1j, -1, -1j])
_SAMPLE = 4000  # steps on which a rule is tried
_MOST_RULES = 1024
_NEARLY_ALWAYS = 0.98
_FEWEST_RETURNS = 20


class Rule(NamedTuple):
    """What each of A actions does, unless it is blocked."""

    turns: np.ndarray  # (A,) quarter turns
    moves: np.ndarray  # (A,) complex cells, at heading 0

    def reckoned(self, line: Timeline, goes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's heading and complex place (S,), where moves (N,) that fail stay."""
        heading = line.integrate(self.turns[line.action]) % 4
        steps = QUARTERS[heading[line.before]] * self.moves[line.action] * goes
        return heading, line.integrate(steps)


def going(line: Timeline) -> np.ndarray:
    """(N,) False where that action never changed that view, as in front of a wall."""
    view, after = line.frame[line.before], line.frame[line.before + 1]
    pair = np.unique(view * (line.action.max() + 1) + line.action, return_inverse=True)[1]
    return np.bincount(pair, view != after)[pair] > 0


def find(line: Timeline, actions: int) -> Rule | None:
    """The rule with the most returns to a pose, among those under which a pose keeps its view."""
    goes, ahead = going(line), line.earlier(3)
    is_same = np.all([line.action == line.action[ahead + n] for n in range(3)], axis=0)
    is_back = line.frame[line.before + 1] == line.frame[line.before[ahead]]
    turners, movers = list[int](), list[int]()
    for action in np.unique(line.action[goes]):
        fourfold = is_back[is_same & (ahead >= 0) & (line.action == action)]
        is_turn = len(fourfold) and fourfold.mean() >= _NEARLY_ALWAYS
        (turners if is_turn else movers).append(action)
    # Which way is left, and which is forward, is a free choice.
    ways = [(1, -1, 2) if n else (1,) for n in range(len(turners))]
    ways += [(1j, -1, -1j, 1) if n else (1,) for n in range(len(movers))]  # type: ignore[misc]
    if np.prod([float(len(each)) for each in ways]) > _MOST_RULES:
        return None
    count = min(len(goes), _SAMPLE)
    steps = line.before[count - 1] + 2
    sample = Timeline(*(x[:count] for x in line[:3]), *(x[:steps] for x in line[3:]))  # type: ignore[call-arg,index]
    best, most = None, _FEWEST_RETURNS
    for choice in itertools.product(*ways):
        rule = Rule(np.zeros(actions, int), np.zeros(actions, complex))
        rule.turns[turners], rule.moves[movers] = choice[: len(turners)], choice[len(turners) :]
        agrees = _returns(sample, rule, goes[:count])
        if agrees.sum() > most and agrees.mean() >= _NEARLY_ALWAYS:
            best, most = rule, agrees.sum()
    return best


def _returns(line: Timeline, rule: Rule, goes: np.ndarray) -> np.ndarray:
    """For each move to a pose that its run has been at, whether the view is as it was."""
    heading, place = rule.reckoned(line, goes)
    order = np.lexsort((heading, place.real, place.imag, line.run))
    now, last = order[1:], order[:-1]
    is_again = np.all([x[now] == x[last] for x in (heading, place, line.run)], axis=0)
    return (line.frame[now] == line.frame[last])[is_again & (now - last > 1)]
