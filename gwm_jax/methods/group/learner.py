"""The group model as a pure pair of `init` and `update`, for a loop of the user's own."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from gwm_jax import settings
from gwm_jax.blocks import in_single_precision
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.groups import LatentGroup
from gwm_jax.losses import Term
from gwm_jax.methods.group import loss
from gwm_jax.methods.group.hyperparameters import WITHOUT_MAP
from gwm_jax.methods.group.method import GroupMethod
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.methods.heads import HEADS
from gwm_jax.models.world_model import Origin, WorldModel, abstract
from gwm_jax.nets.own_encoders import Own
from gwm_jax.training.phase import Outcome, Variables

_ROOM = 32  # for discrete actions, if their number is not given
_GATHERING = 0.5  # the share of the steps during which the inputs' units are measured
# They read a whole log, which a learner never has.
_FOR_LOGS = {"model", "preset", "latent", "steps", "batch_size", "run_length", "horizon", "memory"}
_FOR_LOGS |= {"spectral_steps", "spectral_learning_rate", "loop_closure", "constant_turns", "slips"}
_FOR_LOGS |= {"read_rings", "map_size", "moves", "window_megabytes", "losses", "tile"}


class _Seen(NamedTuple):
    """Running statistics of the preprocessed observations, and of the actions."""

    batches: jax.Array
    mean: jax.Array  # (F,) by feature, or by channel
    square: jax.Array  # () of an image's pixels less that mean
    least: jax.Array  # (F,)
    most: jax.Array  # (F,)
    action_square: jax.Array  # (A,) for a discrete action, how often it is taken


@flax.struct.dataclass
class LearnerState:
    """All that a `Learner` changes. It is a pytree.

    Attributes:
        params: everything that is learned.
        step: the updates so far.
    """

    params: Variables
    step: jax.Array
    collections: Variables  # units, hyperparameters, and any statistics of the encoder
    optimizer: optax.OptState
    seen: _Seen
    observations: ObservationFormat = flax.struct.field(pytree_node=False)
    actions: ActionFormat = flax.struct.field(pytree_node=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """What `gwm.learner` returns. Each method is pure, so jit, scan and vmap take it."""

    _method: GroupMethod
    _optimizer: optax.GradientTransformation
    _action_count: int | None
    _encoder_is_open: bool

    def init(
        self,
        key: jax.Array,
        obs: ArrayLike,
        action: ArrayLike,
        hyperparameters: Mapping[str, ArrayLike] | None = None,
    ) -> LearnerState:
        """A new model for batches like this one, of which only shapes and types are read.

        Args:
            key: for the weights.
            obs: (B, ...) vectors or frames.
            action: (B,) integers from 0, or (B, A) or (B,) floats.
            hyperparameters: values that may be traced, and so vmapped: "learning_rate",
                "temperature", "volume_radius", or "losses.NAME" for a term's weight.
        """
        obs, action = jnp.asarray(obs), jnp.asarray(action)
        if obs.ndim < 2 or action.shape[:1] != obs.shape[:1] or action.ndim > 2:
            raise InputError(
                f"obs has shape {obs.shape} and action {action.shape}. Give a batch: observations "
                "(B, ...), and actions (B,) or (B, A)."
            )
        observations, actions = ObservationFormat(obs.shape[1:]), self._action_format(action)
        network = self._network(observations, actions)
        example = observations.canonical(obs[:1]), _canonical(actions, action[:1])
        collections = dict(in_single_precision(network.init)(key, *example))
        if swept := self._swept(hyperparameters or {}):
            collections["swept"] = swept
        params, zero = collections.pop("params"), jnp.zeros((), jnp.float32)
        blank = jnp.zeros_like(collections["constants"]["rescale_obs"]["centre"])
        uses = jnp.zeros(actions.width, jnp.float32)
        seen = _Seen(zero, blank, zero, blank + jnp.inf, blank - jnp.inf, uses)
        optimizer = in_single_precision(self._optimizer.init)(params)
        return LearnerState(
            params, jnp.int32(0), collections, optimizer, seen, observations, actions
        )

    def update(
        self,
        state: LearnerState,
        key: jax.Array,
        obs: ArrayLike,
        action: ArrayLike,
        next_obs: ArrayLike,
        mask: ArrayLike | None = None,
        gradient: Variables | None = None,
    ) -> tuple[LearnerState, dict[str, jax.Array]]:
        """One step of the optimiser on a batch of transitions, under any leading axes.

        The other rows are a transition's negatives, so give a hundred or more varied ones.

        Args:
            state: from `init`, or the last update.
            key: for any dropout in the encoder.
            obs: (..., *shape).
            action: (...,) or (..., A).
            next_obs: as `obs`.
            mask: (...,) false for a row to leave out, such as one that spans a reset.
            gradient: of a loss of your own with respect to `state.params`, to add to ours.

        Returns:
            The new state, and the "total" loss with each term. "reconstruction" is the share of the
            observations that the latent has lost, so it tells a good seed from one that is wound
            wrongly. A batch with no row left, or with a value that is not finite or an action out
            of range in one, changes nothing and has the losses NaN.
        """
        batch = jnp.asarray(obs), jnp.asarray(action), jnp.asarray(next_obs)
        mask = None if mask is None else jnp.asarray(mask)
        return in_single_precision(self._update)(state, key, batch, mask, gradient)

    def model(self, state: LearnerState) -> WorldModel:
        """The model as it stands, to encode, predict, plan with, or pass to `gwm.save`."""
        variables, actions = state.collections | {"params": state.params}, state.actions
        variables.pop("swept", None)
        uses = state.seen.action_square
        if actions.is_discrete and not self._action_count and not isinstance(uses, jax.core.Tracer):
            count = 1 + int(np.max(np.nonzero(np.asarray(uses))[-1], initial=0))
            actions = _discrete(actions.shape, count if uses.any() else _ROOM)
        network = self._network(state.observations, actions)
        if actions != state.actions:  # along every axis of actions, the unused ones come last
            shapes = abstract(network, state.observations, actions).variables
            variables = jax.tree.map(
                lambda x, like: x[(..., *map(slice, like.shape))], variables, shapes
            )
        method = self._method_for(state.observations)
        return WorldModel(
            variables, network, state.observations, actions, method.planner(), Origin(method)
        )

    def _update(
        self,
        state: LearnerState,
        key: jax.Array,
        batch: tuple[jax.Array, jax.Array, jax.Array],
        mask: jax.Array | None,
        outside: Variables | None,
    ) -> tuple[LearnerState, dict[str, jax.Array]]:
        network = self._network(state.observations, state.actions)
        obs, action, is_usable = _rows(state, *batch, mask)
        obs, done = network.preprocess(obs), jnp.minimum(state.step / self._method.steps, 1)
        seen = _either(done < _GATHERING, _gathered(state, obs, action), state.seen)
        if state.actions.is_discrete:  # one that is first taken late is the model's too
            uses = jnp.maximum(
                seen.action_square, jax.nn.one_hot(action, len(seen.action_square)).max(0)
            )
            seen = seen._replace(action_square=uses)
        constants = state.collections["constants"] | _units(seen, obs.ndim, state.actions)
        collections = state.collections | {"constants": constants}
        runs = loss.Runs(obs, action[None], key)

        def total(params: Variables) -> tuple[jax.Array, Outcome]:
            variables = collections | {"params": params}
            outcome = loss.of_runs(self._method, network, variables, runs, done)
            return outcome.total, outcome

        gradient, outcome = jax.grad(total, has_aux=True)(state.params)
        if outside is not None:
            gradient = jax.tree.map(jnp.add, gradient, outside)
        change, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        if (factor := self._method.optimizer.rate_factor(collections)) is not None:
            change = jax.tree.map(lambda leaf: leaf * factor, change)
        later = dataclasses.replace(
            state,
            params=optax.apply_updates(state.params, change),
            step=state.step + 1,
            collections=collections | dict(outcome.carried),
            optimizer=optimizer,
            seen=seen,
        )
        is_usable &= jnp.isfinite(outcome.total)
        values = {"total": outcome.total, **outcome.terms}
        return _either(is_usable, later, state), {
            name: jnp.where(is_usable, value, jnp.nan) for name, value in values.items()
        }

    def _method_for(self, observations: ObservationFormat) -> GroupMethod:
        if self._encoder_is_open and observations.is_image:
            return settings.with_value(self._method, "encoder.name", "strips")
        return self._method

    def _network(self, observations: ObservationFormat, actions: ActionFormat) -> GroupNetwork:
        return self._method_for(observations).network(observations, actions)

    def _action_format(self, action: jax.Array) -> ActionFormat:
        is_whole = not jnp.issubdtype(action.dtype, jnp.floating)
        if is_whole and action.shape[1:] in ((), (1,)):
            return _discrete(action.shape[1:], self._action_count or _ROOM)
        if is_whole or self._action_count:
            raise InputError(
                f"action is {action.dtype} of shape {action.shape}. Give one integer a row for "
                "discrete actions, or floats and no actions= for continuous ones."
            )
        return ActionFormat(action.shape[1:], None)

    def _swept(self, values: Mapping[str, ArrayLike]) -> Variables:
        known = [name for name in settings.SWEEPABLE if name != "holdout"]
        known = [name for name in known if name not in self._method.objective.unread()]
        known += [f"losses.{name}" for name in self._method.objective.losses]
        for name, value in values.items():
            if name not in known or jnp.ndim(value):
                raise InputError(
                    f"The hyperparameter {name!r} has shape {jnp.shape(value)}. Give one number "
                    f"for any of {', '.join(known)}, and vmap over `init` for several."
                )
        return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}


def learner(
    latent: str | LatentGroup,
    *,
    steps: int = 3000,
    actions: int | None = None,
    encoder: str | Own | None = None,
    losses: Mapping[str, float | Term] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    config: Mapping[str, Any] | None = None,
) -> Learner:
    """The network and the loss of `gwm.train`, with no map, as a pure `init` and `update`.

    Args:
        latent: a spec such as "SE2", or a group.
        steps: the updates over which the schedules run. Ours ends at a learning rate of 0.
        actions: the number of discrete actions. By default there is room for 32.
        encoder: as for `gwm.train`.
        losses: as for `gwm.train`.
        optimizer: in place of ours, which is AdamW with a cosine schedule.
        config: settings of the network, the losses and the optimiser, as in docs/reference.md.

    Example:
        >>> import jax, jax.numpy as jnp, gwm_jax as gwm
        >>> learner, key = gwm.learner("S1"), jax.random.key(0)
        >>> obs, action = jnp.eye(5), jnp.zeros(5, int)
        >>> state = learner.init(key, obs, action)
        >>> state, losses = jax.jit(learner.update)(state, key, obs, action, jnp.roll(obs, 1, 1))
        >>> learner.model(state).encode(obs).shape
        (5, 1)
    """
    chosen = dict(config or {}) | ({"encoder": encoder} if isinstance(encoder, str) else {})
    terms = {name: term for name, term in (losses or {}).items() if isinstance(term, Term)}
    weights = {**WITHOUT_MAP["losses"], **(losses or {})}  # type: ignore[dict-item]
    weights = {name: getattr(term, "weight", term) for name, term in weights.items()}
    method = GroupMethod(latent=latent)
    for name in settings.checked(chosen):
        path = settings.TABLE[name].path
        if name in _FOR_LOGS or not settings.has_path(method, path.removeprefix("method.")):
            raise InputError(f"A learner does not read config[{name!r}]. Leave it out.")
    if needing_logs := weights.keys() & {"rollout", *HEADS}:
        raise InputError(
            f"A learner sees single steps and no rewards, so it has no {min(needing_logs)!r}."
        )
    flat = settings.checked(WITHOUT_MAP | chosen | {"steps": steps, "losses": weights})
    flat["losses"] = {name: weight for name, weight in flat["losses"].items() if weight}
    for name, value in flat.items():
        method = settings.with_value(
            method, settings.TABLE[name].path.removeprefix("method."), value
        )
    method = settings.with_value(method, "objective.own", terms)
    if not isinstance(encoder, str | None):
        method = settings.with_value(method, "encoder.own", encoder)
    method.group(), method.objective.terms({}, False)  # a mistake should not wait for the data
    if optimizer is None:
        # As one vector, the optimiser is a few fused loops rather than a few for each array.
        optimizer = optax.flatten(method.optimizer.over(steps))
    return Learner(method, optimizer, actions, encoder is None and "encoder" not in chosen)


def _discrete(shape: tuple[int, ...], count: int) -> ActionFormat:
    return ActionFormat(shape, tuple((float(value),) for value in range(count)))


def _canonical(actions: ActionFormat, action: jax.Array) -> jax.Array:
    if actions.is_discrete:
        return action.reshape(-1).astype(jnp.int32)
    return action.reshape(-1, actions.width).astype(jnp.float32)


def _rows(
    state: LearnerState,
    obs: jax.Array,
    action: jax.Array,
    next_obs: jax.Array,
    mask: jax.Array | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Canonical observations (2B, ...) and actions (B, ...), and whether they can be learned from.

    Rows that are kept take the places of masked ones, so that any term, a user's too, is right.
    """
    shape, actions = state.observations.shape, state.actions
    leading = obs.shape[: obs.ndim - len(shape)]
    given = [obs.shape, next_obs.shape, action.shape, leading if mask is None else mask.shape]
    if not leading or given != [leading + shape, leading + shape, leading + actions.shape, leading]:
        raise InputError(
            f"obs, next_obs, action and mask have shapes {given}. After the same leading axes, "
            f"this learner takes observations {shape} and actions {actions.shape}."
        )
    ends = [state.observations.canonical(each.reshape(-1, *shape)) for each in (obs, next_obs)]
    action, is_usable = _canonical(actions, action), jnp.array(True)
    if mask is not None:
        is_kept, places = mask.ravel() != 0, jnp.arange(mask.size)
        kept = jnp.nonzero(is_kept, size=mask.size)[0]
        rows = jnp.where(
            is_kept, places, kept[jnp.cumsum(~is_kept) % jnp.maximum(is_kept.sum(), 1)]
        )
        ends, action, is_usable = [each[rows] for each in ends], action[rows], is_kept.any()
    if actions.is_discrete:
        is_usable &= jnp.all((action >= 0) & (action < actions.width))
    return jnp.concatenate(ends), action, is_usable


def _gathered(state: LearnerState, obs: jax.Array, action: jax.Array) -> _Seen:
    seen, x = state.seen, obs.reshape(-1, obs.shape[-1]).astype(jnp.float32)

    def averaged(mean: jax.Array, values: jax.Array) -> jax.Array:
        return mean + (values.mean(axis=0) - mean) / (seen.batches + 1)

    seen = seen._replace(mean=averaged(seen.mean, x))
    if obs.ndim == 2:
        seen = seen._replace(
            least=jnp.minimum(seen.least, x.min(axis=0)), most=jnp.maximum(seen.most, x.max(axis=0))
        )
    else:
        seen = seen._replace(square=averaged(seen.square, jnp.square(x - seen.mean).ravel()))
    if not state.actions.is_discrete:
        seen = seen._replace(action_square=averaged(seen.action_square, jnp.square(action)))
    return seen._replace(batches=seen.batches + 1)


def _units(seen: _Seen, rank: int, actions: ActionFormat) -> Variables:
    """The constants that `data.scaling.centred` and `action_gain` take from a whole log."""

    def gain(scale: jax.Array) -> jax.Array:
        return 1 / jnp.where(scale > 0, scale, jnp.inf)

    scale = seen.most - seen.least if rank == 2 else jnp.full_like(seen.mean, jnp.sqrt(seen.square))
    units = {"rescale_obs": {"centre": seen.mean, "gain": gain(scale)}}
    if not actions.is_discrete:
        size = jnp.sqrt(seen.action_square)
        units["rescale_action"] = {"centre": jnp.zeros_like(size), "gain": gain(size)}
    return units


def _either(condition: jax.Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)
