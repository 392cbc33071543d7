"""The rigid-body model: poses from an observation, and each body's step from an action."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.data.formats import ActionFormat
from gwm_jax.groups import SE2
from gwm_jax.groups.numerics import wrap
from gwm_jax.methods.rigid import localise, pose_columns
from gwm_jax.methods.rigid.bodies import CLEAR, Bodies, Poses
from gwm_jax.methods.rigid.contacts import Contacts, Scenery
from gwm_jax.methods.rigid.gaps import POSTS
from gwm_jax.methods.rigid.sprites import OVERSAMPLING
from gwm_jax.models.network import Network
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.nets.layers import Rescale

_RIDGE = 1e-5  # so that an action which drives nothing stays at 0
_HIDDEN_AT = 0.75  # of its sprite's half side: how far past the edge a hidden body is put
_FRAMES_AT_ONCE = 16  # more would not stay in a processor's cache


class Camera(nn.Module):
    """Between frames and poses, whose x and y count the frame's own columns and rows."""

    bodies: Bodies
    shape: tuple[int, ...]  # of a frame after `preprocess`
    preprocess: Preprocess

    def setup(self) -> None:
        self.rescale = Rescale()
        self.background = self.variable("constants", "background", jnp.zeros, self.shape)
        sides = {body.kind: 2 * OVERSAMPLING * body.extent + 1 for body in self.bodies.each}
        self.sprites = [
            self.variable("constants", f"sprite_{kind}", jnp.ones, (side, side, self.shape[2] + 1))
            for kind, side in sorted(sides.items())
        ]

    def __call__(self, obs: jax.Array) -> Poses:
        frames, parts = self.rescale(self.preprocess(obs)), self._parts()
        pose, seen = jax.lax.map(
            lambda frame: localise.localise(frame, *parts), frames, batch_size=_FRAMES_AT_ONCE
        )
        pose = jnp.where(seen[..., None] > 0, pose, self._out_of_view(pose, seen > 0))
        scale, offset = self._to_frame()
        return Poses.at_rest(pose * scale + offset, seen)

    def draw(self, pose: jax.Array) -> jax.Array:
        """The frames (B, H, W, C) that poses (B, K, 3) make, with values from 0 to 1."""
        (scale, offset), parts = self._to_frame(), self._parts()
        return jax.vmap(lambda one: localise.draw(*parts, one))((pose - offset) / scale)

    def unexplained(self, obs: jax.Array, z: Poses) -> jax.Array:
        """The share of the frames' squared difference from the background that `z` leaves."""
        frames = self.rescale(self.preprocess(obs))
        left, whole = (
            jnp.square(frames - x).sum() for x in (self.draw(z.pose), self.background.value)
        )
        return left / whole

    def _parts(self) -> tuple[jax.Array, list[jax.Array], tuple]:
        return self.background.value, [each.value for each in self.sprites], self.bodies.each

    def _to_frame(self) -> tuple[np.ndarray, np.ndarray]:
        block = self.preprocess.block[0]
        return np.array([block, block, 1]), np.array([block - 1, block - 1, 0]) / 2

    def _out_of_view(self, pose: jax.Array, seen: jax.Array) -> jax.Array:
        """A guess for a body that is not seen: past the edge that is nearest to those that are."""
        half = (np.array(self.shape[1::-1]) - 1) / 2
        offset = jnp.sum((pose[..., :2] - half) * seen[..., None], axis=1)
        offset /= jnp.maximum(seen.sum(axis=1), 1)[:, None]
        is_nearest = jax.nn.one_hot(jnp.argmax(jnp.abs(offset) - half, axis=1), 2, dtype=bool)
        beyond = half + _HIDDEN_AT * np.c_[[body.extent for body in self.bodies.each]]
        place = jnp.where(
            is_nearest[:, None], jnp.copysign(beyond, offset[:, None]), offset[:, None]
        )
        return jnp.pad(place + half, ((0, 0), (0, 0), (0, 1)))


class RigidNetwork(Network):
    """A body's step is linear in the action and in its last step, until something touches it.

    Attributes:
        group: the bodies.
        camera: reads frames. Without one, the poses are columns of a vector.
        contacts: what touching does.
        actions: their format.
    """

    remembers: ClassVar[bool] = True

    group: Bodies
    camera: Camera | None
    contacts: Contacts
    actions: ActionFormat

    def setup(self) -> None:
        kinds = self.group.kinds
        shapes = {"gain": (kinds, self.actions.width + 3, 3), "inertia": (kinds, 2, 3)}
        shapes |= {"pose": (3,), "halves": (2,), "posts": (POSTS, 3), "contact": ()}  # type: ignore[dict-item]
        self.fitted = {n: self.variable("constants", n, jnp.ones, s) for n, s in shapes.items()}

    @property
    def keeps_observation(self) -> bool:
        return self.camera is None

    def encode(self, obs: jax.Array) -> Poses:
        if self.camera is not None:
            z = self.camera(obs)
        else:
            pose = pose_columns.read(obs.astype(jnp.float32), self.group.each)  # type: ignore[arg-type]
            z = Poses.at_rest(pose, jnp.ones(pose.shape[:2]))  # type: ignore[arg-type]
        return z._replace(pose=self._wrapped(z.pose))

    def predict(self, z: Poses, action: jax.Array, softness: jax.Array | None = None) -> Poses:
        push, duration = self.push(z.pose, action), self._duration(action)
        step = self.contacts(
            z.pose, push * duration, self.drift(z) * duration, self.scenery(), softness
        )
        return Poses(self._wrapped(z.pose + step), step / duration, push, z.seen)

    def observe(self, z: Poses, action: jax.Array, expected: Poses, encoded: Poses) -> Poses:
        """A body that is hidden goes where it was predicted to."""
        now = self.group.matched(encoded, expected.pose)
        # A glimpse is less exact than a prediction, unless that is more than a step out.
        is_lost = self.group.squares(self.group.difference(now.pose, expected.pose)) > 1
        is_clear = now.seen > CLEAR
        is_read, is_timed = is_clear | ((now.seen > 0) & is_lost), is_clear & (z.seen > CLEAR)
        measured = self.group.difference(now.pose, z.pose) / self._duration(action)
        return Poses(
            pose=jnp.where(is_read[..., None], now.pose, expected.pose),
            step=jnp.where(is_timed[..., None], measured, expected.step),
            push=expected.push,
            seen=now.seen,
        )

    def readout_features(self, z: Poses) -> jax.Array:
        features = SE2().features(z.pose)
        if self.camera is not None:
            return features
        return jnp.concatenate([features, z.step, z.push], axis=-1)  # a vector may show speeds

    def push(self, pose: jax.Array, action: jax.Array) -> jax.Array:
        """The steps (B, K, 3) that an action asks for, in the world's frame."""
        width, gain = self.actions.width, self._by_body("gain")
        effort = jax.nn.one_hot(action, width) if self.actions.is_discrete else action[:, :width]
        pushes = []
        for at, body in enumerate(self.group.each):
            x, y, angle = pose[:, at].T
            inputs = [*effort.T, x, y, jnp.ones_like(x)]
            # A product with so few columns is faster written out.
            along, across, turn = sum(map(jnp.outer, gain[at], inputs), jnp.zeros(()))
            if body.drive == "own":
                along, across = SE2.rotate(angle, along, across)
            pushes.append(jnp.stack([along, across, turn], axis=-1) * (body.drive != "none"))
        return jnp.stack(pushes, axis=1)

    def steer(self, pose: jax.Array, push: jax.Array) -> jax.Array:
        """The canonical actions whose pushes come nearest to `push` (B, K, 3)."""
        width, gain, wanted = self.actions.width, self._by_body("gain"), []
        for at, body in enumerate(self.group.each):
            (x, y, angle), (along, across, turn) = pose[:, at].T, push[:, at].T
            if body.drive == "own":
                along, across = SE2.rotate(-angle, along, across)
            by_x, by_y, constant = gain[at, width:]
            idle = x[:, None] * by_x + y[:, None] * by_y + constant
            wanted.append(
                (jnp.stack([along, across, turn], axis=-1) - idle) * self.group.levers[at]
            )
        effects = jnp.hstack(gain[:, :width] * self.group.levers[:, None])  # (width, 3K)
        matches, products = jnp.hstack(wanted) @ effects.T, effects @ effects.T
        if self.actions.is_discrete:
            return jnp.argmax(2 * matches - jnp.diag(products), axis=1)
        ridge = _RIDGE * jnp.diag(jnp.diag(products) + _RIDGE * jnp.trace(products))
        action = matches @ jnp.linalg.inv(products + ridge)
        return jnp.pad(action, ((0, 0), (0, int(self.actions.dt is not None))), constant_values=1)

    def scenery(self) -> Scenery:
        return Scenery._make(self.fitted[name].value for name in Scenery._fields)

    def drift(self, z: Poses) -> jax.Array:
        """The steps (B, K, 3) that inertia alone would make."""
        inertia = self._by_body("inertia")
        return inertia[:, 0] * z.step + inertia[:, 1] * z.push

    def draw(self, pose: jax.Array) -> jax.Array:
        assert self.camera is not None
        return self.camera.draw(pose)

    def sketch(self, z: Poses) -> jax.Array | None:
        return None if self.camera is None else self.camera.draw(z.pose)

    def unexplained(self, obs: jax.Array, z: Poses) -> jax.Array:
        assert self.camera is not None
        return self.camera.unexplained(obs, z)

    def _by_body(self, name: str) -> jax.Array:
        return self.fitted[name].value[np.array([body.kind for body in self.group.each])]

    def _duration(self, action: jax.Array) -> jax.Array | float:
        return 1.0 if self.actions.dt is None else jnp.maximum(action[:, -1, None, None], 1e-6)

    def _wrapped(self, pose: jax.Array) -> jax.Array:
        turn = wrap(pose[..., 2], np.array(self.group.periods[2::3]))  # type: ignore[arg-type]
        return jnp.stack([pose[..., 0], pose[..., 1], turn], axis=-1)
