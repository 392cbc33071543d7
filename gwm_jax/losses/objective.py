"""Named loss terms over one batch of latents, and their weighted sum."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from gwm_jax.groups import LatentGroup, Metric
from gwm_jax.losses import contrastive, pointwise


class Latents(NamedTuple):
    """What a loss term may read about B transitions. A term needs only the fields it uses."""

    z: jax.Array  # (B, size)
    z_next: jax.Array  # (B, size)
    predicted: jax.Array  # (B, size): z ⊕ step
    action: jax.Array | None = None  # (B,) indices, or (B, A) if continuous
    step: jax.Array | None = None  # (B, step_size)
    moves: jax.Array | None = None  # (B, step_size): what each action may move
    reward: tuple[jax.Array, jax.Array] | None = None  # (B,) predicted, (B,) observed
    terminal: tuple[jax.Array, jax.Array] | None = None  # (B,) logits, (B,) observed
    rollout: tuple[jax.Array, jax.Array] | None = None  # (R, size) end points: predicted, true
    negative: jax.Array | None = None  # (B, size) other states, to keep away from z
    reconstruction: tuple[jax.Array, jax.Array] | None = None  # (B, ...) decoded from z, observed


@dataclasses.dataclass(frozen=True)
class Term:
    """A loss `function(group, latents)`, whose mean enters the total times `weight`."""

    function: Callable[[LatentGroup, Latents], jax.Array]
    weight: jax.Array | float = 1.0


def weighted_sum(
    terms: Mapping[str, Term], group: LatentGroup, latents: Latents
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The total, and each term's unweighted mean by name.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> z, terms = jnp.zeros((4, 1)), losses.standard_terms({"transition": 2.0})
        >>> latents = losses.Latents(z, z_next=z + 3, predicted=z)
        >>> float(losses.weighted_sum(terms, groups.Euclidean(1), latents)[0])
        6.0
    """
    values = {name: jnp.mean(term.function(group, latents)) for name, term in terms.items()}
    return jnp.asarray(sum(terms[name].weight * values[name] for name in terms)), values


def standard_terms(
    weights: Mapping[str, jax.Array | float],
    *,
    metric: Metric = "l2",
    temperature: jax.Array | float = 1.0,
    rollout_temperature: jax.Array | float = 1.0,
    same_action: bool = False,
    symmetric: bool = False,
    volume_radius: jax.Array | float = 1.0,
    entropy_scale: jax.Array | float = 1.0,
) -> dict[str, Term]:
    """The built-in terms that `weights` names.

    The names are infonce, rollout (InfoNCE at the end of several steps), transition, entropy,
    hinge, volume, disentanglement, reconstruction, reward and termination.

    Raises:
        ValueError: for any other name.

    Example:
        >>> from gwm_jax import losses
        >>> losses.standard_terms({"infonce": 1.0, "volume": 0.1})["volume"].weight
        0.1
    """

    def infonce(group: LatentGroup, x: Latents, *, rollout: bool = False) -> jax.Array:
        return contrastive.infonce(
            group,
            *(_needed(x.rollout, "rollout") if rollout else (x.predicted, x.z_next)),
            temperature=rollout_temperature if rollout else temperature,
            metric=metric,
            action=_needed(x.action, "action") if same_action and not rollout else None,
            symmetric=symmetric,
        )

    functions: dict[str, Callable[[LatentGroup, Latents], jax.Array]] = {
        "infonce": infonce,
        "rollout": lambda g, x: infonce(g, x, rollout=True),
        "transition": lambda g, x: pointwise.transition(g, x.predicted, x.z_next, metric=metric),
        "entropy": lambda g, x: contrastive.entropy(
            g, x.z, _negative(x), scale=entropy_scale, metric=metric
        ),
        "hinge": lambda g, x: contrastive.hinge(g, x.z, _negative(x), metric=metric),
        "volume": lambda g, x: pointwise.volume(g, x.z, x.z_next, radius=volume_radius),
        "disentanglement": lambda g, x: pointwise.disentanglement(
            _needed(x.step, "step"), _needed(x.moves, "moves")
        ),
        "reconstruction": lambda g, x: pointwise.reconstruction(
            *_needed(x.reconstruction, "reconstruction")
        ),
        "reward": lambda g, x: pointwise.reward(*_needed(x.reward, "reward")),
        "termination": lambda g, x: pointwise.termination(*_needed(x.terminal, "terminal")),
    }
    if unknown := sorted(set(weights) - set(functions)):
        raise ValueError(f"Unknown loss {unknown[0]!r}; choose from {', '.join(functions)}.")
    return {name: Term(functions[name], weight) for name, weight in weights.items()}


def _negative(x: Latents) -> jax.Array:
    # Half a batch away, a state is unrelated even if the batch is made of runs.
    return jnp.roll(x.z, len(x.z) // 2, axis=0) if x.negative is None else x.negative


_Field = TypeVar("_Field")


def _needed(value: _Field | None, field: str) -> _Field:
    if value is None:
        raise ValueError(f"This loss term reads Latents.{field}, which was not given.")
    return value
