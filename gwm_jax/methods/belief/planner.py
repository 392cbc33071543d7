"""Planning on a belief: act on one hypothesis until the views refute it.

That is also how it finds out where it is. A wrong hypothesis leads to a view that rules it out, and
one that reaches the goal while others remain gives way to them.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.cost_to_go import CostToGo
from gwm_jax.control.goals import Goal, Observation
from gwm_jax.control.mdp import least
from gwm_jax.control.policy import Carry, Planner, Policy, StatePlanner, require_finite
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.errors import InputError
from gwm_jax.methods.belief import filtering, navigation
from gwm_jax.methods.belief.histogram import Histogram
from gwm_jax.methods.belief.localiser import Localiser
from gwm_jax.models.belief import Belief
from gwm_jax.models.world_model import WorldModel, centred, either

_MOST_ROWS = 50_000  # that are filtered
_REFUTED = 0.1  # a hypothesis's weight over the likeliest one's
_BALANCED = 5.0  # steps from the goal
_RIVALS = 16  # cells that a goal's view may stand for, or that a move must be safe in
_RISK = 0.01  # the chance of losing the way for good, from which a move is shunned


class BeliefCarry(NamedTuple):
    """The carry."""

    belief: Belief
    pursued: jax.Array  # the state that the last action was meant for
    action: jax.Array  # that action, as stored
    course: Carry  # the inner policy's
    fresh: Carry  # the same before any step


@dataclasses.dataclass(frozen=True)
class OnBelief(Planner):
    """Lets a planner of states act on the filter's hypotheses. By default, that is `CostToGo`."""

    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        return self.hosting(CostToGo(), model, data)

    def hosting(self, other: StatePlanner, model: WorldModel, data: Dataset) -> Policy:
        observed = filtering.fully_observed(model)
        if not isinstance(model.network, Localiser):
            return Believing(model, other.on_states(observed, _sure_states(model, data)))
        if isinstance(other, CostToGo):  # a floor plan has the walls that it would seek in the log
            return Believing(model, navigation.policy(observed, data))
        return Believing(model, other.on_states(observed, data))


def _sure_states(model: WorldModel, data: Dataset) -> Dataset:
    """The data's transitions between states that the filter was sure of."""
    line = Timeline.of(data, np.arange(min(len(data), _MOST_ROWS)))
    found = filtering.along(model, filtering.evidence_of(model, data, line), line)
    is_sure = found.confidence >= min(filtering.SURE, np.median(found.confidence))
    is_sure &= line.age >= 2 * bool(model.network.velocity_size)
    rows = np.flatnonzero(is_sure[line.before] & is_sure[line.before + 1])
    if not len(rows):
        raise InputError(
            "This model plans from whole episodes, and the data has only single steps."
        )
    known = filtering.of_states(data, line, found.z)
    if known.terminal is None and isinstance(model.network, Histogram):
        # A cell in which most visits end their runs is a trap, whether or not the log says so.
        is_last = np.diff(line.run, append=-1) != 0
        known = dataclasses.replace(known, terminal=is_last[line.before + 1])
    return known.subset(rows)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Believing(Policy):
    """Its carry's `belief` is the filter's. A goal is a view, and is to be reached at rest."""

    model: WorldModel
    inner: Policy  # which is shown states

    def init(self, goal_obs: Observation | Goal) -> BeliefCarry:
        goal = goal_obs if isinstance(goal_obs, Goal) else Goal(goal_obs)
        shape = self.model.observations.shape
        obs = centred(self.model.observations, goal.obs)
        if not obs.size or (goal is not goal_obs and obs.shape != shape):
            raise InputError(f"A goal is one observation of shape {shape}, or a gwm.control.Goal.")
        require_finite(self.model, obs)
        return _begun(self, self.model.belief(goal.obs), goal.ignore)

    def step(
        self, carry: BeliefCarry, key: jax.Array, obs: Observation
    ) -> tuple[BeliefCarry, jax.Array]:
        return _step(self, carry, key, self._updated(carry, obs))

    def steps_to_go(self, carry: BeliefCarry, obs: Observation) -> jax.Array:
        return self.inner.steps_to_go(carry.course, self._updated(carry, obs).z)

    def _updated(self, carry: BeliefCarry, obs: Observation) -> Belief:
        return self.model.update(carry.belief, carry.action, obs)


@jax.jit(static_argnums=2)
def _begun(policy: Believing, goals: Belief, ignore: tuple[int, ...] | str) -> BeliefCarry:
    model, rank = policy.model, goals.steps.ndim
    goals = jax.tree.map(lambda x: x.reshape(goals.steps.size, *x.shape[rank:]), goals)
    states = goals.z
    if isinstance(model.network, Histogram):
        weights, cells = jax.lax.top_k(goals.weights, min(_RIVALS, model.network.size))
        cells = jnp.where(weights > _REFUTED * weights[:, :1], cells, cells[:, :1])
        states = goals.points[0, cells.ravel()]
    states = jnp.where(jnp.all(goals.steps >= 0), states, jnp.nan)
    course = policy.inner.init(Goal(states, ignore))  # type: ignore[arg-type]
    actions, belief = model.actions, jax.tree.map(lambda x: x[0], goals)
    action = jnp.asarray(actions.stored()[0]) if actions.is_discrete else jnp.zeros(actions.shape)
    unbegun = belief._replace(steps=belief.steps * 0 - 1)
    return BeliefCarry(unbegun, belief.z, action, course, course)


@jax.jit
def _step(
    policy: Believing, carry: BeliefCarry, key: jax.Array, belief: Belief
) -> tuple[BeliefCarry, jax.Array]:
    model, inner, size = policy.model, policy.inner, policy.model.group.size
    expected = model.predict(carry.pursued, carry.action)[:size]
    state, weight = model.call("hypothesis", belief, expected)
    state = jnp.where((belief.steps > 0) & (weight > _REFUTED * belief.confidence), state, belief.z)
    is_sure = belief.confidence >= filtering.SURE
    apart = model.group.distance(belief.points, state[:size])
    rival = model.call("hypothesis", belief, belief.points[jnp.argmax(belief.weights * apart)])[0]
    left = inner.steps_to_go(carry.fresh, state)
    state = jnp.where(left < 1, rival, state)
    state = jnp.where(is_sure | (belief.steps < 0), belief.z, state)
    # A move that seemed to fail only teaches something if it is known where it was made. And to
    # dwell near the goal is no failure for a body that must be balanced there.
    course, action = inner.step(carry.course, key, state)
    is_balanced = bool(model.network.velocity_size) & (left < _BALANCED)
    course = either(is_sure & ~is_balanced, course, carry.fresh)
    if isinstance(model.network, Histogram):
        action = _safe(policy, carry.fresh, key, belief, action)
    return BeliefCarry(
        belief, state, action.astype(carry.action.dtype), course, carry.fresh
    ), action


def _safe(
    policy: Believing, course: Carry, key: jax.Array, belief: Belief, action: jax.Array
) -> jax.Array:
    """The action, or the safest one if from some likely cell it leads where there is no way."""
    model, stored = policy.model, jnp.asarray(policy.model.actions.stored())
    cells = least(-belief.weights, min(_RIVALS, len(belief.weights)))

    def is_lost(z: jax.Array) -> jax.Array:
        return jnp.isinf(jax.vmap(lambda one: policy.inner.steps_to_go(course, one))(z))

    def risk(action: jax.Array) -> jax.Array:
        here = belief.points[cells]
        return belief.weights[cells] @ (is_lost(model.predict(here, action)) & ~is_lost(here))

    risks = jax.vmap(risk)(stored)
    safest = jnp.argmin(risks + _RISK * jax.random.uniform(key, risks.shape))
    return jnp.where(
        risk(action) > risks.min() + _RISK, stored[safest].astype(action.dtype), action
    )
