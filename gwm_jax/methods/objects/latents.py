"""The latent of an object model, and how two of them are compared."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from gwm_jax.groups import Euclidean, LatentGroup, Metric, Slots


class SlotLatent(NamedTuple):
    slots: jax.Array  # (..., S, D) points of the slot's group
    binding: (
        jax.Array | None
    )  # (..., N, S) which slot shows each library object, if that is learned


@dataclasses.dataclass(frozen=True)
class AlignedSlots:
    """Compares slots in library order, so that their own order does not matter.

    Without a binding, the slots' order is taken to be the same in every frame.

    Attributes:
        slot: the group of one slot.
        scale: what distances are multiplied by.
        inverts: lift with the binding's pseudo-inverse, as published, rather than with the binding.
    """

    slot: LatentGroup
    scale: float
    inverts: bool = False

    def lift(self, z: SlotLatent) -> jax.Array:
        """The features of each library object, (..., N, F). No gradient reaches the binding."""
        features = self.slot.features(z.slots)
        if z.binding is None:
            return features
        binding = jax.lax.stop_gradient(z.binding)
        binding = _pseudo_inverse(binding.mT) if self.inverts else binding
        return (features.mT @ binding.mT).mT  # this way round, a CPU is quicker at the gradient

    def flat(self, z: SlotLatent, like: SlotLatent) -> jax.Array:
        """A vector that can be compared with the one for `like` by Euclidean distance."""
        lifted = self.lift(z)
        return self.scale * lifted.reshape(*lifted.shape[:-2], -1)

    def distance(self, a: SlotLatent, b: SlotLatent, metric: Metric = "l2") -> jax.Array:
        x, y = self.flat(a, a), self.flat(b, a)
        return Euclidean(x.shape[-1]).distance(x, y, metric)

    def pairwise_distance(self, a: SlotLatent, b: SlotLatent, metric: Metric = "l2") -> jax.Array:
        x, y = self.flat(a, a), self.flat(b, a)
        return Euclidean(x.shape[-1]).pairwise_distance(x, y, metric)


@dataclasses.dataclass(frozen=True)
class MatchedSlots(AlignedSlots):
    """Compares slots under their cheapest matching."""

    def flat(self, z: SlotLatent, like: SlotLatent) -> jax.Array:
        if z is not like:
            space = Slots(self.slot, z.slots.shape[-2])
            z = z._replace(slots=space.symmetry.act(space.match(z.slots, like.slots), z.slots))
        return super().flat(z, like)

    def pairwise_distance(self, a: SlotLatent, b: SlotLatent, metric: Metric = "l2") -> jax.Array:
        return jax.lax.map(lambda one: self.distance(one, b, metric), a)


def _pseudo_inverse(matrices: jax.Array) -> jax.Array:
    """(..., S, N) to (..., N, S), and on a CPU one matrix at a time.

    There, a batched SVD waits in XLA's thread pool for jobs that it gave to the same pool. When
    as many run at once as there are cores, none ever ends.
    """
    single = sequential_vmap(lambda matrix: jnp.linalg.pinv(matrix))
    in_turn = jnp.vectorize(single, signature="(s,n)->(n,s)")
    return jax.lax.platform_dependent(matrices, cpu=in_turn, default=jnp.linalg.pinv)
