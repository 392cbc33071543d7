"""Four worlds in JAX, whose state is a group's element, seen through a fixed random network."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import gwm_jax as gwm
from experiments.rotations import degrees
from gwm_jax.metrics import angle_error, r_squared

_SENSORS = 32
_HIDDEN = 64
_NOISE = 0.01


@dataclasses.dataclass(frozen=True)
class World:
    """An action is a mix of the rows of `gains`, or if `is_discrete` one of them, either way.

    The `sensor` seeds the network. With `drift`, its last layer is that much of another's.
    """

    latent: str
    gains: tuple[tuple[float, ...], ...]
    is_discrete: bool = False
    sensor: int = 0
    drift: float = 0.0

    @property
    def group(self) -> Any:
        return gwm.groups.parse(self.latent)

    def reset(self, key: jax.Array, count: int) -> jax.Array:
        return self.group.sample(key, (count,))

    def sample(self, key: jax.Array, count: int) -> jax.Array:
        if self.is_discrete:
            return jax.random.randint(key, (count,), 0, 2 * len(self.gains))
        return jax.random.uniform(key, (count, len(self.gains)), minval=-1, maxval=1)

    def step(self, pose: jax.Array, action: jax.Array) -> jax.Array:
        gains = jnp.array(self.gains)
        step = jnp.vstack([gains, -gains])[action] if self.is_discrete else action @ gains
        return self.group.move(pose, step)

    def observe(self, key: jax.Array, pose: jax.Array) -> jax.Array:
        rng, x = np.random.default_rng(self.sensor), self.group.features(pose)
        first = rng.normal(0, x.shape[-1] ** -0.5, (x.shape[-1], _HIDDEN))
        last, other = rng.normal(0, _HIDDEN**-0.5, (2, _HIDDEN, _SENSORS))
        x = jnp.tanh(jnp.tanh(x @ first) @ (last + self.drift * other))
        return x + _NOISE * jax.random.normal(key, x.shape)

    def scores(self, z: Any, pose: Any) -> dict[str, float]:
        """The mean error of the worst angle, in degrees, and for a car its position's R²."""
        z, pose = np.asarray(z), np.asarray(pose)
        if self.latent == "SO3":
            return {"degrees": float(degrees(z.reshape(-1, 3, 3), pose.reshape(-1, 3, 3)).mean())}
        angles = np.flatnonzero(self.group.is_angular)
        error = min(
            max(
                angle_error(z[:, ours], pose[:, true])
                for ours, true in zip(order, angles, strict=True)
            )
            for order in itertools.permutations(angles)
        )
        is_car = self.latent == "SE2"
        return {"degrees": error} | ({"r2": r_squared(z[:, :2], pose[:, :2])} if is_car else {})


WORLDS = {
    "dial": World("S1", ((0.5,),)),
    "torus": World("S1xS1", ((0.5, 0.0), (0.0, 0.5))),
    "car": World("SE2", ((0.3, 0.0, 0.0), (0.0, 0.0, 0.6))),
    "gimbal": World("SO3", ((0.5, 0.0, 0.0), (0.0, 0.5, 0.0), (0.0, 0.0, 0.5))),
}
