"""The interfaces of policies and planners."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_single_precision
from gwm_jax.control.goals import Goal, Observation, Target, ignored
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat
from gwm_jax.errors import InputError
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel, centred, either, finite

Carry: TypeAlias = Any  # a pytree of arrays


class Policy(abc.ABC):
    """Acts towards a goal, in one episode. jit and vmap its methods for speed and for many.

    Observations and actions are as the data stores them. A built-in policy skips an observation
    that is not finite, and acts from where the model expects to be. It refuses such a goal; under
    jit, it then gives NaN, or for whole numbers the least that their type holds.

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

    @property
    def takes_sets(self) -> bool:
        """Internal: whether its goal may be a `Goal`."""
        return False

    def __call__(self, key: jax.Array, obs: Observation, goal_obs: Observation) -> jax.Array:
        """An action, with nothing remembered. It plans anew, so in a loop use `init` and `step`."""
        return self.step(self.init(goal_obs), key, obs)[1]

    def steps_to_go(self, carry: Carry, obs: Observation) -> jax.Array:
        """The steps expected to the goal: inf if it knows no way, and NaN if it cannot say."""
        return jnp.array(jnp.nan)


class Planner(abc.ABC):
    """Makes a policy from a trained model. Give a subclass `policy`; see docs/extending.md."""

    @abc.abstractmethod
    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        """`data` holds the transitions that it may read: `frames[source]`, `action`, and so on."""

    def hosting(self, other: "StatePlanner", model: WorldModel, data: Dataset) -> Policy:
        """Internal: the policy of a built-in planner, for a model whose own planner is this one."""
        return other.on_states(model, data)


class StatePlanner(Planner):
    """One that takes each observation for a state. A model with memory supplies those instead."""

    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        return (model.planner or self).hosting(self, model, data)

    @abc.abstractmethod
    def on_states(self, model: WorldModel, data: Dataset) -> Policy:
        """Internal: `policy`, for a model without memory."""


class Search(abc.ABC):
    """Chooses among A actions in the latent space. It is a pytree."""

    model: WorldModel
    takes_sets: ClassVar[bool] = True  # and goals that ignore some coordinates

    def see(self, obs: jax.Array) -> Latent:
        """What it goes by, from centred observations (..., *shape)."""
        return self.model.encode_centred(obs)

    def expect(self, z: Latent, action: jax.Array) -> Latent:
        """What it would see after a stored action."""
        return self.model.predict(z, action)

    def aim(self, target: Target) -> Carry:
        """All that depends on the goal alone."""
        return target

    @abc.abstractmethod
    def choose(self, key: jax.Array, z: Latent, carry: Carry, /) -> tuple[Carry, jax.Array]:
        """The next carry, and an action's number."""

    def steps_to_go(self, z: Latent, carry: Carry, /) -> jax.Array:
        return jnp.array(jnp.nan)


class _Episode(NamedTuple):
    """The carry."""

    course: Carry  # the search's own
    z: Latent  # at the last step. Before any view it is the goal, from where no move is wanted.
    action: jax.Array  # the last one, as stored
    has_seen: jax.Array
    has_goal: jax.Array


# Without `eq`, it hashes by identity, which jax.jit asks of a function.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LatentPolicy(Policy):
    """Encodes what it sees, and searches from there. Its goal may be a `Goal`."""

    search: Search
    stored_actions: jax.Array | None  # by number; None if the search gives stored actions itself

    @property
    def takes_sets(self) -> bool:
        return self.search.takes_sets

    def init(self, goal_obs: Observation | Goal) -> Carry:
        return _aim(self, *self._goal(goal_obs))

    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        return _act(self, key, self._one(obs), carry)

    def steps_to_go(self, carry: Carry, obs: Observation) -> jax.Array:
        return _steps_to_go(self.search, self._one(obs), carry)

    def _stored(self, chosen: jax.Array) -> jax.Array:
        action = chosen if self.stored_actions is None else self.stored_actions[chosen]
        return as_stored(self.search.model.actions, action)

    def _one(self, obs: Observation) -> jax.Array:
        observations = self.search.model.observations
        if jnp.shape(obs := centred(observations, obs)) != observations.shape:
            raise InputError(
                f"The policy takes one observation and one goal, of shape {observations.shape}. "
                "For a batch, use jax.vmap; for a set of goals, gwm.control.Goal."
            )
        return obs

    def _goal(self, goal: Observation | Goal) -> tuple[jax.Array, jax.Array | None]:
        """Centred observations (G, ...), and the coordinates to ignore."""
        if not isinstance(goal, Goal):
            return require_finite(self.search.model, self._one(goal)[None]), None
        if not self.search.takes_sets:
            raise InputError("This planner takes one whole observation. Use gwm.control.CostToGo.")
        observations = self.search.model.observations
        if not (obs := centred(observations, goal.obs)).size:
            raise InputError("The goal is an empty set. Give it at least one observation.")
        goals = require_finite(self.search.model, obs.reshape(-1, *observations.shape))
        return goals, ignored(self.search.model, goal.ignore)


def require_finite(model: WorldModel, goals: jax.Array) -> jax.Array:
    if not isinstance(goals, jax.core.Tracer) and not np.isfinite(goals).all():
        is_seen = finite(model.observations, goals)[1]
        if not isinstance(is_seen, jax.core.Tracer) and not is_seen.all():
            raise InputError("The goal has NaN or infinity. Give a whole observation.")
    return goals


def as_stored(actions: ActionFormat, action: jax.Array) -> jax.Array:
    """In the data's own type, which an environment's action space may insist on."""
    dtype = jax.dtypes.canonicalize_dtype(actions.dtype or action.dtype)
    is_rounded = dtype.kind != "f" and action.dtype.kind == "f"
    return (jnp.round(action) if is_rounded else action).astype(dtype)


@jax.jit
@in_single_precision
def _aim(policy: LatentPolicy, goals: jax.Array, is_ignored: jax.Array | None) -> _Episode:
    search, actions = policy.search, policy.search.model.actions
    goals, is_seen = finite(search.model.observations, goals)
    target = Target(search.see(goals), is_ignored)
    action = actions.stored()[0] if actions.is_discrete else np.zeros(actions.shape, np.float32)
    z, last = jax.tree.map(lambda x: x[0], target.latents), as_stored(actions, jnp.asarray(action))
    return _Episode(search.aim(target), z, last, jnp.array(False), is_seen.all())


def _seen(search: Search, obs: jax.Array, carry: _Episode) -> tuple[Latent, jax.Array]:
    """The latent to act from, and whether any observation so far could be used."""
    obs, is_seen = finite(search.model.observations, obs)
    z = search.see(obs)

    def expected() -> Latent:
        later = either(carry.has_seen, search.expect(carry.z, carry.action), carry.z)
        return jax.tree.map(lambda x, like: x.astype(like.dtype), later, z)

    return jax.lax.cond(is_seen, lambda: z, expected), carry.has_seen | is_seen


def unless_aimless(has_goal: jax.Array, action: jax.Array) -> jax.Array:
    if action.dtype.kind == "b":
        return action & has_goal
    return jnp.where(
        has_goal, action, np.nan if action.dtype.kind == "f" else jnp.iinfo(action).min
    )


@jax.jit
@in_single_precision
def _act(
    policy: LatentPolicy, key: jax.Array, obs: jax.Array, carry: _Episode
) -> tuple[_Episode, jax.Array]:
    z, has_seen = _seen(policy.search, obs, carry)
    course, chosen = policy.search.choose(key, z, carry.course)
    course, action = either(has_seen, course, carry.course), policy._stored(chosen)
    later = _Episode(course, z, action.astype(carry.action.dtype), has_seen, carry.has_goal)
    return later, unless_aimless(carry.has_goal, action)


@jax.jit
@in_single_precision
def _steps_to_go(search: Search, obs: jax.Array, carry: _Episode) -> jax.Array:
    z, has_seen = _seen(search, obs, carry)
    return jnp.where(has_seen & carry.has_goal, search.steps_to_go(z, carry.course), jnp.nan)


def successors(model: WorldModel, z: Latent, actions: jax.Array | np.ndarray) -> Latent:
    """Each of the latents (P, ...) after each of the canonical `actions`, (A, P, ...)."""
    count = len(jax.tree.leaves(z)[0])
    return jax.vmap(lambda a: model.call("predict", z, jnp.repeat(a[None], count, axis=0)))(actions)
