"""The interfaces of policies and planners."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel, centred

Observation: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
Carry: TypeAlias = Any  # a pytree of arrays


class Policy(abc.ABC):
    """Acts towards a goal, in one episode. jit and vmap its methods for speed and for many.

    Observations and actions are as the data stores them.

    Example:
        >>> import jax, gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> policy = gwm.planner(gwm.train(data, "S1", steps=50).model(), data)
        >>> carry = policy.init(data.next_obs[1])
        >>> carry, action = jax.jit(policy.step)(carry, jax.random.key(0), data.obs[1])
        >>> bool(action == data.action[1])
        True
    """

    @abc.abstractmethod
    def init(self, goal_obs: Observation) -> Carry:
        """What to carry through an episode that has this goal."""

    @abc.abstractmethod
    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        """The next carry, and the action to take."""

    def __call__(self, key: jax.Array, obs: Observation, goal_obs: Observation) -> jax.Array:
        """The first action of an episode."""
        return self.step(self.init(goal_obs), key, obs)[1]


class Planner(abc.ABC):
    """Makes a policy from a trained model. Give a subclass `policy`; see docs/extending.md."""

    @abc.abstractmethod
    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        """`data` holds the transitions that it may read: `frames[source]`, `action`, and so on."""


class Search(Protocol):
    """Chooses among A actions in the latent space. It is a pytree."""

    @property
    def model(self) -> WorldModel: ...

    def aim(self, goal: Latent) -> Carry:
        """All that depends on the goal alone."""

    def choose(self, key: jax.Array, z: Latent, aim: Carry, /) -> jax.Array:
        """An action's number."""


# Without `eq`, it hashes by identity, which jax.jit asks of a function.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LatentPolicy(Policy):
    """Encodes what it sees, and searches from there."""

    search: Search
    stored_actions: jax.Array

    def init(self, goal_obs: Observation) -> Carry:
        return _aim(self.search, self._one(goal_obs))

    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        return carry, _act(self, key, self._one(obs), carry)

    def _one(self, obs: Observation) -> jax.Array:
        observations = self.search.model.observations
        if jnp.shape(obs := centred(observations, obs)) != observations.shape:
            raise InputError(
                f"The policy takes one observation and one goal, of shape {observations.shape}. "
                "For a batch, use jax.vmap."
            )
        return obs


@jax.jit
def _aim(search: Search, goal_obs: jax.Array) -> Carry:
    return search.aim(search.model.encode_centred(goal_obs))


@jax.jit
def _act(policy: LatentPolicy, key: jax.Array, obs: jax.Array, aim: Carry) -> jax.Array:
    z = policy.search.model.encode_centred(obs)
    return policy.stored_actions[policy.search.choose(key, z, aim)]


def successors(model: WorldModel, z: Latent, actions: jax.Array | np.ndarray) -> Latent:
    """Each of the latents (P, ...) after each of the canonical `actions`, (A, P, ...)."""
    count = len(jax.tree.leaves(z)[0])
    return jax.vmap(lambda a: model.call("predict", z, jnp.repeat(a[None], count, axis=0)))(actions)
