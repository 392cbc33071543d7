"""From a log to its map: match, propose, refine, score and choose. docs/maps.md has the method."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import threadpoolctl

from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.groups import SE3, SO3, LatentGroup
from gwm_jax.mapping import (
    brackets,
    components,
    cycles,
    decoder,
    keyframes,
    matchers,
    pieces,
    pose_graph,
)
from gwm_jax.mapping.candidate import Candidate, is_planar
from gwm_jax.mapping.linear import circles, search
from gwm_jax.mapping.linkage import joints
from gwm_jax.mapping.loops import closure
from gwm_jax.mapping.matchers import Matcher, Matches
from gwm_jax.mapping.open_axis import open_axis
from gwm_jax.mapping.pose_graph import PoseGraph
from gwm_jax.mapping.score import Scorer

_FEWEST_MOVES = 2
_TIE = 0.05  # two candidates tie if what they leave unexplained differs by less than this share
_SLIGHT = 0.01  # or by less than this
_CLEAR = 0.1  # the share by which the winner must leave less than its rivals
_BRACKETS_FIT = 0.92  # the most of the brackets' energy that a group may leave unexplained
_STEERED = 0.3  # the least standard deviation of a body's turns, over their mean
_PLAIN_SIZES = 1, 2, 3
_NOTHING = "No function of the observations turns or moves steadily with the actions."
_SPATIAL = SO3(), SE3()


class Mapped(NamedTuple):
    """What some rows of a table show. It is solved once, and discovery and training read it."""

    table: Dataset  # with one frame for all copies of a state
    representative: np.ndarray  # (F,) that frame
    graph: PoseGraph  # of the keyframes
    candidates: list[Candidate]  # the winner first, and then by score

    @property
    def best(self) -> Candidate:
        return self.candidates[0]

    def best_of(self, suits: Callable[[Candidate], bool]) -> Candidate | None:
        """The first that suits, even if it is doubted, but for the plain ones."""
        return next((c for c in self.candidates if c.proposer != "plain" and suits(c)), None)

    def placed(self, candidate: Candidate) -> tuple[PoseGraph, Candidate]:
        """The graph and the candidate, over the states to which it gives a pose."""
        return self.graph.among(candidate.is_placed), candidate.among(candidate.is_placed)


# The products are too small to share, and idle threads spin.
@threadpoolctl.threadpool_limits.wrap(1, "blas")
def of_rows(
    table: Dataset,
    rows: np.ndarray,
    group: LatentGroup | None = None,
    given: Sequence[Matcher] = matchers.DEFAULT,
    original: Dataset | None = None,
) -> Mapped | None:
    """From these rows alone. None if hardly any of them moves.

    A `group` that is more than circles, lines and SE2 is the only one that is sought.
    `original` is the data of which the table is a `preprocessed_copy`.
    """
    if np.sum(table.source[rows] != table.target[rows]) < _FEWEST_MOVES:
        return None
    table, representative, graph = _matched(table, rows, given)
    if graph.is_move.sum() < _FEWEST_MOVES:
        return None
    group = None if group and is_planar(group) else group
    stays = table.action[rows[table.source[rows] == table.target[rows]]]
    is_blocked = np.isin(np.arange(table.actions.width), stays)
    judge, found = (
        _Judge(graph, Scorer.of(pose_graph.without_jumps(graph) or graph), table, is_blocked),
        list[Candidate](),
    )
    for proposed in _proposers(judge, group, original, lambda: circles.graph_of(table, rows)):
        found += map(judge.judged, proposed)
        if any(judge.is_settled_by(each) for each in found):
            break
    plain = [judge.plain(size) for size in _PLAIN_SIZES]
    trusted = [each for each in found if not each.doubt]
    if max(each.score for each in plain) < _CLEAR:  # nothing says how many would do
        plain = plain[-1:]
    best = _simplest(trusted or [each for each in found if each.is_partial] or plain)
    others = {id(each): each for each in [*found, *judge.plains.values()] if each is not best}
    ranked = sorted(others.values(), key=lambda each: -each.score)
    return Mapped(table, representative, graph, [best, *ranked])


def _matched(
    table: Dataset, rows: np.ndarray, given: Sequence[Matcher]
) -> tuple[Dataset, np.ndarray, PoseGraph]:
    """The first three of `Mapped`, by the first matcher that suits the log."""
    whole, representative = pose_graph.of_moves(table, rows), np.arange(table.frames.shape[0])
    for matcher in given:
        graph = whole if matcher._reads_every_move else whole.among(keyframes.of(whole))
        if (found := matcher.match(graph)) is not None:
            break
    else:
        raise InputError(f"None of the matchers {list(given)} suits this log.")
    first, second = _checked(found, graph)
    if found.is_exact:
        representative[graph.frame] = graph.frame[pose_graph.merged(graph.size, first, second)]
        source, target = representative[table.source], representative[table.target]
        table = dataclasses.replace(table, source=source, target=target)
        return table, representative, pose_graph.of_moves(table, rows, is_lattice=True)
    if found.survey:
        graph = dataclasses.replace(graph, features=found.survey.features, survey=found.survey)
    return table, representative, pose_graph.with_pairs(graph, first, second)


def _checked(found: Matches, graph: PoseGraph) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(found.first), np.asarray(found.second)
    if first.ndim != 1 or first.shape != second.shape:
        raise InputError(f"A matcher gave pairs of shapes {first.shape} and {second.shape}.")
    if not np.isin([first, second], np.arange(graph.size)).all():
        raise InputError(f"A matcher named a state outside 0 to {graph.size - 1}.")
    return first.astype(int), second.astype(int)


def _proposers(
    judge: "_Judge",
    group: LatentGroup | None,
    original: Dataset | None,
    by_action: Callable[[], circles.Graph],
) -> Iterator[Iterable[Candidate]]:
    """The candidates of each that suits the graph, the surest and cheapest first."""
    graph = judge.graph
    if graph.survey and group is None:
        yield [graph.survey.candidate]
        return
    if group is not None:
        yield _by_brackets(graph, [group], is_named=True)
        if graph.action.shape[1] == group.step_size and not graph.is_lattice:
            yield [pieces.placed(graph, group, np.diag(graph.action_unit), "actions as steps")]
        if graph.is_lattice:
            yield (each for each in search.propose(by_action(), graph.frame) if each.group == group)
        return
    if original:
        yield joints.propose(graph, original)
    yield [*closure.propose(graph), *cycles.propose(graph)]
    if not graph.is_lattice:
        yield _by_brackets(graph, _SPATIAL, is_named=False)
    if graph.is_lattice or (graph.is_discrete and graph.action.shape[1] > 1):
        yield search.propose(by_action(), graph.frame)
    if not graph.is_lattice:
        for rough in (components.body(graph, judge.scorer.horizon), components.ring(graph)):
            judged = map(judge.judged, rough)
            yield (each if each.doubt else decoder.refined(judge.scorer, each) for each in judged)


def _by_brackets(
    graph: PoseGraph, groups: Sequence[LatentGroup], is_named: bool
) -> Iterator[Candidate]:
    fields = None if graph.is_lattice else brackets.Fields.of(graph)
    for group in groups:
        if fields and (is_named or fields.span >= group.step_size):
            gains, misfit = fields.gains(group)
            if is_named or (misfit < _BRACKETS_FIT and brackets.rank(gains) == group.step_size):
                yield pieces.placed(graph, group, gains, "brackets")


@dataclasses.dataclass(frozen=True)
class _Judge:
    """Scores candidates, and sets each against what would be had without its group."""

    graph: PoseGraph
    scorer: Scorer  # which asks no candidate to foresee a teleport
    table: Dataset
    is_blocked: np.ndarray  # (A,) whether a discrete action was ever seen to change nothing
    plains: dict[int, Candidate] = dataclasses.field(default_factory=dict)

    def plain(self, size: int) -> Candidate:
        size = min(size, self.graph.principal.shape[1])
        if size not in self.plains:
            found = self.scorer.scored(components.plain(self.graph, size))
            self.plains[size] = dataclasses.replace(found, doubt=_NOTHING)
        return self.plains[size]

    def judged(self, found: Candidate) -> Candidate:
        """With its score, and a doubt unless any claim of a circle or a rotation is borne out."""
        found = self.scorer.scored(found)
        if self._is_exact(found) and len(found.lines):
            steps, actions = found.gains[:, found.lines], self.table.actions
            doubt = open_axis(steps, self.is_blocked, actions)
            return dataclasses.replace(found, doubt=doubt, is_partial=bool(doubt))
        if found.is_flat and found.score <= 0 and not self._is_exact(found):
            return dataclasses.replace(found, doubt=found.doubt or _NOTHING)
        # The score moves poses by the actions alone, so it cannot judge one that has a momentum.
        if found.doubt or found.is_flat or found.is_measured or self._is_exact(found):
            return found
        if found.has_body and not self._is_steered(found):
            doubt = "Its heading turns alike whatever the action, as an oscillator's phase does."
            return dataclasses.replace(found, doubt=doubt)
        for name, rival in self._rivals(found):
            if not clearly_beats(found.score, rival):
                doubt = f"{found.group} scores {found.score:.2f}, and {name} {rival:.2f}."
                return dataclasses.replace(found, doubt=doubt)
        return found

    def is_settled_by(self, found: Candidate) -> bool:
        """Whether costlier proposers can be spared."""
        if found.is_flat and not self._is_exact(found):
            return clearly_beats(found.score, self.plain(found.group.step_size).score)
        # The angle round a hole in the graph is rough, unless the actions even it out.
        is_rough = found.proposer == "loops" and not found.gains[:, found.circles].any(axis=0).all()
        return self._is_exact(found) or not (found.doubt or is_rough)

    def _is_exact(self, found: Candidate) -> bool:
        """Where states recur, loops that close are a proof."""
        return self.graph.is_lattice and found.proposer == "loops"

    def _is_steered(self, found: Candidate) -> bool:
        """A pushed oscillator is a body that turns steadily, so no score tells the two apart."""
        turns = self.graph.action[self.graph.is_move] @ found.gains[:, found.circles[0]]
        return bool(turns.std() > _STEERED * abs(turns.mean()))

    def _rivals(self, found: Candidate) -> Iterator[tuple[str, float]]:
        graph, is_ring = self.graph, found.proposer == "ring"
        # A ring is read off two components, so it must better those two.
        plain = self.plain(found.group.step_size + is_ring)
        yield f"the plain {plain.group}", plain.score
        if found.has_body or not found.is_planar:
            yield "with the actions shuffled in time", self.scorer.shuffled().score(found).explained
        elif is_ring:  # its smoothing could make a ring of noise
            order = np.random.default_rng(0).permutation(graph.size)
            scorer = Scorer.of(dataclasses.replace(graph, features=graph.features[order]))
            for each in components.ring(scorer.graph):
                yield "with the steps shuffled in time", scorer.score(each).explained


def _simplest(candidates: list[Candidate]) -> Candidate:
    """Of those that tie with the best, the first with the smallest group."""
    left = (1 + _TIE) * (1 - max(each.score for each in candidates)) + _SLIGHT
    ties = [each for each in candidates if 1 - each.score <= left]
    return min(ties, key=lambda each: each.group.step_size)


def clearly_beats(score: float, rival: float) -> bool:
    return 1 - score < (1 - _CLEAR) * (1 - max(rival, 0))
