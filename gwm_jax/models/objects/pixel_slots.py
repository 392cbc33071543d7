"""The default slot encoder: slot attention over foreground pixels, with a Gaussian kernel."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.models.objects.extractor import Extracted, Extractor, coordinates

_ROUNDS = 1
# In deviations of the learned kernel: a pixel this far from every slot opens another.
_NEW_SLOT = 8.0
_SMALLEST_DEVIATION = 0.004  # one level of eight-bit colour
_FIRST_DEVIATION = 0.05


class PixelSlots(Extractor):
    """Slots compete for pixels by distance in colour and position, under a learned metric.

    Training fits that metric by the likelihood of the pixels given the slots, so it learns how
    large objects are and how much their colour varies. The priors are that the background stands
    still, and that an object is compact and of roughly one colour.

    The constants come from the training frames:
        background (H, W, C): each pixel's median.
        tolerance (): how far from it a background pixel may stray.
    """

    def __call__(self, image: jax.Array, train: bool = False) -> Extracted:
        tokens, is_foreground, deviation = self._tokens(image)
        centre, presence, attention = jax.vmap(self._attend)(tokens / deviation, is_foreground)
        slots = jax.vmap(_describe, (0, 0, 0, None))(centre, attention, tokens, deviation)
        masks = attention.reshape(len(image), self.slots, *image.shape[1:3])
        return Extracted(slots * presence[..., None], presence, masks)

    def loss(self, image: jax.Array, key: jax.Array) -> jax.Array:
        """−log likelihood of a foreground pixel, under an equal mixture of the slots."""
        tokens, is_foreground, deviation = self._tokens(image)
        keys = tokens / deviation
        centre, presence, _ = jax.vmap(self._attend)(keys, is_foreground)
        fit = jax.nn.logsumexp(jax.vmap(_logits)(keys, centre, presence), axis=1)
        return jnp.log(deviation).sum() - jnp.sum(fit * is_foreground) / (is_foreground.sum() + 1)

    @nn.compact
    def _tokens(self, image: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Pixels' positions and colours (B, T, P), which are foreground, and the metric (T, 1)."""
        count, height, width, channels = image.shape
        background = self.variable("constants", "background", jnp.zeros, image.shape[1:]).value
        tolerance = self.variable("constants", "tolerance", jnp.zeros, ()).value
        start = nn.initializers.constant(math.log(_FIRST_DEVIATION))
        deviation = _SMALLEST_DEVIATION + jnp.exp(self.param("metric", start, (2 + channels, 1)))
        colour = image.reshape(count, -1, channels).mT
        strays = jnp.abs(colour - background.reshape(-1, channels).T).max(axis=1)
        position = jnp.tile(coordinates(height, width).reshape(-1, 2).T, (count, 1, 1))
        return jnp.concatenate([position, colour], axis=1), strays > tolerance, deviation

    def _attend(self, keys: jax.Array, is_foreground: jax.Array) -> tuple[jax.Array, ...]:
        """The slots' centres (S, T), presence (S,) and attention (S, P), from keys (T, P)."""

        def seed(nearest: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            # Each slot starts on the pixel that the others explain worst.
            pixel = jnp.argmax(nearest)
            key = jax.lax.stop_gradient(keys)
            closer = jnp.minimum(nearest, _squares(key, key[None, :, pixel])[0])
            return closer, (key[:, pixel], nearest[pixel] > _NEW_SLOT**2)

        unexplained = jnp.where(is_foreground, jnp.inf, 0.0)
        centre, presence = jax.lax.scan(seed, unexplained, length=self.slots)[1]
        for _ in range(_ROUNDS):
            attention = jax.nn.softmax(_logits(keys, centre, presence), axis=0) * is_foreground
            centre = attention @ keys.T / (attention.sum(axis=1, keepdims=True) + 1e-6)
        return centre, presence.astype(keys.dtype), attention


def _squares(keys: jax.Array, centre: jax.Array) -> jax.Array:
    return sum(jnp.square(k - c[:, None]) for k, c in zip(keys, centre.T, strict=True))  # type: ignore[return-value]


def _logits(keys: jax.Array, centre: jax.Array, presence: jax.Array) -> jax.Array:
    return jnp.where(presence[:, None], -0.5 * _squares(keys, centre), -1e9)


def _describe(
    centre: jax.Array, attention: jax.Array, tokens: jax.Array, deviation: jax.Array
) -> jax.Array:
    """Each slot's position, colour, area and outline (S, F), all of a size near 1."""
    mass, reach = attention.sum(axis=1), deviation[:2].mean()
    mean = centre * deviation.T
    y, x = (tokens[:2, None] - mean.T[:2, :, None]) / reach
    square = y * y + x * x
    outline = [
        jnp.sum(attention * m, axis=1) / (mass + 1e-6)
        for m in (y * y, x * x, y * x, y * square, x * square)
    ]
    area = mass / (4 * math.pi * reach**2 * tokens.shape[1])
    return jnp.column_stack([4 * (mean - 0.5), area, *outline])
