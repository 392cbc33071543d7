"""Acting on a decision process: solve for a goal, descend the values, and learn from failures."""

from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp

from gwm_jax.control import sides
from gwm_jax.control.goals import Target
from gwm_jax.control.mdp import GIVE_UP, Mdp, least
from gwm_jax.control.mpc import Sampling
from gwm_jax.control.policy import Search
from gwm_jax.models.world_model import WorldModel

_CORNERS = 3  # the prototypes that have a say in an action
_SAME_POINT = 0.4  # spacings, where states recur
_NEAR = 1.5  # fine control takes over so many spacings from the goal
_NEAR_STEPS = 4.0  # plus so many steps
_NOTHING = 0.3  # the share of its usual travel below which a move did nothing
_SWEEPS_AFTER_SURPRISE = 3
_PATIENCE = 4  # times as long at a prototype as a move should take, and it is stuck
_TIE = 0.01  # steps


class DescentCarry(NamedTuple):
    """The carry: what is known of the way to one goal."""

    target: Target
    stop: jax.Array  # (P,) the cost of going no further: small at the goal, and huge elsewhere
    is_on_map: jax.Array  # some prototype is at the goal
    values: jax.Array  # (P,)
    penalty: jax.Array  # (A, P) on the moves that have failed in this episode
    visits: jax.Array  # (P,) the steps spent at each prototype
    z: jax.Array  # where the last action was taken
    node: jax.Array
    action: jax.Array  # or −1, unless it was a move of the process


@flax.struct.dataclass
class Descent(Search):
    """Takes the action of the least cost to go. Those of `near_goal` are numbered after its own."""

    model: WorldModel
    mdp: Mdp
    near_goal: Sampling | None = None
    sides: jax.Array | None = None  # (H, K)
    coasting: jax.Array | None = None  # (D,)

    def see(self, obs: jax.Array) -> jax.Array:
        if self.sides is None:
            return self.model.encode_centred(obs)
        shape = self.model.observations.shape
        batch = self.model.observations.arranged(obs.reshape(-1, *shape))
        places = sides.places(self.model, self.sides, batch)
        return places.reshape(*obs.shape[: obs.ndim - len(shape)], -1)

    def expect(self, z: jax.Array, action: jax.Array) -> jax.Array:
        size = len(z) - (0 if self.sides is None else self.sides.shape[1])
        return z.at[:size].set(self.model.predict(z[:size], action))

    def aim(self, target: Target) -> DescentCarry:
        carry = self._unsolved(target)
        return carry._replace(values=self.mdp.solved(carry.stop, carry.stop, carry.penalty))

    def choose(
        self, key: jax.Array, z: jax.Array, carry: DescentCarry
    ) -> tuple[DescentCarry, jax.Array]:
        apart = self.mdp.metric(self.mdp.points, z)
        carry = self._corrected(carry, z, node := apart.argmin())
        action = self._best(key, z, apart, carry)
        own = jnp.where(action < len(self.mdp.cost), action, -1)
        visits = carry.visits.at[node].add(1)
        return carry._replace(visits=visits, z=z, node=node, action=own), action

    def steps_to_go(self, z: jax.Array, carry: DescentCarry) -> jax.Array:
        steps = carry.values[self.mdp.metric(self.mdp.points, z).argmin()]
        return jnp.where(carry.is_on_map & (steps < GIVE_UP), steps, jnp.inf)

    def _unsolved(self, target: Target) -> DescentCarry:
        mdp = self.mdp
        if target.is_ignored is not None:  # the sides depend on every coordinate
            more = mdp.points.shape[1] - len(target.is_ignored)
            target = target._replace(
                is_ignored=jnp.pad(target.is_ignored, (0, more), constant_values=True)
            )
        each = target.distances(mdp.metric, mdp.points)
        nearest, apart = each.min(axis=1, keepdims=True), each.min(axis=0)
        if mdp.is_exact:
            slack = 0 if target.is_ignored is None else _SAME_POINT * mdp.spacing
            radius, left = nearest + slack, jnp.zeros_like(apart)
            on_map = (1 - _SAME_POINT) * mdp.spacing
        else:
            # A goal beyond the data's edge may be approached from any side.
            radius, left = jnp.maximum(2 * nearest, mdp.spacing), apart / mdp.stride
            on_map = 2 * _NEAR * mdp.spacing
        # With no way to the goal, it pays to get as near as one can.
        elsewhere = GIVE_UP * (1 + apart / jnp.maximum(apart.max(), 1e-12))
        stop = jnp.where(jnp.any(each <= radius, axis=0), left, elsewhere)
        is_on_map, penalty = nearest.min() <= on_map, jnp.zeros_like(mdp.cost)
        none, visits = jnp.array(-1, int), jnp.zeros_like(stop)
        return DescentCarry(
            target, stop, is_on_map, stop, penalty, visits, mdp.points[0], none, none
        )

    def _corrected(self, carry: DescentCarry, z: jax.Array, node: jax.Array) -> DescentCarry:
        """A move that did nothing, got nowhere or had an unknown outcome costs more each time."""
        mdp, move = self.mdp, (carry.action, carry.node)
        if mdp.is_exact:
            is_known = jnp.any((mdp.following[:, *move] == node) & (mdp.chance[:, *move] > 0))
            failed = jnp.where(node == carry.node, mdp.leaves[move] == 1, ~is_known)
        else:
            failed = mdp.metric(z, carry.z) < _NOTHING * mdp.travel[move]
            failed |= carry.visits[carry.node] > _PATIENCE * mdp.cost[move]
        failed &= carry.action >= 0
        more = failed * (3 * carry.penalty[move] + 2 * mdp.cost[move])
        penalty = carry.penalty.at[move].add(jnp.minimum(more, GIVE_UP))
        start, sweeps = carry.values, _SWEEPS_AFTER_SURPRISE
        if mdp.is_exact:
            start, sweeps = jnp.where(failed, carry.stop, carry.values), len(mdp.points)
        # Under vmap both branches run, so the count of sweeps depends on `failed` too.
        values = jax.lax.cond(
            failed,
            lambda: mdp.solved(carry.stop, start, penalty, failed * sweeps),
            lambda: start,
        )
        return carry._replace(values=values, penalty=penalty)

    def _best(
        self, key: jax.Array, z: jax.Array, apart: jax.Array, carry: DescentCarry
    ) -> jax.Array:
        mdp, (tie, fine) = self.mdp, jax.random.split(key)
        nodes = least(apart, 1 if mdp.is_exact else _CORNERS)
        own = carry.values[nodes]
        # The regret of trying an action once: where it only stays, that is its cost.
        here = mdp.at(nodes)
        regret = (here.q(carry.values, carry.penalty[:, nodes]) - own) * here.leaves / here.cost
        cost = regret @ jax.nn.softmax(-2 * jnp.log(1e-3 * mdp.spacing + apart[nodes]))
        action = jnp.argmin(cost + _TIE * jax.random.uniform(tie, cost.shape))
        if self.near_goal is None:
            return action
        is_near = mdp.is_open | (own[0] < _NEAR_STEPS + _NEAR * mdp.spacing / mdp.stride)
        is_near &= carry.visits[nodes[0]] < 2 * _PATIENCE
        is_near |= carry.stop[nodes[0]] <= own[0]
        search, group = self.near_goal.choose, self.model.group
        z, last, target = jax.tree.map(lambda x: x[..., : group.size], (z, carry.z, carry.target))
        if self.coasting is not None:  # steer from where the body would come to rest
            z += (carry.node >= 0) * self.coasting * group.difference(z, last)
        return jax.lax.cond(is_near, lambda: len(cost) + search(fine, z, target)[1], lambda: action)
