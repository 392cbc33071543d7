"""A policy that is trained in the model, for states that no set of prototypes can cover."""

import dataclasses
import functools
import logging
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.blocks import in_single_precision
from gwm_jax.control.goals import Observation, Target
from gwm_jax.control.policy import LatentPolicy, Policy, Search, StatePlanner, successors
from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping.features import farthest_points
from gwm_jax.models.world_model import WorldModel
from gwm_jax.nets.layers import MLP

_LOG = logging.getLogger(__name__)
MAX_ACTIONS = 32  # discrete ones, each of which is tried at every step
_STATES = 4096  # from the log, as starts and as goals
_OUTLYING = 128  # of those, as goals at rest
_MOVING = 0.2  # the share of goals that keep their speeds
_STEEPEST = 3.0  # times the batch's usual gradient, that one rollout may pass back
_BATCH = 32
_WIDTHS = (64, 64)
_RATE = 8e-3
_CROSSINGS = 1.5  # of the log's spread at its usual speed, in one rollout
_SHORTEST_HORIZON = 20  # steps
_LONGEST_HORIZON = 300
_DECISIONS = 100  # in a rollout, at most. Each is held for its share of the steps.
_NEAR = 0.01  # of the distance between two states of the log
_SPEEDS = 0.1  # how much they count beside poses, since they are mostly a means
_MARGIN = 0.03  # of the range of the poses, by which to keep inside it
_FASTER = 0.5  # of their range, by which they may leave it
_OUT_OF_RANGE = 3.0  # the cost of each unit by which a state leaves the log's range


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedPolicy(StatePlanner):
    """Trains a network by gradients through the model's rollouts, once for all goals.

    It sees what the dynamics do, and the goal from the body's own frame. It lowers the distance to
    the goal, mostly towards a rollout's end, and pays for leaving the range of the log.

    Attributes:
        steps: its updates.
        horizon: the steps of a rollout. By default, enough to cross the log's states.
        goals: observations (G, ...) to train for as well, if they are unlike any in the log.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> model = gwm.train(data, "S1", steps=50).model()
        >>> policy = gwm.planner(model, data, using=gwm.control.LearnedPolicy(steps=5))
    """

    steps: int = 2000
    horizon: int | None = None
    goals: Observation | None = None

    def on_states(self, model: WorldModel, data: Dataset) -> Policy:
        """Internal: `policy`, for a model without memory."""
        if not suits(model):
            raise InputError(
                f"LearnedPolicy takes a latent that is a group, and up to {MAX_ACTIONS} discrete "
                "actions. Use gwm.control.MPC."
            )
        rows = np.resize(spread(np.arange(len(data)), _STATES), _STATES)
        z, later = (
            scoring.encode_frames(model, data, end[rows]) for end in (data.source, data.target)
        )
        # Spread evenly, since a log lingers where it begins and goals may lie anywhere.
        outlying = z[
            np.resize(farthest_points(np.asarray(model.group.features(z)), _OUTLYING)[0], _STATES)
        ]
        is_moving = np.random.default_rng(0).random((_STATES, 1)) < _MOVING
        goals = np.where(is_moving, z, model.call("resting", outlying))
        if self.goals is not None:
            own = np.reshape(model.encode(self.goals), (-1, z.shape[1]))
            goals = np.vstack([np.resize(own, (_STATES // 2, z.shape[1])), goals[: _STATES // 2]])
        horizon = self.horizon or _horizon(model.group, z, later)
        _LOG.info("Training a policy in the model, on rollouts of %d steps.", horizon)
        recorded = data.action.reshape(len(data), -1)[:, : model.actions.width]
        search = _trained(
            model, z, goals, (recorded.min(axis=0), recorded.max(axis=0)), horizon, self.steps
        )
        stored = jnp.asarray(model.actions.stored()) if model.actions.is_discrete else None
        return LatentPolicy(search, stored)


def suits(model: WorldModel) -> bool:
    has_few = not model.actions.is_discrete or model.actions.width <= MAX_ACTIONS
    return isinstance(model.group, LatentGroup) and has_few and not model.network.velocity_size


class _Range(NamedTuple):
    """Of the log."""

    least: jax.Array  # (F,) of the model's invariants
    most: jax.Array
    bounds: tuple[jax.Array, jax.Array]  # the same of the group's features
    actions: tuple[jax.Array, jax.Array]  # (A,) the least and the most
    apart: jax.Array  # the mean distance between two states


@flax.struct.dataclass
class Pursuit(Search):
    """The trained network. Of a set of goals, it heads for the nearest."""

    model: WorldModel
    params: Any
    range: _Range

    def choose(self, key: jax.Array, z: jax.Array, goal: Target) -> tuple[Target, jax.Array]:
        nearest = goal.latents[goal.distances(self.model.group.distance, z).argmin()]
        if goal.is_ignored is not None:
            nearest = jnp.where(goal.is_ignored, z, nearest)
        output = self.output(z[None], nearest[None])[0]
        if self.model.actions.is_discrete:
            return goal, output.argmax()
        return goal, self.command(output).reshape(self.model.actions.shape)

    def inputs(self, z: jax.Array, goal: jax.Array) -> jax.Array:
        group, (least, most, *_) = self.model.group, self.range
        # An entry that hardly varies is not blown up, or the feedback loop's gradient would be.
        own = (2 * self.model.call("invariants", z) - least - most) / (most - least + 1)
        offset = group.features(group.compose(group.inverse(z), goal)) - group.features(
            group.identity()
        )
        # Magnified as well, for the last small errors.
        return jnp.hstack(
            [own, offset / self.range.apart, jnp.tanh(offset / (5 * _NEAR * self.range.apart))]
        )

    def output(self, z: jax.Array, goal: jax.Array) -> Any:
        return _network(self.model).apply(self.params, self.inputs(z, goal))

    def command(self, output: jax.Array) -> jax.Array:
        least, most = self.range.actions
        return least + (most - least) * (1 + jnp.tanh(output)) / 2

    def advance(self, z: jax.Array, output: jax.Array) -> jax.Array:
        model, group = self.model, self.model.group
        if not model.actions.is_discrete:
            action = jnp.pad(
                self.command(output), ((0, 0), (0, model.actions.dt is not None)), constant_values=1
            )
            return model.call("predict", z, action)
        # The best action's step, with the gradient of the mean step under a softmax.
        chances = jax.nn.softmax(output)
        chances += jax.lax.stop_gradient(
            jax.nn.one_hot(output.argmax(axis=1), output.shape[1]) - chances
        )
        steps = group.log(
            group.compose(group.inverse(z), successors(model, z, np.arange(output.shape[1])))
        )
        return group.move(z, jnp.sum(chances.T[..., None] * steps, axis=0))

    def cost(self, start: jax.Array, goal: jax.Array, horizon: int) -> jax.Array:
        held = -(-horizon // _DECISIONS)

        def decide(z: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            output = self.output(z := _tamed(z), goal)
            z = jax.lax.scan(lambda z, _: (self.advance(z, output), None), z, length=held)[0]
            return z, z

        z = jax.lax.scan(decide, start, length=horizon // held)[1]
        poses = self.model.call("resting", z.reshape(-1, z.shape[-1])).reshape(z.shape)
        of_poses = self._cost_of(poses, self.model.call("resting", goal), -_MARGIN)
        return of_poses + _SPEEDS * self._cost_of(z, goal, _FASTER)

    def _cost_of(self, z: jax.Array, goal: jax.Array, slack: float) -> jax.Array:
        """Of rollouts (T, B, D), which may leave the log's range by so much of it."""
        group, (least, most) = self.model.group, self.range.bounds
        apart = jnp.sqrt(group.distance(z, goal, "squared") / self.range.apart**2 + _NEAR**2)
        outside = jnp.maximum(least - group.features(z), group.features(z) - most)
        # An angle has no end to fall off, so only lines count.
        origin = group.identity()
        is_line = group.features(origin + ~np.array(group.is_angular)) != group.features(origin)
        outside = is_line * (outside - slack * (most - least)).clip(0)
        weights = jnp.linspace(0, 1, len(z))[:, None] ** 2
        # A goal that moves can be passed through, but not stayed at.
        near = jnp.mean(weights * (apart + jax.lax.cummin(apart))) / weights.mean()
        return near + _OUT_OF_RANGE * outside.sum(axis=-1).mean()


@jax.custom_vjp
def _tamed(z: jax.Array) -> jax.Array:
    """The identity. Going back, it caps each row's gradient, as a chaotic rollout's explodes."""
    return z


def _capped(_: None, gradient: jax.Array) -> tuple[jax.Array]:
    size = jnp.linalg.norm(gradient, axis=1, keepdims=True) + 1e-20
    return (gradient * jnp.minimum(1, _STEEPEST * jnp.exp(jnp.log(size).mean()) / size),)


_tamed.defvjp(lambda z: (z, None), _capped)


def _network(model: WorldModel) -> MLP:
    return MLP(_WIDTHS, model.actions.width, out_gain=0.3)


def _horizon(group: LatentGroup, z: Any, later: Any) -> int:
    """By the coordinate that is slowest to cross its spread."""
    step, across = (np.std(group.difference(other, z), axis=0) for other in (later, z[::-1]))
    steps = _CROSSINGS * np.max(across[step > 0] / step[step > 0], initial=0)
    return int(np.clip(steps, _SHORTEST_HORIZON, _LONGEST_HORIZON))


@functools.partial(jax.jit, static_argnums=(4, 5))
@in_single_precision
def _trained(
    model: WorldModel, z: jax.Array, goals: jax.Array, actions: Any, horizon: int, steps: int
) -> Pursuit:
    every = jnp.vstack([z, goals])
    own, features = model.call("invariants", every), model.group.features(every)
    bounds, apart = (
        (features.min(axis=0), features.max(axis=0)),
        model.group.distance(z, goals[::-1]).mean(),
    )
    known = _Range(own.min(axis=0), own.max(axis=0), bounds, actions, apart)
    search, (first, rest) = Pursuit(model, None, known), jax.random.split(jax.random.key(0))
    params = _network(model).init(first, search.inputs(z[:1], z[:1]))
    optimizer = optax.flatten(
        optax.chain(
            optax.zero_nans(),
            optax.clip_by_global_norm(1.0),
            optax.adam(optax.cosine_decay_schedule(_RATE, steps)),
        )
    )

    def update(carry: Any, key: jax.Array) -> tuple[Any, None]:
        (params, state), rows = carry, jax.random.randint(key, (2, _BATCH), 0, _STATES)
        gradient = jax.grad(
            lambda p: dataclasses.replace(search, params=p).cost(
                z[rows[0]], goals[rows[1]], horizon
            )
        )(params)
        change, state = optimizer.update(gradient, state)
        return (optax.apply_updates(params, change), state), None

    (params, _), _ = jax.lax.scan(
        update, (params, optimizer.init(params)), jax.random.split(rest, steps)
    )
    return dataclasses.replace(search, params=params)
