"""The group-structured world model (Delliaux et al. 2025): ẑ' = z ⊕ Δ(z, a)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax import losses
from gwm_jax.data.formats import ActionFormat
from gwm_jax.groups import LatentGroup
from gwm_jax.methods.group.walls import Walls
from gwm_jax.models.network import Network
from gwm_jax.nets import own_encoders
from gwm_jax.nets.dynamics import Decoder, Step
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.nets.layers import MLP, Rescale, dense, exact_product


class Limits(nn.Module):
    """What the user, or the spectral initialisation, has settled about the steps.

    The constants, for A actions:
        moves (A, size): 1 where an action may move a coordinate.
        rests (A, size): 1 where it may, but the disentanglement penalty asks it not to.
        learns (size,): 0 where the step is the action's gain alone, in every state.
    """

    mask: bool

    @nn.compact
    def __call__(
        self, usual: jax.Array, learned: jax.Array, acting: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The step (B, size) from its two parts, and which coordinates move free of penalty."""
        table = (acting.shape[-1], usual.shape[-1])
        moves = self.variable("constants", "moves", jnp.ones, table).value
        rests = self.variable("constants", "rests", jnp.zeros, table).value
        step = usual + learned * self.variable("constants", "learns", jnp.ones, table[1]).value
        if self.mask:
            step = losses.mask_step(step, acting @ moves > 0)
        return step, acting @ (moves * (1 - rests)) > 0


class Readout(nn.Module):
    """Puts an affine map of the observation in place of some raw outputs, if it has one."""

    @nn.compact
    def __call__(self, x: jax.Array, raw: jax.Array) -> jax.Array:
        weights = self.param("weights", nn.initializers.zeros, (x.shape[1], raw.shape[1]))
        bias = self.param("bias", nn.initializers.zeros, raw.shape[1:])
        return jnp.where(weights.any(axis=0), exact_product(x, weights) + bias, raw)


class Extent(nn.Module):
    """The unit of each raw output and of each feature: 1, or the radius of the map."""

    raw_size: int
    feature_size: int

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array]:
        raw = self.variable("constants", "raw", jnp.ones, self.raw_size)
        return raw.value, self.variable("constants", "features", jnp.ones, self.feature_size).value


class GroupNetwork(Network):
    """The encoder, Δ, and the reward and termination heads.

    Attributes:
        group: the space of the latents that users see.
        space: the form of it that training works in.
        encoder: rescaled observations (B, ...) to features (B, ...), which one layer maps to z.
        preprocess: what observations go through before the encoder.
        step: Δ, less each action's usual step, which is the parameter "gains".
        actions: the data's actions.
        heads: which of "reward" and "termination" to predict.
        reads_rings: a circle that the observations trace is read off them, not learned.
        precision: the type in which the encoder computes.
        has_extent: each feature of a point has a constant unit, so that a map can be large.
        map_size: the moves that its `Walls` can hold, or 0 for none.
        mask: a coordinate that an action may not move stays exactly as it is.
        decoder: features of a point to the rescaled observation, if a loss asks for that.
    """

    group: LatentGroup
    space: LatentGroup
    encoder: nn.Module
    preprocess: Preprocess
    step: Step
    actions: ActionFormat
    heads: tuple[str, ...]
    reads_rings: bool
    precision: str
    has_extent: bool = False
    map_size: int = 0
    mask: bool = True
    decoder: Decoder | None = None

    def setup(self) -> None:
        self.rescale_obs = Rescale()
        self.rescale_action = Rescale()
        self.readout = Readout()
        self.limits = Limits(self.mask)
        self.gains = self.param(
            "gains", nn.initializers.zeros, (self.actions.width, self.step.size)
        )
        self.extent = Extent(self.space.raw_size, self.space.feature_size)
        self.walls = Walls(self.map_size)
        self.to_raw = dense(self.space.raw_size, 0.3)
        self.head = {name: MLP((32, 32), 1) for name in self.heads}

    def encode(self, obs: jax.Array) -> jax.Array:
        return self.space.coordinates(self.point(self.preprocess(obs)))

    @property
    def decodes(self) -> bool:
        return self.decoder is not None and self.preprocess == Preprocess()

    def decode(self, z: jax.Array) -> jax.Array:
        assert self.decoder is not None
        return self.rescale_obs.inverse(self.decoder(self._in_units(self.group.features(z))))

    def hidden(self, obs: jax.Array) -> jax.Array:
        return self._hidden(self.rescale_obs(self.preprocess(obs)), False)

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        return self.moved(z, action)

    def moved(self, z: jax.Array, action: jax.Array) -> jax.Array:
        features = self.group.features(z)
        landing = self.group.move(z, self.delta(features, action)[0])
        if not self.map_size:
            return landing
        return jnp.where(self.walls(features, self.group.features(landing))[:, None], landing, z)

    def outcome(self, z: jax.Array, action: jax.Array, name: str) -> jax.Array:
        """The predicted reward, or the logit of termination, (B,)."""
        # An episode ends because of where a move lands, whichever move that was.
        inputs = self._in_units(self.group.features(self.moved(z, action)))
        if name == "reward":
            inputs = jnp.hstack(
                [inputs, self._in_units(self.group.features(z)), self.action_vector(action)]
            )
        return self.head[name](inputs)[:, 0]

    def point(
        self, preprocessed: jax.Array, projection: jax.Array | float = 1.0, train: bool = False
    ) -> jax.Array:
        """Points of `space` from observations that are already preprocessed."""
        x = self.rescale_obs(preprocessed)
        raw = self.to_raw(self._hidden(x, train))
        raw = raw * self.extent()[0] if self.has_extent else raw
        return self.space.from_raw(self.readout(x, raw) if self.reads_rings else raw, projection)

    @nn.nowrap
    def training_points(
        self,
        variables: dict[str, Any],
        preprocessed: jax.Array,
        projection: jax.Array | float,
        key: jax.Array,
    ) -> tuple[jax.Array, dict[str, Any]]:
        """`point` in training mode, and the statistics that the encoder has gathered."""
        gathered = [name for name in variables if name not in ("params", "constants", "swept")]
        rngs = {"params": key}  # which any stream that is not given falls back on
        return self.apply(
            variables, preprocessed, projection, True, method="point", rngs=rngs, mutable=gathered
        )  # type: ignore[return-value]

    def delta(self, features: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The step (B, size), and which of its coordinates the action moves free of penalty."""
        vector = self.action_vector(action)
        acting = vector if self.actions.is_discrete else jnp.ones_like(vector)
        learned = self.step(self._in_units(features), vector)
        step, moves = self.limits(exact_product(vector, self.gains), learned, acting)
        # A rate's step is that of the median duration, times this one's.
        return step if self.actions.dt is None else step * action[:, -1:], moves

    def reconstruction(
        self, point: jax.Array, preprocessed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """What the decoder makes of points of `space`, and the rescaled observations."""
        assert self.decoder is not None
        features = self._in_units(self.space.features(point))
        return self.decoder(features), self.rescale_obs(preprocessed)

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        z = self.encode(obs)
        if self.decoder is not None:
            self.decoder(self.group.features(z))
        return self.predict(z, action), [self.outcome(z, action, name) for name in self.heads]

    @nn.nowrap
    def _hidden(self, x: jax.Array, train: bool) -> jax.Array:
        features = own_encoders.features(self.encoder, x.astype(self.precision), train)
        return features.astype(jnp.float32).reshape(len(x), -1)

    def _in_units(self, features: jax.Array) -> jax.Array:
        return features / self.extent()[1] if self.has_extent else features

    def action_vector(self, action: jax.Array) -> jax.Array:
        if self.actions.is_discrete:
            return jax.nn.one_hot(action, self.actions.width)
        return self.rescale_action(action[:, : self.actions.width])
