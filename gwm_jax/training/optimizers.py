"""Optimisers from settings."""

import optax

from gwm_jax.config import Config


def optimizer(config: Config, steps: int) -> optax.GradientTransformation:
    """The optimiser that `config` describes, with its schedule spread over `steps`."""
    warmup_steps = int(config.warmup * steps)
    rate = optax.warmup_cosine_decay_schedule(
        init_value=0.0 if warmup_steps else config.learning_rate,
        peak_value=config.learning_rate,
        warmup_steps=warmup_steps,
        decay_steps=steps,
        end_value=0.0 if config.schedule == "cosine" else config.learning_rate,
    )
    if config.optimizer == "rmsprop":
        update = optax.rmsprop(rate, momentum=config.momentum)
    else:
        update = optax.adamw(rate, b1=config.momentum, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(config.clip), update) if config.clip else update
