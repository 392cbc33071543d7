"""Goals: one observation or a set of them, in all of the latent's coordinates or in some."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gwm_jax.data import Transitions, rewards
from gwm_jax.errors import InputError
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel

Observation: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Goal:
    """What the built-in planners take in place of one goal observation. It is a pytree.

    Attributes:
        obs: one observation, or a set (G, ...) of which any will do.
        ignore: coordinates of the latent that may have any value, or "angles" for all that hold an
            orientation.
        is_rewarded: `obs` are where rewards came. In a new scene, that is whatever looks the same.

    Example:
        >>> import jax, gwm_jax as gwm
        >>> data = gwm.World("minigrid").collect()
        >>> policy = gwm.planner(gwm.train(data, "S1xR2", steps=50).model(), data)
        >>> carry = policy.init(gwm.control.Goal(data.obs[1], ignore="angles"))
        >>> float(policy.steps_to_go(carry, data.next_obs[1]))  # action 1 only turns
        0.0
    """

    obs: Observation
    ignore: Sequence[int] | Literal["angles"] = dataclasses.field(
        default=(), metadata={"static": True}
    )
    is_rewarded: bool = dataclasses.field(default=False, metadata={"static": True})

    def __post_init__(self) -> None:
        if not isinstance(self.ignore, str):  # jit hashes it
            object.__setattr__(self, "ignore", tuple(np.ravel(self.ignore).tolist()))

    @classmethod
    def rewarded(cls, data: Transitions) -> Self:
        """Up to 256 of the observations at which the log was best rewarded.

        Where every step costs the same, they are those that end an episode.
        """
        return cls(rewards.goal_observations(data), is_rewarded=True)


class Target(NamedTuple):
    """A goal in the latent."""

    latents: Latent  # (G, ...)
    is_ignored: jax.Array | None  # (D,)

    def distances(self, distance: Callable[[Latent, Latent], jax.Array], z: Latent) -> jax.Array:
        """(G, ...) from latents (..., D) to each member."""

        def to_member(goal: Latent) -> jax.Array:
            if self.is_ignored is not None:  # the coordinates are a latent's first array
                (own, *rest), structure = jax.tree.flatten(goal)
                own = jnp.where(self.is_ignored.reshape(own.shape), jax.tree.leaves(z)[0], own)
                goal = jax.tree.unflatten(structure, [own, *rest])
            return distance(z, goal)

        return jax.vmap(to_member)(self.latents)

    def distance(self, distance: Callable[[Latent, Latent], jax.Array], z: Latent) -> jax.Array:
        """(...,) to the nearest member."""
        return self.distances(distance, z).min(axis=0)


def ignored(model: WorldModel, ignore: Sequence[int] | str) -> jax.Array | None:
    """A mask over the latent's coordinates, or None if all of them count."""
    if not ignore:
        return None
    is_angular = getattr(model.group, "is_angular", ())
    if ignore == "angles":
        mask = np.array(is_angular, bool)
    elif not isinstance(ignore, str) and set(ignore) <= set(range(len(is_angular))):
        mask = np.isin(np.arange(len(is_angular)), ignore)
    else:
        raise InputError(
            f"ignore is {ignore!r}; give 'angles', or numbers among the latent's {len(is_angular)} "
            "coordinates, from 0."
        )
    if mask.size and mask.all():
        raise InputError(f"With ignore={ignore!r}, nothing is left of the latent to aim at.")
    return jnp.asarray(mask) if mask.any() else None
