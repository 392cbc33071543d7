"""A trained model, as users hold it."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gwm_jax.blocks import in_single_precision
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.models.belief import Belief
from gwm_jax.models.network import Latent, Network


@dataclasses.dataclass(frozen=True)
class Origin:
    """How a model was trained, so that it can be saved and trained on.

    All compare as equal, so that models of any seeds and runs stack, and share compiled code.
    """

    method: Any = dataclasses.field(compare=False)  # with any parts of the user's own
    split: Mapping[str, Any] = dataclasses.field(compare=False, default_factory=dict)  # settings
    data: str = dataclasses.field(compare=False, default="")  # the fingerprint of its log
    rows: int = dataclasses.field(compare=False, default=0)  # and its length


@flax.struct.dataclass
class WorldModel:
    """One seed's model. It is a pytree of float arrays, so it passes through jit, vmap and grad.

    Get one from `gwm.load` or `Run.model`. Methods take observations and actions as the data stored
    them, under any leading axes.

    Example:
        >>> import numpy as np, gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> model = gwm.train(data, "S1", steps=50).model()
        >>> z = model.encode(data.obs[0])
        >>> model.predict(z, np.arange(2)).shape, model.rollout(z, np.ones(7, int)).shape
        ((2, 1), (7, 1))
    """

    variables: dict[str, Any]
    network: Network = flax.struct.field(pytree_node=False)
    observations: ObservationFormat = flax.struct.field(pytree_node=False)
    actions: ActionFormat = flax.struct.field(pytree_node=False)
    planner: Any = flax.struct.field(pytree_node=False, default=None)  # its method's
    origin: Origin | None = flax.struct.field(pytree_node=False, default=None)

    @property
    def group(self) -> Any:
        """The latent space. `group.distance(a, b)` compares latents."""
        return self.network.group

    def encode(self, obs: ArrayLike | Mapping[str, ArrayLike]) -> Latent:
        """The latents (..., D) of observations (..., *shape). One that is not finite gives NaN."""
        model = self.sized_for(obs)
        return model.encode_centred(centred(model.observations, obs))

    def sized_for(self, obs: Any) -> "WorldModel":
        """Internal: the model for frames (..., *shape) of this size, if it takes any."""
        own = self.observations.shape
        shape = own if isinstance(obs, Mapping) else np.shape(obs)[-len(own) :]
        if shape == own or len(shape) < len(own) or not (network := self.network.resized(shape)):
            return self
        observations = dataclasses.replace(self.observations, shape=shape)
        return dataclasses.replace(self, network=network, observations=observations)

    def encode_centred(self, obs: jax.Array) -> Latent:
        """Internal: `encode`, after `centred`."""
        return _encoded(self, obs)

    def decode(self, z: Latent) -> jax.Array | np.ndarray:
        """The observations (..., *shape) of latents (..., D), in the log's own columns and units.

        If the log lies far from 0, as UTM coordinates do, this is NumPy's float64 outside jit.

        Raises:
            InputError: if the model has no decoder, or its observations are no plain vectors.
        """
        observations, leading = self.observations, self.latent_axes(z)
        if not self.network.decodes or observations.has_pixels or observations.categories:
            raise InputError(
                "This model does not decode. That takes plain vectors, and --latent=auto on a "
                "state or on range scans, or --losses=reconstruction=1. Or see gwm.nearest_frames."
            )
        flat = self._on_batch("decode", _as_batch(jnp.asarray(z), len(leading), leading))
        obs = flat.reshape(leading + observations.shape)
        if observations.offset and not isinstance(obs, jax.core.Tracer):
            obs = np.asarray(obs, float)
        return obs + observations.origin if observations.offset else obs

    def change(self, obs: Any, later: Any) -> jax.Array:
        """Internal: `later` less `obs`, the short way round in any column that wraps."""
        apart = jnp.asarray(later - obs, jnp.float32)
        if not hasattr(self.network, "periods"):
            return apart
        period = self.call("periods").reshape(self.observations.shape)
        return apart - period * jnp.round(apart / jnp.where(period > 0, period, jnp.inf))

    def predict(self, z: Latent, action: ArrayLike, dt: ArrayLike | None = None) -> Latent:
        """The latents after an action: ẑ' = z ⊕ Δ(z, a), for the group model.

        The leading axes of the three arguments broadcast against each other as NumPy's do. So N
        latents (N, D) take N discrete actions as (N,), and every one of A actions as (A, 1). A
        column (N, 1) could mean either, and is refused; for all pairs, give z as (1, N, D).

        Args:
            z: (..., D).
            action: (...,) or (..., A), as the data stored it.
            dt: (...,) how long the action is held, if the data had times. By default, its median
                step. It has no effect if the data's actions were increments, and not rates.

        Raises:
            InputError: if the shapes do not fit, or the data never had the action. Under jit, such
                an action gives NaN.
        """
        return self._on_pairs("predict", z, action, dt=dt)

    def rollout(self, z: Latent, actions: ArrayLike, dt: ArrayLike | None = None) -> Latent:
        """The latents (T, ..., D) after each of T actions in turn, with no re-encoding.

        Args:
            z: (..., D), where it starts.
            actions: (T, ...), each of which broadcasts against `z` as in `predict`.
            dt: one duration, or (T, ...) of them.
        """
        actions = jnp.asarray(actions)
        if not (steps := self._canonical(actions)[1].shape[:1]):
            raise InputError(f"Actions have shape {actions.shape}; give them a first axis of time.")
        dt = None if dt is None else jnp.asarray(dt)
        if dt is not None and dt.shape[:1] not in ((), steps):
            raise InputError(f"dt has shape {dt.shape}, but actions have shape {actions.shape}.")
        inputs = actions, dt if dt is None or dt.ndim else jnp.full(steps, dt)
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
        shapes = jax.eval_shape(self.predict, z, *one)
        start = jax.tree.map(
            lambda x, like: jnp.broadcast_to(x, like.shape).astype(like.dtype), z, shapes
        )
        return _rollout(self, start, inputs)

    def filter(
        self,
        obs: ArrayLike | Mapping[str, ArrayLike],
        actions: ArrayLike,
        dt: ArrayLike | None = None,
    ) -> Latent:
        """The likeliest states (T + 1, ..., D + V) along an episode. Row t uses no later row.

        The latent's coordinates come first, and then any velocities: the last step, in the tangent
        space. `predict` and `rollout` take such a state as it is. The rigid-body model gains each
        body's last step, and keeps track of a hidden one. Without memory, it is `encode(obs)`.

        An observation that is not finite is skipped, and the state goes where it was predicted to.
        Until the first finite one, the state is NaN.

        Args:
            obs: T + 1 observations, (T + 1, ..., *shape).
            actions: the T actions between them, (T, ...).
            dt: one duration, or (T, ...) of them.
        """
        self = self.sized_for(obs)
        obs, actions = centred(self.observations, obs), jnp.asarray(actions)
        leading = _leading_axes("Observations", obs.shape, self.observations.shape)
        if not leading or self._canonical(actions)[1].shape != (leading[0] - 1, *leading[1:]):
            raise InputError(
                f"Observations with leading axes {leading} do not go with actions of shape "
                f"{actions.shape}. Give T + 1 observations and T actions, time first."
            )
        steps = self._timed(actions, dt, (leading[0] - 1, *leading[1:]))
        return _filter(self, _evidence(self, obs), *steps)

    def belief(self, obs: ArrayLike | Mapping[str, ArrayLike]) -> Belief:
        """Where it may be after an episode's first observation (..., *shape). See `update`."""
        self = self.sized_for(obs)
        return _first(self, _evidence(self, centred(self.observations, obs)))

    def update(
        self,
        belief: Belief,
        action: ArrayLike,
        obs: ArrayLike | Mapping[str, ArrayLike],
        dt: ArrayLike | None = None,
    ) -> Belief:
        """The belief after an action and the observation that followed: one step of `filter`."""
        self = self.sized_for(obs)
        obs, leading = centred(self.observations, obs), jnp.shape(belief.steps)
        if obs.shape != leading + self.observations.shape:
            raise InputError(
                f"Observations have shape {obs.shape}, but these beliefs take one each, of shape "
                f"{leading + self.observations.shape}."
            )
        return _updated(self, belief, _evidence(self, obs), *self._timed(action, dt, leading))

    def credible_level(self, belief: Belief, z: Latent) -> jax.Array:
        """(...,) the belief's weight on places that are likelier than `z` (..., D).

        So `z` lies in the belief's 90% region if this is below 0.9.
        """
        if self.latent_axes(z) != (leading := jnp.shape(belief.steps)):
            raise InputError(f"Give one latent for each belief, under the leading axes {leading}.")
        pose = z[..., : self.group.size] if self.network.velocity_size else z
        return _each(self, "credible_level", len(leading), belief, pose)

    def outcomes(
        self, z: Latent, action: ArrayLike, dt: ArrayLike | None = None
    ) -> tuple[Latent, jax.Array]:
        """The latents (..., K, D) that an action may lead to, and their chances (..., K).

        K is 1 unless the log showed moves that slip. Two outcomes may be the same place, as when
        both are blocked. The arguments are those of `predict`.
        """
        return self._on_pairs("outcomes", z, action, dt=dt)

    def reward(self, z: Latent, action: ArrayLike) -> jax.Array:
        """The predicted reward (...,), if the model was trained on rewards."""
        return self._on_pairs("outcome", z, action, self._head("reward"))

    def termination(self, z: Latent, action: ArrayLike) -> jax.Array:
        """The probability (...,) that the episode ends, if the model was trained on `terminal`."""
        return jax.nn.sigmoid(self._on_pairs("outcome", z, action, self._head("termination")))

    def latent_axes(self, z: Latent) -> tuple[int, ...]:
        """Internal: the leading axes of `z`, if it is latents of this model."""
        if (leading := self.network.leading_axes(z)) is not None:
            return leading
        one = abstract(self.network, self.observations, self.actions).latent
        if (more := self.network.velocity_size) and jnp.shape(z)[-1:] == (one.size + more,):
            return jnp.shape(z)[:-1]
        given, wanted = (jax.tree.map(jnp.shape, each) for each in (z, one))
        if jax.tree.structure(z) == jax.tree.structure(one):  # type: ignore[operator]
            pairs = [
                (jnp.shape(x), like.shape)
                for x, like in zip(*map(jax.tree.leaves, (z, one)), strict=True)
            ]
            leading = pairs[0][0][: max(0, len(pairs[0][0]) - len(pairs[0][1]))]
            if all(shape == leading + tail for shape, tail in pairs):
                return leading
        raise InputError(
            f"Latents have shape {given}, but each of this model's has shape {wanted}."
        )

    def call(self, method: str, *arrays: Any, options: tuple[str, ...] = ()) -> Any:
        """Internal: runs a method of the network on one batch in canonical form."""
        return _apply(self.network, method, options, self.variables, *arrays)

    def _head(self, name: str) -> str:
        if name not in getattr(self.network, "heads", ()):
            raise InputError(f"This model has no {name} head. Train on data that records it.")
        return name

    def _on_observations(self, method: str, obs: jax.Array) -> Any:
        leading = _leading_axes("Observations", obs.shape, self.observations.shape)
        batch = obs.reshape(math.prod(leading), *self.observations.shape)
        return _with_leading(self._on_batch(method, self.observations.arranged(batch)), leading)

    def _on_batch(self, method: str, *batch: Any, options: tuple[str, ...] = ()) -> Any:
        """`call`, even on an empty batch, which a network cannot flatten."""
        call = functools.partial(self.call, method, options=options)
        if len(jax.tree.leaves(batch)[0]):
            return call(*batch)
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype), batch)
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype)[:0], jax.eval_shape(call, *one))

    def _timed(
        self, action: ArrayLike, dt: ArrayLike | None, leading: tuple[int, ...] | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """`_canonical`, with any durations. Given `leading` axes, the actions must have those."""
        canonical, is_known = self._canonical(action)
        if self.actions.dt is not None:
            share = jnp.asarray(
                1.0 if dt is None else jnp.asarray(dt) / self.actions.dt, jnp.float32
            )
            if not _broadcast(share.shape, is_known.shape):
                raise InputError(f"dt has shape {share.shape}, but actions {np.shape(action)}.")
            is_known, share = jnp.broadcast_arrays(is_known, share)
            canonical = jnp.broadcast_to(canonical, (*share.shape, self.actions.width))
            canonical = jnp.concatenate([canonical, share[..., None]], axis=-1)
        elif dt is not None and not self.actions.are_increments:
            raise InputError("dt is for a model of continuous actions, trained on data with times.")
        if leading not in (None, is_known.shape):
            raise InputError(
                f"Actions and any dt have the leading axes {is_known.shape}; they need {leading}."
            )
        return canonical, is_known

    def _on_pairs(
        self, method: str, z: Latent, action: ArrayLike, *options: str, dt: ArrayLike | None = None
    ) -> Any:
        canonical, is_known = self._timed(action, dt)
        z = jnp.asarray(z) if isinstance(z, list) else z
        z_leading = self.latent_axes(z)
        is_column = self.actions.shape == () and np.shape(action) == (*z_leading, 1)
        if not _broadcast(z_leading, is_known.shape) or (is_column and math.prod(z_leading) > 1):
            raise InputError(
                f"Latents of shape {jax.tree.map(jnp.shape, z)} do not go with actions of shape "
                f"{np.shape(action)}. One for each has shape {z_leading + self.actions.shape}."
            )
        leading = jnp.broadcast_shapes(z_leading, is_known.shape)
        z = jax.tree.map(lambda x: _as_batch(x, len(z_leading), leading), z)
        canonical, is_known = (_as_batch(x, is_known.ndim, leading) for x in (canonical, is_known))
        result = _nan_unless(is_known, self._on_batch(method, z, canonical, options=options))
        return _with_leading(result, leading)

    def _canonical(self, stored: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Actions as the network takes them, and whether each is known."""
        action, shape = jnp.asarray(stored), self.actions.shape
        if shape == (1,) and action.shape[-1:] != shape:
            shape = ()
        leading = _leading_axes("Actions", action.shape, shape)
        rows = action.reshape(*leading, math.prod(shape))
        if self.actions.values is None:
            return rows.astype(jnp.float32), jnp.ones(leading, bool)
        matches = jnp.all(rows[..., None, :] == np.array(self.actions.values), axis=-1)
        is_known = jnp.any(matches, axis=-1)
        if not isinstance(is_known, jax.core.Tracer) and not np.all(is_known):
            raise InputError(
                f"The model never saw the action {np.asarray(action)[~np.asarray(is_known)][0]}. "
                f"Its actions are {', '.join(self.actions.labels)}."
            )
        return jnp.argmax(matches, axis=-1), is_known


class Abstract(NamedTuple):
    """The shapes and types of a network's variables, and of one latent."""

    variables: dict[str, Any]
    latent: Latent


@functools.lru_cache(maxsize=64)
def abstract(network: Network, observations: ObservationFormat, actions: ActionFormat) -> Abstract:
    obs = observations.canonical(np.zeros((1, *observations.shape), np.float32))
    action = actions.canonical(
        actions.stored()[:1] if actions.is_discrete else np.zeros((1, *actions.shape))
    )

    @in_single_precision
    def build() -> Abstract:
        variables = dict(network.init(jax.random.key(0), obs, action))
        z = network.apply(variables, obs, method="encode")
        return Abstract(variables, jax.tree.map(lambda leaf: leaf[0], z))

    return jax.eval_shape(build)


@jax.jit
def _rollout(model: WorldModel, z: Latent, inputs: tuple[jax.Array, jax.Array | None]) -> Latent:
    return jax.lax.scan(lambda z, step: (model.predict(z, *step),) * 2, z, inputs)[1]


class _Evidence(NamedTuple):
    values: Any  # the network's, of zeros where nothing was seen
    is_seen: jax.Array


def finite(observations: ObservationFormat, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Centred observations with zeros for NaN and infinity, and (...,) which are usable."""
    axes, is_finite = tuple(range(-len(observations.shape), 0)), jnp.isfinite(obs)
    is_seen = ~jnp.isnan(obs).all(axes) if observations.is_scan else is_finite.all(axes)
    return jnp.where(is_finite, obs, jnp.zeros_like(obs)), is_seen


@jax.jit
def _encoded(model: WorldModel, obs: jax.Array) -> Latent:
    obs, is_seen = finite(model.observations, obs)
    return _nan_unless(is_seen, model._on_observations("encode", obs))


@jax.jit
def _evidence(model: WorldModel, obs: jax.Array) -> _Evidence:
    obs, is_seen = finite(model.observations, obs)
    return _Evidence(model._on_observations("evidence", obs), is_seen)


@jax.jit
def _filter(
    model: WorldModel, evidence: _Evidence, actions: jax.Array, is_known: jax.Array
) -> Latent:
    def advance(belief: Belief, step: tuple[Any, ...]) -> tuple[Belief, Latent]:
        return (belief := _updated(model, belief, *step)), belief.z

    first, rest = (jax.tree.map(lambda x, at=at: x[at], evidence) for at in (0, slice(1, None)))
    belief = _first(model, first)
    later = jax.lax.scan(advance, belief, (rest, actions, is_known))[1]
    return jax.tree.map(lambda one, others: jnp.concatenate([one[None], others]), belief.z, later)


@jax.jit
def _first(model: WorldModel, evidence: _Evidence) -> Belief:
    is_seen = evidence.is_seen
    belief = _each(model, "first_belief", is_seen.ndim, evidence.values)
    return belief._replace(
        z=_nan_unless(is_seen, belief.z),
        confidence=belief.confidence * is_seen,
        steps=belief.steps - ~is_seen,
    )


@jax.jit
def _updated(
    model: WorldModel, belief: Belief, evidence: _Evidence, action: jax.Array, is_known: jax.Array
) -> Belief:
    rank, is_seen = is_known.ndim, evidence.is_seen
    # After a move that nobody knows, as before any view, only the next view says anything.
    is_finite = jnp.isfinite(action).all(tuple(range(rank, action.ndim)))
    goes_on = (belief.steps >= 0) & is_finite
    later = _each(model, "next_belief", rank, belief, action, evidence.values)

    def mended() -> Belief:
        coasted = _each(model, "coasted", rank, belief, action)
        return either(goes_on, either(is_seen, later, coasted), _first(model, evidence))

    later = jax.lax.cond(jnp.all(goes_on & is_seen), lambda: later, mended)
    return later._replace(z=_nan_unless(is_known, later.z))


def either(condition: jax.Array, a: Any, b: Any) -> Any:
    """One of two pytrees, by a condition on their leading axes. The types are those of `a`."""
    return jax.tree.map(lambda x, y: jnp.where(condition.T, x.T, y.T).T.astype(x.dtype), a, b)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _each(model: WorldModel, method: str, rank: int, *arguments: Any) -> Any:
    """A method of the network that takes no batch, under so many leading axes."""
    function: Any = functools.partial(model.call, method)
    for _ in range(rank):
        function = jax.vmap(function)
    return function(*arguments)


def _nan_unless(is_known: jax.Array, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.where(is_known.T, leaf.T, jnp.nan).T, tree)


def _broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


def centred(observations: ObservationFormat, obs: ArrayLike | Mapping[str, ArrayLike]) -> jax.Array:
    """Stored observations on the device, less their offset. Parts are packed as the data's were."""
    is_traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(obs))
    xp: Any = jnp if is_traced else np  # NumPy keeps float64 until the offset is gone
    if isinstance(obs, Mapping):
        if not observations.parts or any(name not in obs for name, _ in observations.parts):
            wanted = dict(observations.parts) or f"one array of shape {observations.shape}"
            raise InputError(
                f"The observation has the keys {list(obs)}, but the model takes {wanted}."
            )
        flat, start = [], 0
        for name, shape in observations.parts:
            entries, start = range(start, start + math.prod(shape)), start + math.prod(shape)
            if any(entry in entries for entry, _ in observations.offset):
                observations.require_precision(xp.asarray(obs[name]).dtype, is_traced)
            part = xp.asarray(obs[name], float if observations.offset else np.float32)
            leading = _leading_axes(repr(name), part.shape, shape)
            flat.append(part.reshape(*leading, math.prod(shape)))
        obs = xp.concatenate(flat, axis=-1)
    obs = xp.asarray(obs)
    observations.require_precision(obs.dtype, is_traced)
    _leading_axes("Observations", obs.shape, observations.shape)
    return jnp.asarray(observations.centred(obs))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
@in_single_precision
def _apply(
    network: Network, method: str, options: tuple[str, ...], variables: Any, *arrays: Any
) -> Any:
    return network.apply(variables, *arrays, *options, method=method)


def _leading_axes(what: str, shape: tuple[int, ...], one: tuple[int, ...]) -> tuple[int, ...]:
    count = len(shape) - len(one)
    if count < 0 or shape[count:] != one:
        raise InputError(
            f"{what} have shape {shape}, but the model was trained on ones of shape {one}. "
            "Give them as the training data stored them."
        )
    return shape[:count]


def _as_batch(array: jax.Array, rank: int, leading: tuple[int, ...]) -> jax.Array:
    """Broadcasts the first `rank` axes to `leading`, and flattens them."""
    rest = array.shape[rank:]
    return jnp.broadcast_to(array, leading + rest).reshape(math.prod(leading), *rest)


def _with_leading(batch: Latent, leading: tuple[int, ...]) -> Latent:
    return jax.tree.map(lambda leaf: leaf.reshape(leading + leaf.shape[1:]), batch)
