"""Planning on the expected cost to go, which leads round walls."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from gwm_jax.blocks import in_blocks
from gwm_jax.control import covering, lattice, learned, momentum, sides
from gwm_jax.control.descent import Descent
from gwm_jax.control.mdp import MAX_PROTOTYPES
from gwm_jax.control.mpc import MPC, Sampling
from gwm_jax.control.policy import LatentPolicy, Policy, StatePlanner
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping.features import farthest_points
from gwm_jax.models.world_model import WorldModel, abstract

_MOST_ACTIONS = 27  # kinds, into which continuous ones fall
_ACTION_CANDIDATES = 5000  # recorded ones, among which those are sought
FINE_ACTIONS = 32  # of each scale, for use near the goal
_FINE_SCALES = (1.0, 0.4, 0.15)
_FINE_HORIZON = 6  # steps


@dataclasses.dataclass(frozen=True)
class CostToGo(StatePlanner):
    """Value iteration on recorded outcomes, with the model's predictions where there are none.

    It is the default. docs/control.md has the method, and when `LearnedPolicy` takes over.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> policy = gwm.planner(gwm.train(data, "S1", steps=50).model(), data)
        >>> float(policy.steps_to_go(policy.init(data.next_obs[0]), data.obs[0]))
        1.0
    """

    def on_states(self, model: WorldModel, data: Dataset) -> Policy:
        """Internal: `policy`, for a model without memory."""
        latent = abstract(model.network, model.observations, model.actions).latent
        if not isinstance(latent, jax.ShapeDtypeStruct) or latent.ndim != 1:
            return MPC().on_states(model, data)
        if data.is_lattice and len(data.states()) <= MAX_PROTOTYPES:
            return on_lattice(model, scoring.encode_frames(model, data, data.states()), data)
        covered = isinstance(model.group, LatentGroup) and _on_covering(model, data)
        fallback = learned.LearnedPolicy() if learned.suits(model) else MPC()
        return covered or fallback.on_states(model, data)


def on_lattice(model: WorldModel, seen: np.ndarray, records: Dataset | None) -> Policy:
    """The policy of `lattice.build`'s process."""
    search = Descent(model, lattice.build(model, seen, records))
    return LatentPolicy(search, jnp.asarray(model.actions.stored()))


def _on_covering(model: WorldModel, data: Dataset) -> Policy | None:
    actions = model.actions
    if actions.is_discrete:
        coarse = fine = np.arange(actions.width)
        kind, stored = data.action, np.concatenate([actions.stored()] * 2)
    else:
        kind, *rows = continuous_actions(data.action[:, : actions.width])
        coarse, fine = map(actions.canonical, rows)
        stored = np.concatenate(rows).reshape(-1, *actions.shape)
    to_sides, size = jnp.asarray(sides.find(model, data), jnp.float32), model.group.size

    z = in_blocks(lambda obs: sides.places(model, to_sides, obs), data.states(), read=data.read)
    if (mdp := covering.build(model, data, z, coarse, kind)) is None:
        return None
    ends = z[np.searchsorted(data.states(), [data.source, data.target]), :size]
    shares = momentum.coasting(model, data, *ends)
    coasting = jnp.asarray(shares, jnp.float32) if shares.any() else None
    near_goal = Sampling(model, mdp.metric, jnp.asarray(fine), _FINE_HORIZON)
    search = Descent(model, mdp, near_goal, to_sides, coasting)
    return LatentPolicy(search, jnp.asarray(stored))


def continuous_actions(recorded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each recorded action's kind (N,), a strong action of each kind, and gentler ones."""
    scaled = recorded / np.maximum(recorded.std(axis=0), 1e-12)
    sample = spread(np.arange(len(recorded)), _ACTION_CANDIDATES)
    rows = sample[farthest_points(scaled[sample], FINE_ACTIONS)[0]]
    kinds = rows[: min(3 ** recorded.shape[1], _MOST_ACTIONS)]
    rest = np.clip(0, recorded.min(axis=0), recorded.max(axis=0))
    fine = np.vstack([rest, *(rest + scale * (recorded[rows] - rest) for scale in _FINE_SCALES)])
    return KDTree(scaled[kinds]).query(scaled)[1], recorded[kinds], fine
