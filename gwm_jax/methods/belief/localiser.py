"""A belief on a map of range scans: a few poses, each registered to the walls after every move.

Nothing is drawn at random, and no encoder is trained. docs/memory.md has the method.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.mapping.scans import floor_plan, registration
from gwm_jax.mapping.scans.floor_plan import BEARINGS, PLACES, FloorPlan
from gwm_jax.mapping.scans.scanner import Scanner, Surfaces, thinning
from gwm_jax.methods.belief.filter import Filter
from gwm_jax.models.belief import Belief

_PARTICLES = 12
_BIRTHS = 6  # places that each scan suggests
_SHORTLIST = 64  # places, from which those are chosen
_BASIN = 0.25  # median ranges and radians, from within which two starts register to one pose
_ROUNDS = 8  # of registration
_NATS = 15.0  # between a scan that fits wholly and one that does not fit at all
_BY_CHANCE = 0.55  # the best fit among wrong places, and that of a point where the map is blank
_ALIKE = 0.12  # by which a map's own errors can make the fits in two identical rooms differ
_KIDNAP_RATE = 1e-8  # the weight of the new poses, once the belief has settled
_EARLY = 0.3  # until then, this to the power of the steps
_SAME = 0.15  # median ranges and radians, within which two poses are one
_SLIP = 0.1  # a move's deviation in median ranges and radians, unless its scans show it better
_SHARED = 9.0  # by which two scans overstate what they say of the move between them
_INDEPENDENT = 10  # points that a whole scan counts for, against the map
_SHORT_OF = 3.0  # cells before a beam's end, that say from which side it came
_UNKNOWN = 0.25  # the squared difference of roots that a beam costs where the map has no range
_TRACED = 128  # steps along a beam
_TINY = 1e-30
_HARMONICS = 16  # of a scan, by which places are recognised
_HEADINGS = np.linspace(0, math.tau, 64, endpoint=False, dtype=np.float32)
_WAVES = np.exp(1j * np.outer(np.arange(_HARMONICS), _HEADINGS)).astype(np.complex64)
_WAVES[0] /= 2  # every other harmonic stands for two


class Scan(NamedTuple):
    """What one observation says. Poses are in median ranges."""

    surfaces: Surfaces
    pose: jax.Array  # (N, 3) where it may have been taken
    fit: jax.Array  # (N,) from 0 to 1
    deviation: jax.Array  # (N, 3)


class Localiser(Filter):
    """A step is linear in the action. The map has `side` cells a side, and a scan has `beams`.

    The constants are the `FloorPlan`, the `Scanner`'s numbers, and:
        motion (2A, 3): from `motion_inputs` to a step, in the scanner's units.
        radius (): the clearance below which a move towards a wall only turns.
    """

    side: int
    beams: int

    def setup(self) -> None:
        super().setup()
        grid, surfaces = (self.side, self.side), (floor_plan.SURFACES_A_SIDE * self.side, 4)
        shapes = FloorPlan((3,), surfaces, grid, grid, (PLACES, 2), (PLACES, BEARINGS))._asdict()  # type: ignore[arg-type]
        shapes |= {
            "scanner": (5,),
            "motion": (2 * self.actions.width, 3),
            "radius": (),
        }
        own: dict[str, Any] = {
            n: jnp.asarray(self.variable("constants", n, jnp.ones, s).value)
            for n, s in shapes.items()
        }
        self.plan = FloorPlan(*(own[name] for name in FloorPlan._fields))
        self.scanner = Scanner(*own["scanner"])
        self.motion, self.radius = own["motion"], own["radius"]

    @property
    def units(self) -> jax.Array:
        """(3,) what brings a pose in median ranges to the scanner's own units."""
        return jnp.array([self.scanner.unit, self.scanner.unit, 1])

    def evidence(self, obs: jax.Array) -> Scan:
        ranges = obs.reshape(len(obs), -1).astype(jnp.float32)
        view = self.plan.view
        spectra = jnp.fft.rfft(jnp.stack([view**2, view, view > 0]))[..., :_HARMONICS]
        recognised = functools.partial(self._recognised, spectra)
        return jax.lax.map(recognised, ranges[:, thinning(ranges.shape[1])], batch_size=16)

    def likeliest(self, evidence: Scan) -> jax.Array:  # type: ignore[override]
        best = evidence.fit.argmax(axis=1)
        return evidence.pose[jnp.arange(len(best)), best] * self.units

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        landing = self.poses.move(z, self.step(action))
        room, before = self.clearance(landing), self.clearance(z)
        is_blocked = (room < self.radius) & (room < before)
        return jnp.where(is_blocked[:, None] & np.array([True, True, False]), z, landing)

    def decode(self, z: jax.Array) -> jax.Array:
        """(B, beams) the ranges to the map's walls. NaN where a beam leaves the known floor."""
        spacing, cell = self.scanner.spacing / thinning(self.beams).step, self.plan.corner[2]
        ray = jnp.exp(1j * (z[:, 2:] + self.scanner.first + spacing * np.arange(self.beams)))
        origin = jax.lax.complex(z[:, :1], z[:, 1:2]) / self.scanner.unit

        def advanced(_: int, reach: jax.Array) -> jax.Array:
            """Sphere tracing: no wall is nearer than the clearance."""
            room = self.plan.clearance[self._cell(origin + reach * ray)]
            return reach + jnp.maximum(room - cell, cell / 2) * (room > 0)

        reach = jax.lax.fori_loop(0, _TRACED, advanced, jnp.zeros(ray.shape, jnp.float32))
        end = origin + reach * ray
        x, y, *_ = self.plan.surface[self.plan.nearest[self._cell(end)].astype(int)].T
        rest = (jax.lax.complex(x, y).T - end) / ray
        ranges = (reach + rest.real) * self.scanner.unit
        return jnp.where(jnp.abs(rest) < _SHORT_OF * cell, ranges, jnp.nan)

    def step(self, action: jax.Array) -> jax.Array:
        """(B, 3) where no wall is in the way."""
        amounts: Any = self.actions.amounts(action)  # type: ignore[arg-type]
        amounts = (
            jax.nn.one_hot(action, self.actions.width) if self.actions.is_discrete else amounts
        )
        return motion_inputs(amounts, self.motion[: self.actions.width, 2]) @ self.motion

    def clearance(self, z: jax.Array) -> jax.Array:
        """(...,) from poses (..., 3) to the nearest wall, in median ranges. 0 off the map."""
        return self.plan.clearance[
            self._cell(jax.lax.complex(z[..., 0], z[..., 1]) / self.scanner.unit)
        ]

    def first_belief(self, evidence: Scan) -> Belief:
        born = jax.tree.map(lambda x: jnp.resize(x, (_PARTICLES, *x.shape[1:])), evidence[1:])
        weight = _likelihoods(born[1])
        return self._belief(
            born[0], weight, born[2], jnp.zeros(()), jnp.zeros((), jnp.int32), evidence.surfaces
        )

    def next_belief(self, belief: Belief, action: jax.Array, evidence: Scan) -> Belief:
        step = self.step(action[None]) / self.units
        # Beyond the map's edge, the last scan is all that there is to go by.
        expected = self.poses.exp(step[0])
        seen = registration.between(self.scanner, belief.last_view, evidence.surfaces, expected)
        move = jnp.where(seen.merit > registration.FITS, seen.pose, expected)
        landing = self.poses.compose(belief.points / self.units, jnp.tile(move, (_PARTICLES, 1)))
        sure = jnp.diag(seen.information) / _SHARED
        slip = jnp.minimum(sure.at[:2].set(sure[:2].min()) ** -0.5, _SLIP)
        slip = jnp.where(seen.merit > registration.FITS, slip, _SLIP)
        spread = jnp.hypot(belief.deviations / self.units, slip)
        pose, fit, deviation = jax.vmap(self._registered, (None, 0, 0))(
            evidence.surfaces.point, landing, spread
        )
        # A pose that the scan had to drag far is less likely to be the right one.
        dragged = jnp.sum(jnp.square(self.poses.difference(pose, landing) / spread), axis=1)
        surprise = -jnp.log(belief.weights @ jnp.exp(_NATS * (fit - _BY_CHANCE)))
        weight = belief.weights * _likelihoods(fit - jnp.log1p(dragged / 8) / _NATS)
        share = jnp.maximum(_EARLY ** (belief.steps + 1.0), _KIDNAP_RATE) / _BIRTHS
        weight = jnp.append(weight, share * _likelihoods(evidence.fit))
        pose, deviation = (
            jnp.vstack([pose, evidence.pose]),
            jnp.vstack([deviation, evidence.deviation]),
        )
        return self._belief(pose, weight, deviation, surprise, belief.steps + 1, evidence.surfaces)

    def coasted(self, belief: Belief, action: jax.Array) -> Belief:
        landing = self.predict(belief.points, jnp.broadcast_to(action, (_PARTICLES, *action.shape)))
        spread = jnp.hypot(belief.deviations / self.units, _SLIP)
        # The last scan is now two moves back, so the next is not registered to it.
        rest = jnp.zeros(()), belief.steps + 1, jax.tree.map(jnp.zeros_like, belief.last_view)
        return self._belief(landing / self.units, belief.weights, spread, *rest)

    def hypothesis(self, belief: Belief, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        apart = jnp.linalg.norm(self.poses.difference(belief.points, pose) / self.units, axis=1)
        weights = belief.weights * (apart < 2 * _SAME)
        return jnp.where(weights.any(), belief.points[weights.argmax()], pose), weights.sum()

    def _belief(
        self, pose: jax.Array, weight: jax.Array, deviation: jax.Array, *rest: Any
    ) -> Belief:
        """Each pose joins the heaviest that it is one with. The heaviest then stay.

        The `rest` are the surprise, the steps so far and the scan.
        """
        is_same = self.poses.pairwise_distance(pose, pose) < _SAME
        representative = jnp.argmax(is_same * (weight + _TINY), axis=1)
        weight, kept = jax.lax.top_k(
            jnp.zeros_like(weight).at[representative].add(weight), _PARTICLES
        )
        points, surprise = pose[kept] * self.units, rest[0]
        cloud = points, weight / weight.sum(), deviation[kept] * self.units, points[:, :0]
        return self.summarised(Belief(None, *cloud, surprise, surprise, *rest), points[0])

    def _recognised(self, spectra: jax.Array, ranges: jax.Array) -> Scan:
        """The places and headings whose drawn scans are most like this one, each registered."""
        surfaces = self.scanner.surfaces(ranges)
        point = surfaces.point
        bearing = jnp.round(jnp.angle(point) * BEARINGS / math.tau).astype(int) % BEARINGS
        root = jnp.zeros(BEARINGS).at[bearing].max(jnp.sqrt(jnp.abs(point)))
        # At every heading, Σ (root − view)² over the beams that both have, and a cost for each that
        # only this one has. That is three circular correlations, of which the slow part will do.
        own = jnp.fft.rfft(jnp.stack([root > 0, -2 * root, root**2 - _UNKNOWN * (root > 0)]))
        both = sum(
            theirs * ours[:_HARMONICS].conj() for theirs, ours in zip(spectra, own, strict=True)
        )
        unlike = both.real @ _WAVES.real - both.imag @ _WAVES.imag
        places = jax.lax.top_k(-unlike.min(axis=1), _SHORTLIST)[1]
        heading = jnp.asarray(_HEADINGS)[unlike[places].argmin(axis=1)]
        start = jnp.column_stack([self.plan.place[places], heading])
        # Neighbouring places all lead to one pose, and would crowd out every other.
        start = start[jnp.argsort(self._is_repeat(start, _BASIN), stable=True)[: 2 * _BIRTHS]]
        pose, fit, deviation = jax.vmap(self._registered, (None, 0, None))(
            point, start, jnp.ones(3)
        )
        order = jnp.argsort(-fit)
        fit = fit.at[order].multiply(~self._is_repeat(pose[order], _SAME))
        fit, best = jax.lax.top_k(fit, _BIRTHS)
        return Scan(surfaces, pose[best], fit, deviation[best])

    def _is_repeat(self, poses: jax.Array, within: float) -> jax.Array:
        """(N,) whether each of the poses (N, 3) lies near an earlier one."""
        return jnp.tril(self.poses.pairwise_distance(poses, poses) < within, -1).any(axis=1)

    def _registered(
        self, point: jax.Array, start: jax.Array, spread: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The pose (3,) near `start` that puts a scan's points on walls, its fit and deviation."""

        cell = self.plan.corner[2]
        short_of = _SHORT_OF * cell * point / jnp.maximum(jnp.abs(point), cell)

        def is_mapped(moved: jax.Array, turn: jax.Array) -> jax.Array:
            """Whether each beam ends in known space. The back of a known wall is not."""
            return self.plan.clearance[self._cell(moved - turn * short_of)] > 0

        def nearest(moved: jax.Array, turn: jax.Array) -> tuple[jax.Array, jax.Array]:
            x, y, *normal = self.plan.surface[self.plan.nearest[self._cell(moved)].astype(int)].T
            wall, normal = jax.lax.complex(x, y), jax.lax.complex(*normal)
            is_beside = jnp.abs((normal.conj() * (moved - wall)).imag) < 2 * cell
            return wall, normal * is_beside * is_mapped(moved, turn)

        # The points share the map's errors, so that together they count for only a few.
        own, count = (
            jnp.hypot(registration.deviation_of(self.scanner, point), cell / 4),
            jnp.sum(point != 0),
        )
        prior = jnp.diag(spread**-2) * (1 + count / _INDEPENDENT)
        pose, information, weight = registration.settle(nearest, point, own, start, prior, _ROUNDS)
        turn = jnp.exp(1j * pose[2])
        is_blank = ~is_mapped(jax.lax.complex(pose[0], pose[1]) + point * turn, turn) & (point != 0)
        fit = jnp.where(count > 0, jnp.sum(weight + _BY_CHANCE * is_blank) / count, _BY_CHANCE)
        return (
            self.poses.from_raw(pose),
            fit,
            jnp.sqrt((1 + count / _INDEPENDENT) / jnp.diag(information)),
        )

    def _cell(self, place: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, y, cell = self.plan.corner
        row, column = ((each / cell).astype(int) for each in (place.real - x, place.imag - y))
        return row.clip(0, self.side - 1), column.clip(0, self.side - 1)


def _likelihoods(fit: jax.Array) -> jax.Array:
    """Fits (N,) near the best count as equal to it, or a slight bias would add up to certainty."""
    return jnp.exp(_NATS * (jnp.minimum(fit + _ALIKE, fit.max()) - _BY_CHANCE))


def motion_inputs(amounts: jax.Array, turns: jax.Array) -> jax.Array:
    """(B, 2A) actions, and their products with the turn that they make by these `turns` (A,).

    So a step fits whether the odometry gives an arc, or the chord across it.
    """
    return jnp.hstack([amounts, amounts * (amounts @ turns)[:, None]])
