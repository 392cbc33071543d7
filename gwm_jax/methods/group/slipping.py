"""The group model where an action picks one of a few moves at random."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.methods.group.network import GroupNetwork


class Slipping(GroupNetwork):
    """Its `actions` are K moves, which are sure. Each of A `commands` has a chance of each."""

    commands: int = 0

    def setup(self) -> None:
        super().setup()
        shape = self.commands, self.actions.width + 1  # the last is to stay
        self.chances = self.param("chances", nn.initializers.ones, shape)

    def outcomes(self, z: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        landings = [self.moved(z, jnp.full(len(z), n)) for n in range(self.actions.width)]
        return jnp.stack([*landings, z], axis=1), jnp.asarray(self.chances)[action]

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        """The outcome that is nearest to the others. Their mean would be no state."""
        points, chances = self.outcomes(z, action)
        apart = self.group.distance(points[:, :, None], points[:, None])
        cost = jnp.where(chances > 0, jnp.sum(apart * chances[:, None], axis=2), jnp.inf)
        return points[jnp.arange(len(z)), cost.argmin(axis=1)]

    def outcome(self, z: jax.Array, action: jax.Array, name: str) -> jax.Array:
        """In expectation. To stay is taken to earn what a move does, and not to end the episode."""
        moves = [jnp.full(len(z), n) for n in range(self.actions.width)]
        each = jnp.column_stack([GroupNetwork.outcome(self, z, move, name) for move in moves])
        chances = jnp.asarray(self.chances)[action, :-1]
        if name == "reward":
            return jnp.sum(chances * each, axis=1) / jnp.maximum(chances.sum(axis=1), 1e-6)
        ends = jnp.sum(chances * jax.nn.sigmoid(each), axis=1)
        return jax.scipy.special.logit(ends.clip(1e-6, 1 - 1e-6))

    @nn.nowrap
    def sure(self) -> GroupNetwork:
        """The network of the moves, which reads the same variables."""
        names = [field.name for field in dataclasses.fields(GroupNetwork)]
        return GroupNetwork(**{n: getattr(self, n) for n in names if n not in ("parent", "name")})
