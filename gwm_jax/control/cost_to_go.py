"""Planning on the expected cost to go, which leads round walls."""

import dataclasses
from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from gwm_jax.control import covering, landmarks, lattice, momentum, sides
from gwm_jax.control.goals import Target
from gwm_jax.control.mdp import GIVE_UP, MAX_PROTOTYPES, Mdp, least
from gwm_jax.control.mpc import MPC, Sampling
from gwm_jax.control.policy import LatentPolicy, Planner, Policy, Search
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.groups import LatentGroup
from gwm_jax.models.world_model import WorldModel, abstract
from gwm_jax.training.blocks import in_blocks

_MOST_ACTIONS, _ACTION_CANDIDATES = 27, 5000
_FINE_ACTIONS, _FINE_SCALES, _FINE_HORIZON = 32, (1.0, 0.4, 0.15), 6
_CORNERS = 3  # the prototypes that have a say in an action
_SAME_POINT = 0.4  # spacings, where states recur
_NEAR, _NEAR_STEPS = 1.5, 4.0  # fine control takes over so many spacings and steps from the goal
_NOTHING = 0.3  # the share of its usual travel below which a move did nothing
_SWEEPS_AFTER_SURPRISE = 3
_PATIENCE = 4  # times as long at a prototype as a move should take, and it is stuck
_TIE = 0.01  # steps


@dataclasses.dataclass(frozen=True)
class CostToGo(Planner):
    """Value iteration on recorded outcomes, with the model's predictions where there are none.

    It is the default. docs/control.md has the method, and where it falls back on `MPC`.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> policy = gwm.planner(gwm.train(data, "S1", steps=50).model(), data)
        >>> float(policy.steps_to_go(policy.init(data.next_obs[0]), data.obs[0]))
        1.0
    """

    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        latent = abstract(model.network, model.observations, model.actions).latent
        if not isinstance(latent, jax.ShapeDtypeStruct) or latent.ndim != 1:
            return MPC().policy(model, data)
        if model.actions.is_discrete and data.states_recur and len(data.states()) <= MAX_PROTOTYPES:
            return on_lattice(model, scoring.encode_frames(model, data, data.states()), data)
        covered = isinstance(model.group, LatentGroup) and _on_covering(model, data)
        return covered or MPC().policy(model, data)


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
        kind, *rows = _continuous(data.action[:, : actions.width])
        coarse, fine = map(actions.canonical, rows)
        stored = np.concatenate(rows).reshape(-1, *actions.shape)
    to_sides, size = jnp.asarray(sides.find(model, data), jnp.float32), model.group.size

    def places(frames: np.ndarray) -> jax.Array:
        return sides.places(model, to_sides, data.observations.canonical(data.frames[frames]))

    z = in_blocks(places, data.states())
    if (mdp := covering.build(model, data, z, coarse, kind)) is None:
        return None
    ends = z[np.searchsorted(data.states(), [data.source, data.target]), :size]
    coasting = momentum.coasting(model, data, *ends)
    near_goal = Sampling(model, mdp.ruler, jnp.asarray(fine), _FINE_HORIZON, 0.0)
    search = Descent(
        model,
        mdp,
        near_goal,
        landmarks.table(mdp),
        to_sides,
        jnp.asarray(coasting, "f") if coasting.any() else None,
    )
    return LatentPolicy(search, jnp.asarray(stored))


def _continuous(recorded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each recorded action's kind (N,), a strong action of each kind, and gentler ones."""
    scaled = recorded / np.maximum(recorded.std(axis=0), 1e-12)
    sample = spread(np.arange(len(recorded)), _ACTION_CANDIDATES)
    rows = sample[covering.farthest_points(scaled[sample], _FINE_ACTIONS)[0]]
    kinds = rows[: min(3 ** recorded.shape[1], _MOST_ACTIONS)]
    rest = np.clip(0, recorded.min(axis=0), recorded.max(axis=0))
    fine = np.vstack([rest, *(rest + scale * (recorded[rows] - rest) for scale in _FINE_SCALES)])
    return KDTree(scaled[kinds]).query(scaled)[1], recorded[kinds], fine


class Course(NamedTuple):
    """The carry: what is known of the way to one goal."""

    target: Target
    stop: jax.Array  # (P,) the cost of going no further: small at the goal, and huge elsewhere
    is_on_map: jax.Array  # some prototype is at the goal
    values: jax.Array  # (P,)
    surcharge: jax.Array  # (A, P) on the moves that have failed in this episode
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
    landmarks: jax.Array | None = None
    sides: jax.Array | None = None
    coasting: jax.Array | None = None

    def see(self, obs: jax.Array) -> jax.Array:
        if self.sides is None:
            return self.model.encode_centred(obs)
        shape = self.model.observations.shape
        batch = self.model.observations.arranged(obs.reshape(-1, *shape))
        return sides.places(self.model, self.sides, batch).reshape(
            *obs.shape[: obs.ndim - len(shape)], -1
        )

    def aim(self, target: Target) -> Course:
        course = self._unsolved(target)
        return course._replace(values=self.mdp.solved(course.stop, course.stop, course.surcharge))

    def choose(self, key: jax.Array, z: jax.Array, course: Course) -> tuple[Course, jax.Array]:
        apart = self.mdp.ruler(self.mdp.points, z)
        course = self._corrected(course, z, node := apart.argmin())
        action = self._best(key, z, apart, course)
        own = jnp.where(action < len(self.mdp.cost), action, -1)
        return course._replace(
            visits=course.visits.at[node].add(1), z=z, node=node, action=own
        ), action

    def choose_once(self, key: jax.Array, z: jax.Array, target: Target) -> jax.Array:
        if self.landmarks is None:
            course = self.aim(target)
        else:
            course = self._unsolved(target)
            course = course._replace(values=landmarks.values(self.mdp, self.landmarks, course.stop))
        return self._best(key, z, self.mdp.ruler(self.mdp.points, z), course)

    def steps_to_go(self, z: jax.Array, course: Course) -> jax.Array:
        steps = course.values[self.mdp.ruler(self.mdp.points, z).argmin()]
        return jnp.where(course.is_on_map & (steps < GIVE_UP), steps, jnp.inf)

    def _unsolved(self, target: Target) -> Course:
        mdp = self.mdp
        if target.is_ignored is not None:  # the sides depend on every coordinate
            more = mdp.points.shape[1] - len(target.is_ignored)
            target = target._replace(
                is_ignored=jnp.pad(target.is_ignored, (0, more), constant_values=True)
            )
        each = target.distances(mdp.ruler, mdp.points)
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
        is_on_map, surcharge = nearest.min() <= on_map, jnp.zeros_like(mdp.cost)
        none = jnp.array(-1, int)
        return Course(
            target,
            stop,
            is_on_map,
            stop,
            surcharge,
            jnp.zeros_like(stop),
            mdp.points[0],
            none,
            none,
        )

    def _corrected(self, course: Course, z: jax.Array, node: jax.Array) -> Course:
        """A move that did nothing, got nowhere or had an unknown outcome costs more each time."""
        mdp, move = self.mdp, (course.action, course.node)
        if mdp.is_exact:
            is_known = jnp.any((mdp.following[:, *move] == node) & (mdp.chance[:, *move] > 0))
            failed = jnp.where(node == course.node, mdp.leaves[move] == 1, ~is_known)
        else:
            failed = mdp.ruler(z, course.z) < _NOTHING * mdp.travel[move]
            failed |= course.visits[course.node] > _PATIENCE * mdp.cost[move]
        failed &= course.action >= 0
        more = failed * (3 * course.surcharge[move] + 2 * mdp.cost[move])
        surcharge = course.surcharge.at[move].add(jnp.minimum(more, GIVE_UP))
        start, sweeps = course.values, _SWEEPS_AFTER_SURPRISE
        if mdp.is_exact:
            start, sweeps = jnp.where(failed, course.stop, course.values), len(mdp.points)
        # Under vmap both branches run, so the count of sweeps depends on `failed` too.
        values = jax.lax.cond(
            failed,
            lambda: mdp.solved(course.stop, start, surcharge, failed * sweeps),
            lambda: start,
        )
        return course._replace(values=values, surcharge=surcharge)

    def _best(self, key: jax.Array, z: jax.Array, apart: jax.Array, course: Course) -> jax.Array:
        mdp, (tie, fine) = self.mdp, jax.random.split(key)
        nodes = least(apart, 1 if mdp.is_exact else _CORNERS)
        own = course.values[nodes]
        # The regret of trying an action once: where it only stays, that is its cost.
        here = mdp.at(nodes)
        regret = (here.q(course.values, course.surcharge[:, nodes]) - own) * here.leaves / here.cost
        cost = regret @ jax.nn.softmax(-2 * jnp.log(1e-3 * mdp.spacing + apart[nodes]))
        action = jnp.argmin(cost + _TIE * jax.random.uniform(tie, cost.shape))
        if self.near_goal is None:
            return action
        is_near = mdp.is_open | (own[0] < _NEAR_STEPS + _NEAR * mdp.spacing / mdp.stride)
        is_near &= course.visits[nodes[0]] < 2 * _PATIENCE
        is_near |= course.stop[nodes[0]] <= own[0]
        search = self.near_goal.choose
        group = self.model.group
        z, last, target = jax.tree.map(lambda x: x[..., : group.size], (z, course.z, course.target))
        if self.coasting is not None:  # steer from where the body would come to rest
            z += (course.node >= 0) * self.coasting * group.difference(z, last)
        return jax.lax.cond(is_near, lambda: len(cost) + search(fine, z, target)[1], lambda: action)
