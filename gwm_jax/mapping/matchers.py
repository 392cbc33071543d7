"""Matchers: each says which of a log's states show the same place."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import numpy as np

from gwm_jax.data.dataset import states_recur
from gwm_jax.mapping import copies, pose_graph, slips
from gwm_jax.mapping.pose_graph import PoseGraph
from gwm_jax.mapping.scans import surveying
from gwm_jax.mapping.scans.survey import ScanSurvey

_RANDOM = 0.5  # the share of repeated tries that end unlike most, from which no state recurs


class Matches(NamedTuple):
    """P pairs of states, the surest first. Some may be false.

    Attributes:
        first: (P,) rows of the graph's `features`.
        second: (P,) the same.
        is_exact: each pair is one state, and not just two that lie near each other.
        survey: for range scans, the poses that registration gave.
    """

    first: np.ndarray
    second: np.ndarray
    is_exact: bool = False
    survey: ScanSurvey | None = None


class Matcher(abc.ABC):
    """Proposes loop closures. `gwm.build_map` uses the first of its matchers that suits the log.

    Example:
        >>> import numpy as np, gwm_jax as gwm
        >>> class ByTag(gwm.mapping.Matcher):  # the first column names a place
        ...     def match(self, graph):
        ...         order = np.argsort(graph.features[:, 0])
        ...         is_same = np.diff(graph.features[order, 0]) == 0
        ...         return gwm.mapping.Matches(order[:-1][is_same], order[1:][is_same])
    """

    _reads_every_move: ClassVar[bool] = False  # if not, a long log is cut down to keyframes

    @abc.abstractmethod
    def match(self, graph: PoseGraph) -> Matches | None:
        """None if the log is not of its kind.

        Args:
            graph: the log's moves. `features` (S, D) has each distinct observation, flat and with
                a picture made small. `source` and `target` (N,) are rows of that. `time` (S,)
                counts steps, and leaps between runs.
        """


@dataclasses.dataclass(frozen=True)
class ExactRepeats(Matcher):
    """For discrete actions among states that recur, as they are or under a sensor's noise."""

    _reads_every_move: ClassVar[bool] = True

    def match(self, graph: PoseGraph) -> Matches | None:
        if not graph.is_discrete:
            return None
        state, first = np.arange(graph.size), np.searchsorted(graph.frame, graph.frame)
        is_exact = states_recur(first[graph.source], first[graph.target], graph.size)
        first = first if is_exact else copies.representatives(graph)
        source, target, action = first[graph.source], first[graph.target], graph.action.argmax(1)
        if not states_recur(source, target, graph.size):
            return None
        # Counts and other coarse readings also recur, but then lead anywhere.
        could_slip = is_exact and graph.action.shape[1] > 1
        if not could_slip and slips.unsure_share(source, action, target) > _RANDOM:
            return None
        return Matches(first[first != state], state[first != state], is_exact=True)


@dataclasses.dataclass(frozen=True)
class RangeScans(Matcher):
    """For the ranges of evenly spaced beams in a plane, over any field of view.

    A beam has no return if it reads infinity, NaN, 0 or the longest range in the log.
    """

    _reads_every_move: ClassVar[bool] = True

    def match(self, graph: PoseGraph) -> Matches | None:
        found = surveying.of(graph)
        return Matches(found.loops[0], found.loops[1], survey=found) if found else None


@dataclasses.dataclass(frozen=True)
class NearestNeighbours(Matcher):
    """For any observations: those of other passes that are nearest in their principal components.

    Attributes:
        share: the closer part of those pairs, which is kept.
    """

    share: float = 0.9

    def match(self, graph: PoseGraph) -> Matches | None:
        return Matches(*pose_graph.loop_candidates(graph, graph.principal, self.share))


DEFAULT = ExactRepeats(), RangeScans(), NearestNeighbours()
