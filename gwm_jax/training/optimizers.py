"""Optimisers from settings."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax

from gwm_jax.config import Config

# The share of the learning rate, by the share of the phase that is done.
_DECAYS: dict[str, Callable[[Any], Any]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + jnp.cos(jnp.pi * done)) / 2,
    "halving": lambda done: 0.5 ** (done / 0.4),  # HOWM's
}


def optimizer(config: Config, steps: int) -> optax.GradientTransformation:
    """The optimiser that `config` describes, with its schedule spread over `steps`."""

    def rate(step: Any) -> Any:
        done = step / steps
        ramp = jnp.minimum(1, (step + 1) / max(1, config.warmup * steps))
        return config.learning_rate * ramp * _DECAYS[config.schedule](done)

    if config.optimizer == "rmsprop":
        update = optax.rmsprop(rate, momentum=config.momentum)
    else:
        update = optax.adamw(rate, b1=config.momentum, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(config.clip), update) if config.clip else update
