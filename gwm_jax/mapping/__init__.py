"""From a log to a map: the parts of `gwm.build_map` that you can use alone, or replace."""

from gwm_jax.mapping.consensus import solve
from gwm_jax.mapping.discover import Map
from gwm_jax.mapping.matchers import ExactRepeats, Matcher, Matches, NearestNeighbours, RangeScans
from gwm_jax.mapping.solver import Edges

__all__ = [
    "Edges",
    "ExactRepeats",
    "Map",
    "Matcher",
    "Matches",
    "NearestNeighbours",
    "RangeScans",
    "solve",
]
