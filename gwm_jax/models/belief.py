"""Where a model thinks that it is."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp


class Belief(NamedTuple):
    """Weighted points of the group, from `WorldModel.belief` and `WorldModel.update`. A pytree.

    A model without memory has one point, and is always sure of it.

    Attributes:
        z: (..., D + V) the likeliest state, as `WorldModel.filter` gives it.
        points: (..., P, D).
        weights: (..., P), which add up to 1.
        deviations: (..., P, D) of the Gaussian round each point, or (..., P, 0) if it is exact.
        velocities: (..., P, D) each one's last step, or (..., P, 0) likewise.
        confidence: (...,) the weight at or near `z`.
        spread: (...,) the root mean square distance of the belief from `z`.
        surprise: (...,) in nats, how much less likely the last observation was than if nothing had
            been known. It is negative while the model knows where it is.
        steps: (...,) the updates so far, or −1 if it has yet to see a finite observation.
        last_view: what a filter of range scans keeps of the last one.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> model = gwm.train(data, "S1", steps=50).model()
        >>> belief = model.update(model.belief(data.obs[0]), data.action[0], data.next_obs[0])
        >>> float(belief.spread), int(belief.steps)
        (0.0, 1)
    """

    z: Any
    points: Any
    weights: jax.Array
    deviations: jax.Array
    velocities: jax.Array
    confidence: jax.Array
    spread: jax.Array
    surprise: jax.Array
    steps: jax.Array
    last_view: Any = ()

    @classmethod
    def _sure(cls, z: Any, steps: jax.Array | int) -> Self:
        points, zero = jax.tree.map(lambda leaf: leaf[None], z), jnp.zeros(())
        steps, none = jnp.asarray(steps, jnp.int32), jnp.zeros((1, 0))
        return cls(z, points, jnp.ones(1), none, none, zero + 1, zero, zero, steps)
