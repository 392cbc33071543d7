"""Members' status, and each seed's best restart, from training data alone."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.groups import LatentGroup
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.checkpoints import Log

_STATUSES = ("ok", "collapsed", "diverged")
_COLLAPSED_BELOW = 1e-3


def choose(
    restarts: Sequence[WorldModel], first_member: int, log: Log, data: Dataset, train: np.ndarray
) -> tuple[int, str]:
    """The healthy restart with the lowest loss at the end of the main phase, and its status."""
    phase = "main" if any(entry["phase"] == "main" for entry in log) else log[-1]["phase"]
    totals = np.array([entry["total"] for entry in log if entry["phase"] == phase], float)
    losses = totals[-max(1, len(totals) // 10) :].mean(axis=0)[first_member:]
    frames = np.resize(spread(data.states(train), 256), 256)
    statuses = [_status(m, loss, data, frames) for m, loss in zip(restarts, losses, strict=False)]
    best = min(range(len(restarts)), key=lambda at: (_STATUSES.index(statuses[at]), losses[at]))
    return best, statuses[best]


def _status(model: WorldModel, loss: float, data: Dataset, frames: np.ndarray) -> str:
    extent = float(_extent(model.group, scoring.encode_frames(model, data, frames)))
    if not all(np.isfinite(x).all() for x in (loss, extent, *jax.tree.leaves(model.variables))):
        return "diverged"
    return "collapsed" if extent < _COLLAPSED_BELOW else "ok"


@functools.partial(jax.jit, static_argnums=0)
def _extent(group: LatentGroup, z: Latent) -> jax.Array:
    return group.distance(z, jax.tree.map(lambda leaf: leaf[::-1], z)).mean()
