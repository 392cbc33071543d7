"""What bodies do to each other's steps: a graph network over relative poses.

An edge learns the gap between two bodies (`gaps`). Its message is the least motion along that gap's
gradient that keeps it from closing, as in position-based dynamics (Müller et al. 2007) with learned
shapes (Pfrommer et al. 2020). A shape takes far less data to learn than every push on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups import SE2
from gwm_jax.methods.rigid.bodies import DISC, Bodies
from gwm_jax.methods.rigid.gaps import BodyGaps, Edges, SceneryGaps

_SUBSTEPS = 4
_ROUNDS = 2  # of messages in each
_COMPLIANCE = 1e-2  # keeps a message finite where a gap is flat
_EAGER = 3.0  # the few shared numbers must move further than a weight does


class Scenery(NamedTuple):
    """The body that nothing moves. Lengths are in the poses' units."""

    pose: jax.Array  # (3,), at the middle of the table
    halves: jax.Array  # (2,) the table's half sides
    posts: jax.Array  # (POSTS, 3) x and y in its frame, and radius: where something may stand
    contact: jax.Array  # () the usual distance between bodies that touch


class Contacts(nn.Module):
    """Corrects free steps. Moving the whole scene, or reordering its bodies, does the same to them.

    Attributes:
        bodies: who is there.
        width: of the edge network's two hidden layers.
        relative: False gives that network both poses in the scenery's frame, as an ablation.
    """

    bodies: Bodies
    width: int
    relative: bool = True

    def setup(self) -> None:
        kinds, zeros = self.bodies.kinds, nn.initializers.zeros
        self.between = BodyGaps(self.bodies, self.width, self.relative)
        self.fixed = SceneryGaps(self.bodies)
        # By kind: how readily it slides and spins, and its centre of mass.
        self.mobility = self.param("mobility", zeros, (kinds, 4))
        self.timing = self.param("timing", zeros, (2, _SUBSTEPS))
        self.recovery = self.param("recovery", zeros, (2,))

    def __call__(
        self,
        pose: jax.Array,
        push: jax.Array,
        drift: jax.Array,
        scenery: Scenery,
        softness: jax.Array | None = None,
    ) -> jax.Array:
        """The steps (B, K, 3) from these poses, where the free steps are `push` + `drift`.

        Args:
            pose: (B, K, 3).
            push: the action's share of the free steps.
            drift: inertia's share, which may come sooner within the step.
            scenery: what never moves.
            softness: in training, the distance over which a contact sets in.
        """
        unit, heading = scenery.contact, scenery.pose[2]

        def local(rows: jax.Array) -> jax.Array:
            x, y, angle = rows.T
            return jnp.stack([*SE2.rotate(-heading, x / unit, y / unit), angle])

        start, push, drift = local(pose - scenery.pose), local(push), local(drift)

        def substep(module: Contacts, now: jax.Array, shares: jax.Array) -> tuple[jax.Array, None]:
            free = shares[0] * push + shares[1] * drift
            return now + module._resolved(now, free, scenery, softness), None

        shares = nn.softmax(_EAGER * self.timing).T
        scan = nn.scan(substep, variable_broadcast="params", split_rngs={"params": False})
        x, y, turn = scan(self, start, shares)[0] - start
        return jnp.stack([*SE2.rotate(heading, unit * x, unit * y), turn]).T

    def _resolved(
        self, pose: jax.Array, free: jax.Array, scenery: Scenery, softness: jax.Array | None
    ) -> jax.Array:
        """The steps after some rounds of messages, from bodies and then from the scenery."""
        layers = [self.between(pose)] if len(self.bodies) > 1 else []
        layers += [
            self.fixed(pose, scenery.halves / scenery.contact, scenery.posts / scenery.contact)
        ]
        recovery = nn.sigmoid(_EAGER * self.recovery - 1.5)  # of an overlap, in one substep
        moved = self._mobility(pose[2])
        senders = [
            _Sender.of(edges, moved, own) for edges, own in zip(layers, recovery, strict=False)
        ]

        def exchange(state: tuple[jax.Array, list], _: None) -> tuple[tuple[jax.Array, list], None]:
            steps, impulses = state[0], []
            for sender, before in zip(senders, state[1], strict=True):
                steps, after = sender.send(steps, before, softness)
                impulses.append(after)
            return (steps, impulses), None

        none = [[jnp.zeros_like(sender.room) for _ in sender.ways] for sender in senders]
        return jax.lax.scan(exchange, (free, none), length=_ROUNDS)[0][0]

    def _mobility(self, angle: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """From forces (3, E, K, B) to the steps that they cause."""
        each = self.bodies.each
        slides, spins, *centre = jnp.stack([self.mobility[b.kind] for b in each], -1)[..., None]
        order, yields = (np.c_[[getattr(body, n) for body in each]] for n in ("order", "yields"))
        x, y = (v * (order == 1) for v in SE2.rotate(angle, centre[0], centre[1]))

        def moved(force: jax.Array) -> jax.Array:
            spin = (
                jnp.exp(0.5 + 2 * spins)
                * (order != DISC)
                * (force[2] - x * force[1] + y * force[0])
            )
            return (
                jnp.exp(2 * slides)
                * yields
                * jnp.stack([force[0] + spin * y, force[1] - spin * x, spin])
            )

        return moved


class _Way(NamedTuple):
    """Along the edges' normals, or their tangents."""

    force: jax.Array  # (3, E, K, B)
    move: jax.Array  # the same: what a unit impulse does
    mass: jax.Array  # (E, B) the impulse that changes the speed by 1

    def speed(self, steps: jax.Array) -> jax.Array:
        return _sum(_sum(self.force * steps[:, None], 0), 1)


class _Sender(NamedTuple):
    """Edges that all send at once, so that their order does not matter."""

    room: jax.Array  # (E, B) how far each may close in this substep
    ways: list[_Way]
    friction: jax.Array | float

    @classmethod
    def of(
        cls, edges: Edges, moved: Callable[[jax.Array], jax.Array], recovery: jax.Array
    ) -> "_Sender":
        ways = []
        for force in (edges.normal,) if edges.tangent is None else (edges.normal, edges.tangent):
            give = _sum(_sum(force * (move := moved(force)), 0), 1)
            ways.append(_Way(force, move * edges.strength, edges.share / (give + _COMPLIANCE)))
        return cls(jnp.maximum(edges.gap, recovery * edges.gap), ways, edges.friction)

    def send(
        self, steps: jax.Array, before: list[jax.Array], softness: jax.Array | None
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The steps, and the impulses so far along each way, after one more round."""
        normal, *tangent = self.ways
        overlap = before[0] / normal.mass - self.room - normal.speed(steps)
        # Its tail is long, so a shape that has shrunk too far still feels the pushes it misses.
        pressed = nn.relu(overlap) if softness is None else jax.nn.squareplus(overlap, softness**2)
        after = [normal.mass * pressed]
        for way in tangent:
            grip = self.friction * after[0]  # Coulomb's law
            after.append(jnp.clip(before[1] - way.mass * way.speed(steps), -grip, grip))
        for way, old, new in zip(self.ways, before, after, strict=True):
            steps += _sum((new - old)[:, None] * way.move, 1)
        return steps, after


def _sum(x: jax.Array, axis: int) -> jax.Array:
    """Over a short axis, written out so that it fuses with its neighbours."""
    return sum(jnp.unstack(x, axis=axis))  # type: ignore[return-value]
