"""The optimiser of a method's main phase."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from gwm_jax.training.phase import Variables

# The share of the learning rate, by the share of the phase that is done.
_DECAYS: dict[str, Callable[[jax.Array], ArrayLike]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + jnp.cos(jnp.pi * done)) / 2,
    "halving": lambda done: 0.5 ** (done / 0.4),  # HOWM's
}


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """AdamW or RMSprop. `warmup` is a share of the phase, and a `clip` of 0 is none."""

    name: str = "adamw"
    learning_rate: float = 1e-2
    schedule: str = "cosine"
    warmup: float = 0.0
    momentum: float = 0.9
    weight_decay: float = 0.3
    clip: float = 0.5

    def over(self, steps: int) -> optax.GradientTransformation:
        """With its schedule spread over so many updates."""

        def rate(step: jax.Array) -> jax.Array:
            ramp = jnp.minimum(1, (step + 1) / max(1, self.warmup * steps))
            return self.learning_rate * ramp * _DECAYS[self.schedule](step / steps)

        if self.name == "rmsprop":
            update = optax.rmsprop(rate, momentum=self.momentum)
        else:
            update = optax.adamw(rate, b1=self.momentum, weight_decay=self.weight_decay)
        return optax.chain(optax.clip_by_global_norm(self.clip), update) if self.clip else update

    def rate_factor(self, variables: Variables) -> jax.Array | None:
        """A member's learning rate over this one, if that is swept."""
        rate = variables.get("swept", {}).get("learning_rate")
        return None if rate is None else rate / self.learning_rate

    def unread(self) -> set[str]:
        return {"weight_decay"} if self.name == "rmsprop" else set()
