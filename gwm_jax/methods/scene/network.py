"""The scene model's network: a reader of frames, and one rule for every place."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.methods.scene.pixels import PixelReader
from gwm_jax.methods.scene.space import Scene, Scenes
from gwm_jax.methods.scene.tiles import TileReader
from gwm_jax.models.network import Network
from gwm_jax.nets.layers import dense

MAX_NUMBERS = 2**17  # in a scene's cells, and in a plan's values
_KEPT = 6.0  # the logit by which a tile is at first expected to stay as it is
_RARE = -3.0  # the logit at which an ending or a reward begins


class Effect(NamedTuple):
    """What an action does, in the body's frame."""

    step: jax.Array  # (..., step_size)
    free: jax.Array  # (..., step_size) the same where nothing hinders it
    tiles: jax.Array  # (..., P, K) logits of the kinds around the body, if it rewrites any
    ending: jax.Array  # (...,) the logit that the episode ends
    success: jax.Array  # (...,) the logit of a reward above the usual


class Rule(nn.Module):
    """Δ. It reads only the body's view and the action, so it is equivariant by construction."""

    space: Scenes
    actions: ActionFormat
    width: int
    rewrites: bool

    @nn.compact
    def __call__(self, view: jax.Array, present: jax.Array, action: jax.Array) -> Effect:
        """From views (..., P, F + 1), `present` (..., K) and actions, whose axes broadcast."""
        if self.actions.is_discrete:
            amounts = jax.nn.one_hot(action, self.actions.width)
        else:
            amounts = action if self.actions.dt is None else action[..., :-1] * action[..., -1:]
        size = self.space.poses.step_size
        gains = self.variable("constants", "free", jnp.zeros, (self.actions.width, size)).value
        unit = self.variable("constants", "unit", jnp.ones, (self.actions.width,)).value
        free = jnp.matmul(amounts, gains, precision="highest")
        seen = jnp.concatenate([view.reshape(*view.shape[:-2], -1), present], axis=-1)
        hidden = dense(self.width, name="sight")(seen) + dense(self.width)(amounts / unit)
        hidden = nn.relu(dense(self.width)(nn.relu(hidden)))
        out = dense(2 * size + 2, 0.1)(hidden)
        step = free * (1 + out[..., :size]) + out[..., size:-2]
        tiles = jnp.zeros((*out.shape[:-1], 0, 0))
        if self.rewrites:
            # That a tile stays is an output of its own, so Δ need not read a tile to keep it.
            cells, depth = view.shape[-2:]
            logits = dense(cells * depth, 0.1)(hidden).reshape(*out.shape[:-1], cells, depth)
            tiles = logits[..., :-1] + (_KEPT + logits[..., -1:]) * view[..., :-1]
        return Effect(step, free, tiles, out[..., -2] + _RARE, out[..., -1] + _RARE)


class SceneNetwork(Network):
    """z = (pose, cells). pose' = pose · exp(Δ), and Δ may rewrite the tiles within reach."""

    group: Scenes
    observations: ObservationFormat
    reader: TileReader | PixelReader
    rule: Rule
    heads: tuple[str, ...]

    @property
    def keeps_observation(self) -> bool:
        return True

    def encode(self, obs: jax.Array) -> Scene:
        return self.reader(self.observations.grid(obs))

    def readout_features(self, z: Scene) -> jax.Array:
        return jnp.hstack([self.group.poses.features(z.pose), self.group.present(z.cells)])

    def sketch(self, z: Scene) -> jax.Array | None:
        return self.reader.draw(z) if isinstance(self.reader, TileReader) else None

    def effect(self, z: Scene, action: jax.Array) -> Effect:
        return self.rule(jax.vmap(self.group.view)(*z), self.group.present(z.cells), action)

    def effects(self, poses: jax.Array, cells: jax.Array, actions: jax.Array) -> Effect:
        """(A, N, ...) of each action at each of the poses in one scene."""
        views = jax.vmap(self.group.view, (0, None))(poses, cells)
        present = jnp.tile(self.group.present(cells), (len(poses), 1))
        return self.rule(views, present, actions[:, None])

    def predict(self, z: Scene, action: jax.Array) -> Scene:
        effect, space = self.effect(z, action), self.group
        pose = space.snapped(space.poses.move(z.pose, effect.step))
        if not self.rule.rewrites:
            return Scene(pose, z.cells)
        return Scene(pose, jax.vmap(space.rewritten)(*z, effect.tiles.argmax(axis=-1)))

    def __call__(self, obs: jax.Array, action: jax.Array) -> Scene:
        self.rewards()
        return self.predict(self.encode(obs), action)

    @nn.compact
    def rewards(self) -> jax.Array:
        """(2,) the usual reward, and the mean of those above it."""
        return self.variable("constants", "rewards", jnp.zeros, (2,)).value

    def outcome(self, z: Scene, action: jax.Array, head: str) -> jax.Array:
        effect, (usual, better) = self.effect(z, action), self.rewards()
        if head == "termination":
            return effect.ending
        return usual + (better - usual) * nn.sigmoid(effect.success)

    def resized(self, shape: tuple[int, ...]) -> "SceneNetwork":
        own, new = self.observations, dataclasses.replace(self.observations, shape=shape)
        *sides, channels = new.image_shape
        is_ragged = self.group.is_tiled and any(each % self.reader.side for each in sides)
        if channels != own.image_shape[-1] or new.channels_first != own.channels_first or is_ragged:
            raise InputError(
                f"Frames have shape {shape}, but the model was trained on {own.shape}. They may "
                "have another height and width, at the same scale and in whole tiles."
            )
        depth = self.reader.kinds if isinstance(self.reader, TileReader) else channels + 1
        if (numbers := sides[0] * sides[1] // self.reader.side**2 * depth) > MAX_NUMBERS:
            raise InputError(
                f"Frames of shape {shape} make a scene of {numbers} numbers, over the limit of "
                f"{MAX_NUMBERS}. Crop them."
            )
        return self.clone(observations=new)

    def leading_axes(self, z: Scene) -> tuple[int, ...] | None:
        is_whole = isinstance(z, Scene) and jnp.shape(z.pose)[:-1] == jnp.shape(z.cells)[:-3]
        return jnp.shape(z.pose)[:-1] if is_whole else None
