"""`planner`: reaching any goal with a trained model and no reward."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.prototypes import MAX_PROTOTYPES, PraePlanner, ShortestPath
from gwm_jax.control.sampling import Sampling
from gwm_jax.data import Transitions
from gwm_jax.data.indexed import Indexed, index
from gwm_jax.data.splits import infer_kind
from gwm_jax.errors import InputError
from gwm_jax.evaluation import geometry, scoring
from gwm_jax.models.prae import PraeNetwork
from gwm_jax.models.world_model import WorldModel, centred

_SAMPLED_ACTIONS = 128
_HORIZON = 20
_OBJECT_HORIZON = 6
_OBJECT_DETOURS = 0.3  # objects block each other, which their model does not always foresee


# Without `eq`, it hashes by identity, which jax.jit asks of a function.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """`policy(key, obs, goal_obs)` gives an action as the data stores it. jit and vmap it."""

    search: ShortestPath | PraePlanner | Sampling
    stored_actions: jax.Array

    def __call__(self, key: jax.Array, obs: Any, goal_obs: Any) -> jax.Array:
        model = self.search.model
        obs, goal_obs = (centred(model.observations, each) for each in (obs, goal_obs))
        if jnp.shape(obs) != model.observations.shape or jnp.shape(obs) != jnp.shape(goal_obs):
            raise InputError(
                f"The policy takes one observation and one goal, of shape "
                f"{model.observations.shape}. For a batch, use jax.vmap."
            )
        return _act(self, key, obs, goal_obs)


@jax.jit
def _act(policy: Policy, key: jax.Array, obs: jax.Array, goal_obs: jax.Array) -> jax.Array:
    encode = policy.search.model.encode_centred
    return policy.stored_actions[policy.search.choose(key, encode(obs), encode(goal_obs))]


def planner(model: WorldModel, data: Transitions, *, horizon: int | None = None) -> Policy:
    """A policy that heads for any goal, given as an observation.

    If the states in `data` repeat and number at most 5,000, it runs value iteration over their
    latents. Otherwise it uses model-predictive control. A PRAE model gets its published planner.

    Args:
        model: any trained model.
        data: transitions of the same world. They supply states and actions, and are not learned.
        horizon: the steps that model-predictive control looks ahead. Giving it selects that method.
    """
    model.observations.require(data.frames, "the model")
    indexed = index(data, model.actions, model.observations)
    is_small = infer_kind(indexed) == "pairs"
    return plan_over(model, indexed, np.arange(len(data)), is_small, horizon)


def plan_over(
    model: WorldModel, data: Indexed, rows: np.ndarray, is_small: bool, horizon: int | None = None
) -> Policy:
    """`planner`, from these rows alone."""
    if horizon is not None and horizon < 1:
        raise InputError(f"horizon is {horizon}; it must be at least 1.")
    actions, states, is_point = model.actions, data.states(rows), model.network.latent_rank == 1
    if actions.is_discrete:
        canonical, stored = np.arange(actions.width), actions.stored()
    else:
        sample = data.action[geometry.spread(rows, _SAMPLED_ACTIONS), : actions.width]
        canonical, stored = actions.canonical(sample), sample.reshape(-1, *actions.shape)
    is_prae = isinstance(model.network, PraeNetwork)
    is_small = is_small and is_point and actions.is_discrete and len(states) <= MAX_PROTOTYPES
    if horizon is None and (is_prae or is_small):
        seen = scoring.encode_frames(model, data, geometry.spread(states, MAX_PROTOTYPES))
        kind = PraePlanner if is_prae else ShortestPath
        return Policy(kind.over(model, seen), jnp.asarray(stored))
    horizon = horizon or (_HORIZON if is_point else _OBJECT_HORIZON)
    detours = 0.0 if is_point else _OBJECT_DETOURS
    return Policy(Sampling(model, jnp.asarray(canonical), horizon, detours), jnp.asarray(stored))
