"""The baselines' slot encoders."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.methods.objects.extractor import Extracted, Extractor, always_present
from gwm_jax.methods.objects.slot_attention import BroadcastDecoder

_CELL = 10
_MONET_PATCH = 5
_MONET_SIZE = 16
# MONet's published pixel deviation and the weight of its two divergences.
_MONET_DEVIATION = 0.11
_MONET_WEIGHT = 0.5


class FeatureMaps(Extractor):
    """C-SWM's extractor (Kipf et al. 2020): one map for each slot, with a value for each cell."""

    @nn.compact
    def __call__(self, image: jax.Array, train: bool = False) -> Extracted:
        xavier = nn.initializers.xavier_uniform()
        x = nn.Dense(32, kernel_init=xavier)(_patches(image, _CELL))
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(x))
        maps = jnp.moveaxis(nn.sigmoid(nn.Dense(self.slots, kernel_init=xavier)(x)), -1, 1)
        return always_present(maps.reshape(len(image), self.slots, -1), maps)


class Monet(Extractor):
    """A small MONet (Burgess et al. 2019), whose attention works on patches.

    Each slot in turn takes part of what the earlier ones left, and a VAE encodes that part.
    """

    def setup(self) -> None:
        self.embed = nn.Dense(16)
        self.attend = nn.Sequential([nn.Conv(16, (3, 3)), nn.relu, nn.Conv(1, (3, 3))])
        self.posterior = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(2 * _MONET_SIZE)])
        self.decoder = BroadcastDecoder()

    def __call__(self, image: jax.Array, train: bool = False) -> Extracted:
        mean, _, log_masks = self._infer(image)
        return always_present(mean, jnp.exp(log_masks))

    def loss(self, image: jax.Array, key: jax.Array) -> jax.Array:
        """The negative evidence bound and the masks' divergence, for one pixel."""
        mean, log_scale, log_masks = self._infer(image)
        sample = mean + jnp.exp(log_scale) * jax.random.normal(key, mean.shape)
        layers, (height, width) = self.decoder(sample, image.shape[1:]), image.shape[1:3]
        log_masks = log_masks.repeat(_MONET_PATCH, 2).repeat(_MONET_PATCH, 3)[..., :height, :width]
        error = jnp.sum(jnp.square(layers[..., :-1] - image[:, None]), axis=-1)
        fit = jax.nn.logsumexp(log_masks - error / (2 * _MONET_DEVIATION**2), axis=1)
        prior = 0.5 * (jnp.square(mean) + jnp.exp(2 * log_scale) - 1) - log_scale
        masks = jnp.exp(log_masks) * (log_masks - jax.nn.log_softmax(layers[..., -1], axis=1))
        return (_MONET_WEIGHT * (prior.sum() + masks.sum()) - fit.sum()) / fit.size

    def _infer(self, image: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        features = nn.relu(self.embed(_patches(image, _MONET_PATCH)))

        def take(module: "Monet", log_scope: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            logits = module.attend(jnp.concatenate([features, jnp.exp(log_scope)], axis=-1))
            return log_scope + nn.log_sigmoid(-logits), log_scope + nn.log_sigmoid(logits)

        rest, taken = nn.scan(
            take,
            variable_broadcast="params",
            split_rngs={"params": False},
            length=self.slots - 1,
            unroll=0,  # a CPU is slow at a convolution's gradient inside a loop
        )(self, jnp.zeros_like(features[..., :1]), None)
        log_masks = jnp.concatenate([taken, rest[None]]).swapaxes(0, 1)
        parts = (features[:, None] * jnp.exp(log_masks)).reshape(len(image), self.slots, -1)
        mean, log_scale = jnp.split(self.posterior(parts), 2, axis=-1)
        return mean, log_scale, log_masks[..., 0]


def _patches(image: jax.Array, side: int) -> jax.Array:
    """(B, H / side, W / side, side² C): what a convolution whose stride is its size reads."""
    count, height, width, channels = image.shape
    x = jnp.pad(image, ((0, 0), (0, -height % side), (0, -width % side), (0, 0)))
    x = x.reshape(count, x.shape[1] // side, side, -1, side * channels).swapaxes(2, 3)
    return x.reshape(*x.shape[:3], -1)
