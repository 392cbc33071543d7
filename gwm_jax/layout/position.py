"""The position of a body that moves where its heading points.

Left to chance, a plane is laid out mirrored against the heading half of the time, and gradient
descent cannot turn it over.
"""

import numpy as np

from gwm_jax.discovery import features
from gwm_jax.discovery.circles import Graph
from gwm_jax.discovery.modes import Mode

_LEAST_SHARE = 0.5


def find_position(graph: Graph, heading: Mode) -> np.ndarray | None:
    """A complex position (S,) of unit spread, which moves by the heading times an action's step."""
    rng, x = np.random.default_rng(0), graph.features
    x = features.with_random_features(x, rng) if graph.by_integration else x
    white = features.whitened(x, np.concatenate([graph.source, graph.target]), rng)[:, :-1]
    change = white[graph.target] - white[graph.source]
    moving = graph.vectors[:, (heading.turns == 0) | heading.turns.all()]
    along_heading = moving * np.exp(1j * np.angle(heading.values))[graph.source, None]
    along_heading /= np.maximum(np.linalg.norm(along_heading, axis=0), 1e-30)
    overlap = change.T @ along_heading
    weights = np.linalg.pinv(change.T @ change, 1e-6, hermitian=True) @ overlap
    shares, mixes = np.linalg.eigh(overlap.conj().T @ weights)
    if shares[-1] < _LEAST_SHARE:
        return None
    position = white @ (weights @ mixes[:, -1])
    return position / position.std()
