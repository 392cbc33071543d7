"""The group model's loss on one batch. Both `gwm.train` and `gwm.learner` lower it."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gwm_jax import groups, losses
from gwm_jax.methods.group.hyperparameters import Hyperparameters
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.methods.heads import HEADS
from gwm_jax.training.devices import over_devices
from gwm_jax.training.phase import Outcome, Variables

_FAINT = 0.1  # of the reconstruction's weight, during the lifted start


class Runs(NamedTuple):
    """R runs of L consecutive transitions."""

    obs: jax.Array  # ((L + 1) · R, ...) preprocessed, time first
    action: jax.Array  # (L, R, ...)
    key: jax.Array  # for the encoder's dropout
    goes: jax.Array | None = None  # (L, R) false where walls explain that nothing moved


class Guide(NamedTuple):
    """What holds the encoder to places that are known: a map, or an earlier model."""

    is_whole: Any  # it places every coordinate, so the encoder need not be eased in
    terms: Callable[[jax.Array], dict[str, losses.Term]]  # of the points of `Runs.obs`


def of_runs(
    method: Hyperparameters,
    network: GroupNetwork,
    variables: Variables,
    runs: Runs,
    done: jax.Array,
    guide: Guide | None = None,
    horizon: int = 0,
) -> Outcome:
    """The weighted sum of `method.objective`'s terms, when the share `done` of training is over.

    Rollouts have `horizon` steps. With 0, that term is left out.
    """
    left_out: Collection[str] = HEADS if horizon else [*HEADS, "rollout"]
    terms = method.objective.terms(variables, network.actions.is_discrete, left_out)
    eased = jnp.where(guide.is_whole, 1.0, done) if guide else done
    # The lifted start: no projection for the first half of `lift`, then a linear rise.
    projection = jnp.clip(2 * eased / method.lift - 1, 0, 1) if method.lift else 1.0
    z, carried = network.training_points(variables, runs.obs, projection, runs.key)

    def delta(features: jax.Array, action: jax.Array) -> Any:
        # While it is blind to the state, only a latent that moves by its group can predict well.
        # A plain latent has no such shape to find, and would only lose the time.
        is_plain = network.group.is_flat and not any(network.group.is_angular)
        seen = features if is_plain else projection * features
        return network.apply(variables, seen, action, method="delta")

    latents = _latents(
        delta,
        network.space,
        z.reshape(len(runs.action) + 1, -1, z.shape[-1]),
        (runs.action, runs.goes),
        horizon if "rollout" in terms else 0,
    )
    if "reconstruction" in terms:
        obs = runs.obs[: len(latents.z)]
        decoded: Any = network.apply(variables, latents.z, obs, method="reconstruction")
        latents = latents._replace(reconstruction=decoded)
        # At full weight it would settle the latent before any step is known, and as often inverted.
        terms["reconstruction"] = _scaled(terms["reconstruction"], jnp.maximum(projection, _FAINT))
    if "transition" in terms and method.transition_ramp:
        # At full weight from the start, this term collapses the encoder.
        ramp = jnp.minimum(eased / method.transition_ramp, 1)
        terms["transition"] = _scaled(terms["transition"], ramp)
    if guide and "rollout" in terms:
        # Single steps first: after a whole swing of a pendulum, "no change" is nearly right.
        ramp = jnp.where(guide.is_whole, jnp.clip(10 * done - 1, 0, 1), 1)
        terms["rollout"] = _scaled(terms["rollout"], ramp)
    terms |= guide.terms(z) if guide else {}
    return Outcome(*losses.weighted_sum(terms, network.space, latents), carried)


def _scaled(term: losses.Term, factor: jax.Array) -> losses.Term:
    return dataclasses.replace(term, weight=term.weight * factor)


def _latents(
    delta: Callable,
    space: groups.LatentGroup,
    z: jax.Array,
    moves: tuple[jax.Array, jax.Array | None],
    horizon: int,
) -> losses.Latents:
    """Predictions along runs of points (L + 1, R, size).

    `moves` has the actions (L, R, ...) and, if walls explain some, which (L, R) went through.
    """

    def flat(array: jax.Array) -> jax.Array:
        return array.reshape(-1, *array.shape[2:])

    def steps(
        point: jax.Array, action: jax.Array, goes: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        step, is_free = delta(space.features(point), action)
        return step if goes is None else step * goes[:, None], is_free

    def advance(
        point: jax.Array, move: tuple[jax.Array, jax.Array | None]
    ) -> tuple[jax.Array, None]:
        return space.move(point, steps(point, *move)[0]), None

    rollout = None
    if horizon:
        starts = len(z) - horizon
        windows = jax.tree.map(
            lambda x: jnp.stack([flat(x[k : k + starts]) for k in range(horizon)]), moves
        )
        rollout = jax.lax.scan(advance, flat(z[:starts]), windows)[0], flat(z[horizon:])
    before, (action, goes) = over_devices(flat(z[:-1])), jax.tree.map(flat, moves)
    step, is_free = steps(before, action, goes)
    predicted = space.move(before, step)
    return losses.Latents(before, flat(z[1:]), predicted, action, step, is_free, rollout=rollout)
