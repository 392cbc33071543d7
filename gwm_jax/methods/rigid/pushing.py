"""Model-predictive control of rigid bodies, which goes round one to push it from the other side."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.control.policy import LatentPolicy, Planner, Policy, Search
from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.scoring import encode_frames, take
from gwm_jax.methods.rigid.bodies import Bodies, Poses
from gwm_jax.methods.rigid.routes import Routes
from gwm_jax.models.world_model import WorldModel

_HORIZON = 14
_PLANS = 64
_ELITES = 8
_ROUTED = 2  # rounds that try new routes
_ROUNDS = 5
_NOISE = (0.02, 0.7)  # the least and most, in deviations of the log's pushes
_SAMPLE = 512


@dataclasses.dataclass(frozen=True)
class Pushing(Planner):
    """The rigid-body model's planner; docs/poses.md describes it."""

    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        if not model.group.is_driven.any():
            raise InputError(
                "The action drives none of the bodies, so there is nothing to plan with. Check "
                "with gwm inspect that each action stands in the row of its step."
            )
        stored = jnp.asarray(model.actions.stored()) if model.actions.is_discrete else None
        return LatentPolicy(PushSearch.of(model, data), stored)


class _Carry(NamedTuple):
    goal: Target
    z: Poses  # one step ago, (1, ...)
    action: jax.Array  # canonical, (1, ...)
    expected: Poses  # what that was predicted to lead to
    plan: jax.Array  # (horizon, K, 3) pushes
    has_past: jax.Array


class _Goal(NamedTuple):
    pose: jax.Array  # (K, 3), with bodies that are alike in the present order
    counts: jax.Array  # (K, 3) 1 for each number that matters


@flax.struct.dataclass
class PushSearch(Search):
    """A plan is a sequence of pushes. Routes supply new ones, and noise improves the best."""

    model: WorldModel
    limits: jax.Array  # (2, ...) the least and greatest canonical action
    strongest: jax.Array  # (K, 3) push
    deviation: jax.Array  # (K, 3) of pushes

    @classmethod
    def of(cls, model: WorldModel, data: Dataset) -> Self:
        rows = spread(np.arange(len(data)), _SAMPLE)
        z = encode_frames(model, data, data.source[rows])
        in_view = z.seen.min(axis=1)
        pushes = model.call("push", z.pose, data.action[rows])[in_view >= np.median(in_view)]
        limits = np.stack([data.action.min(axis=0), data.action.max(axis=0)])
        if model.actions.dt is not None:
            limits[:, -1] = 1  # every step takes the median time
        return cls(model, jnp.asarray(limits), jnp.abs(pushes).max(axis=0), pushes.std(axis=0))

    @property
    def _bodies(self) -> Bodies:
        return self.model.group

    def aim(self, target: Target) -> _Carry:
        z, plan = take(target.latents, slice(1)), jnp.zeros((_HORIZON, *self.deviation.shape))
        return _Carry(target, z, self.limits[:1], z, plan, jnp.array(False))

    def choose(self, key: jax.Array, seen: Poses, carry: _Carry) -> tuple[_Carry, jax.Array]:
        first = take(seen, None)
        tracked = self.model.call("observe", carry.z, carry.action, carry.expected, first)
        z = jax.tree.map(lambda a, b: jnp.where(carry.has_past, a, b), tracked, first)
        goal = self._nearest_goal(carry.goal, z)
        is_driven, contact = self._bodies.is_driven, self.model.call("scenery").contact

        def improve(elites: jax.Array, inputs: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            (for_noise, for_routes), is_routed = jax.random.split(inputs[0]), inputs[1]
            plans = jnp.tile(elites, (1, _PLANS // _ELITES, 1, 1))
            plans += self._noise(for_noise).at[:, :_ELITES].set(0)
            is_route = is_routed & (np.arange(_PLANS) >= _ELITES)
            routes = Routes.drawn(for_routes, _PLANS, is_driven, z.pose[0], goal.pose, contact)
            actions, path = self._imagined(z, plans, routes, is_route)
            # Where a plan ends counts most, and sooner is better.
            costs = self._cost(path.pose, goal)
            best = jnp.argsort(costs[-1] + costs.mean(axis=0) / 2)[:_ELITES]
            return path.push[:, best], take((actions, path), (0, best[:1]))

        # It starts from the rest of the last plan, cut short at several points.
        rest = jnp.roll(carry.plan, -1, axis=0)[:, None]
        is_kept = np.c_[:_HORIZON] < np.linspace(0, _HORIZON - 1, _ELITES)
        rounds = jax.random.split(key, _ROUNDS), np.arange(_ROUNDS) < _ROUTED
        elites, firsts = jax.lax.scan(improve, rest * is_kept[..., None, None], rounds)
        (action, expected), form = take(firsts, -1), self.model.actions
        chosen = action[0] if form.is_discrete else action[0, : form.width].reshape(form.shape)
        return _Carry(carry.goal, z, action, expected, elites[:, 0], jnp.array(True)), chosen

    def _nearest_goal(self, target: Target, z: Poses) -> _Goal:
        goals = self._bodies.matched(target.latents, z.pose)
        counts = jnp.ones_like(z.pose[0])
        if target.is_ignored is not None:
            counts *= ~target.is_ignored.reshape(counts.shape)
        # Nobody knows where a hidden body should go, but a driven one can at least leave the view.
        counts = counts * ((goals.seen > 0) | self._bodies.is_driven)[..., None]
        nearest = jnp.argmin(self._cost(z.pose, _Goal(goals.pose, counts)))
        return _Goal(goals.pose[nearest], counts[nearest])

    def _cost(self, pose: jax.Array, goal: _Goal) -> jax.Array:
        """The steps that each body would take to its goal at its mean pace in the log.

        A driven body can be put right last, so its share grows only as the logarithm. Otherwise
        no small correction would be worth the way round.
        """
        left = self._bodies.difference(pose, goal.pose) * goal.counts
        steps = jnp.sqrt(self._bodies.squares(left))
        return jnp.where(self._bodies.is_driven, jnp.log1p(steps), steps).sum(axis=-1)

    def _imagined(
        self, z: Poses, plans: jax.Array, routes: Routes, is_route: jax.Array
    ) -> tuple[jax.Array, Poses]:
        """The actions and latents (horizon, P, ...) along each plan, or the route in its place."""

        def advance(state: tuple[Poses, jax.Array], planned: jax.Array) -> tuple[Any, Any]:
            z, straight = state
            drift = self.model.call("drift", z)
            straight, routed = routes.followed(straight, z.pose, drift, self.strongest)
            push = jnp.where(is_route[:, None, None], routed, planned)
            push = jnp.clip(push, -self.strongest, self.strongest)
            action = jnp.clip(self.model.call("steer", z.pose, push), *self.limits)
            z = self.model.call("predict", z, action)
            return (z, straight), (action, z)

        start = jax.tree.map(lambda leaf: jnp.repeat(leaf, _PLANS, axis=0), z)
        return jax.lax.scan(advance, (start, jnp.zeros(_PLANS, int)), plans)[1]

    def _noise(self, key: jax.Array) -> jax.Array:
        """(horizon, P, K, 3), alike in neighbouring steps, and of a different size in each plan."""
        for_values, for_sizes, for_starts = jax.random.split(key, 3)
        driven = np.flatnonzero(self._bodies.is_driven)
        white = jax.random.normal(for_values, (_HORIZON + 1, _PLANS, len(driven), 3))
        low, high = np.log(_NOISE)
        size = jnp.exp(jax.random.uniform(for_sizes, (_PLANS,), minval=low, maxval=high))
        # Half of them leave the plan's beginning alone, as its pushes may be delicate.
        start = jax.random.randint(for_starts, (_PLANS,), -_HORIZON, _HORIZON)
        size = size * (np.c_[:_HORIZON] >= start)
        own = (white[1:] + white[:-1]) / math.sqrt(2) * size[..., None, None]
        noise = jnp.zeros((_HORIZON, _PLANS, *self.deviation.shape))
        return noise.at[:, :, driven].set(own) * self.deviation
