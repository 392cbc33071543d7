"""Beam search over the moves of a scene's objects, which finds the few orders that unblock them."""

import dataclasses
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.control.policy import LatentPolicy, Planner, Policy, Search, successors
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.scoring import take
from gwm_jax.methods.objects.latents import SlotLatent
from gwm_jax.models.world_model import WorldModel

_WIDTH = 16  # states that are kept
_DEPTH = 6  # moves
_COMPARED = 4 * _WIDTH  # of the best successors, among which copies are sought
_SAME = 0.5  # lengths of a move, within which two states are one
_DELAY = 0.03  # what a step costs, in those lengths
_JITTER = 0.01  # the noise that breaks ties, likewise


@dataclasses.dataclass(frozen=True)
class Beam(Planner):
    """For a model whose latent binds slots to objects."""

    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        return LatentPolicy(_BeamSearch(model), jnp.asarray(model.actions.stored()))


@flax.struct.dataclass
class _BeamSearch(Search):
    model: WorldModel

    def choose(self, key: jax.Array, z: SlotLatent, goal: Target) -> tuple[Target, jax.Array]:
        """The first move towards the nearest state to the goal that it finds."""
        group, actions = self.model.group, self._present(z)
        beam = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], _WIDTH, axis=0), z)
        after = successors(self.model, take(beam, np.s_[:1]), actions)
        move = group.distance(after, z).max()

        def deepen(state: tuple[Any, ...], inputs: tuple[Any, ...]) -> tuple[Any, Any]:
            (beam, first, is_live), (key, depth) = state, inputs
            found = successors(self.model, beam, actions)
            found = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), found)
            first = jnp.where(depth == 0, actions[:, None], first).ravel()
            cost = goal.distance(group.distance, found) / move
            cost += _JITTER * jax.random.uniform(key, cost.shape)
            cost = jnp.where(jnp.tile(is_live, len(actions)), cost, jnp.inf)
            best = jnp.argsort(cost)[:_COMPARED]
            found = take(found, best)
            is_copy = jnp.tril(group.pairwise_distance(found, found) < _SAME * move, -1).any(axis=1)
            is_copy |= (group.pairwise_distance(found, beam) < _SAME * move).any(axis=1)
            cost = jnp.where(is_copy, jnp.inf, cost[best])
            kept = jnp.argsort(cost)[:_WIDTH]
            first, cost = first[best[kept]], cost[kept]
            return (take(found, kept), first, cost < jnp.inf), (cost[0] + _DELAY * depth, first[0])

        start = beam, jnp.zeros(_WIDTH, actions.dtype), jnp.arange(_WIDTH) == 0
        costs, firsts = jax.lax.scan(
            deepen, start, (jax.random.split(key, _DEPTH), np.arange(_DEPTH))
        )[1]
        stay = actions[jnp.argmin(goal.distance(group.distance, after)[:, 0])]
        is_there = goal.distance(group.distance, z) < _SAME * move
        return goal, jnp.where(is_there, stay, firsts[jnp.argmin(costs)])

    def _present(self, z: SlotLatent) -> jax.Array:
        """As many actions as the slots could take, those of objects in the scene first."""
        network: Any = self.model.network
        assert z.binding is not None
        presence = z.binding.sum(axis=-1)[np.array(network.action_codes) // network.per_object]
        return jnp.argsort(-presence)[: len(z.slots) * network.per_object]
