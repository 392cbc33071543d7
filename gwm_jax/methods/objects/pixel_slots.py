"""The default slot encoder: slot attention over foreground pixels, with a Gaussian kernel."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.methods.objects.extractor import Extracted, Extractor, coordinates

_ROUNDS = 1
# In deviations of the learned kernel: a pixel this far from every slot opens another.
_NEW_SLOT = 8.0
_SMALLEST_DEVIATION = 0.004  # one level of eight-bit colour
_FIRST_DEVIATION = 0.05
_IN_CACHE = 8  # frames whose arrays a CPU's cache holds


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
        background, tolerance, deviation = self._variables(image)

        def extract(frame: jax.Array) -> Extracted:
            keys, is_foreground = _keys(frame, background, tolerance, deviation)
            centre, presence, attention = self._attend(keys, is_foreground)
            masks = attention.reshape(self.slots, *frame.shape[:2])
            slots = _describe(centre, masks, deviation)
            return Extracted(slots * presence[:, None], presence, masks)

        in_turn = functools.partial(jax.lax.map, extract, batch_size=_IN_CACHE)
        return jax.lax.platform_dependent(image, cpu=in_turn, default=jax.vmap(extract))

    def loss(self, image: jax.Array, key: jax.Array) -> jax.Array:
        """−log likelihood of a foreground pixel, under an equal mixture of the slots."""
        background, tolerance, deviation = self._variables(image)
        keys, is_foreground = jax.vmap(lambda x: _keys(x, background, tolerance, deviation))(image)
        centre, presence, _ = jax.vmap(self._attend)(keys, is_foreground)
        fit = jax.nn.logsumexp(jax.vmap(_logits)(keys, centre, presence), axis=1)
        return jnp.log(deviation).sum() - jnp.sum(fit * is_foreground) / (is_foreground.sum() + 1)

    @nn.compact
    def _variables(self, image: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The constants, and the metric's deviation (T, 1) for each part of a key."""
        background = self.variable("constants", "background", jnp.zeros, image.shape[1:]).value
        tolerance = self.variable("constants", "tolerance", jnp.zeros, ()).value
        start = nn.initializers.constant(math.log(_FIRST_DEVIATION))
        metric = self.param("metric", start, (2 + image.shape[-1], 1))
        return background, tolerance, _SMALLEST_DEVIATION + jnp.exp(metric)

    def _attend(self, keys: jax.Array, is_foreground: jax.Array) -> tuple[jax.Array, ...]:
        """The slots' centres (S, T), presence (S,) and attention (S, P), from keys (T, P)."""

        def seed(nearest: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            # Each slot starts on the pixel that the others explain worst.
            pixel = _first_largest(nearest)
            key = jax.lax.stop_gradient(keys)
            closer = jnp.minimum(nearest, _squares(key, key[None, :, pixel])[0])
            return closer, (key[:, pixel], nearest[pixel] > _NEW_SLOT**2)

        unexplained = jnp.where(is_foreground, jnp.inf, 0.0)
        centre, presence = jax.lax.scan(seed, unexplained, length=self.slots)[1]
        for _ in range(_ROUNDS):
            attention = jax.nn.softmax(_logits(keys, centre, presence), axis=0) * is_foreground
            share = jax.lax.stop_gradient(attention)  # as in EM
            centre = share @ keys.T / (share.sum(axis=1, keepdims=True) + 1e-6)
        return centre, presence.astype(keys.dtype), attention


def _keys(
    frame: jax.Array, background: jax.Array, tolerance: jax.Array, deviation: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Pixels' positions and colours (T, P) under the metric, and which (P,) are foreground."""
    colour, usual = (x.reshape(-1, frame.shape[-1]).T for x in (frame, background))
    position = coordinates(*frame.shape[:2]).reshape(-1, 2).T
    strays = functools.reduce(jnp.maximum, jnp.abs(colour - usual))
    return jnp.vstack([position, colour]) / deviation, strays > tolerance


def _first_largest(x: jax.Array) -> jax.Array:
    """`argmax`, as two plain reductions, which a CPU vectorises."""
    place = jax.lax.optimization_barrier(jnp.arange(len(x), dtype=x.dtype))
    return jnp.min(jnp.where(x == x.max(), place, len(x) - 1)).astype(int)


def _squares(keys: jax.Array, centre: jax.Array) -> jax.Array:
    return sum(jnp.square(k - c[:, None]) for k, c in zip(keys, centre.T, strict=True))  # type: ignore[return-value]


def _logits(keys: jax.Array, centre: jax.Array, presence: jax.Array) -> jax.Array:
    return jnp.where(presence[:, None], -0.5 * _squares(keys, centre), -1e9)


def _describe(centre: jax.Array, masks: jax.Array, deviation: jax.Array) -> jax.Array:
    """Each slot's position, colour, area and outline (S, F), all of a size near 1."""
    mean, reach = centre * deviation.T, deviation[:2].mean()

    def powers(axis: int) -> jax.Array:
        x = (jnp.linspace(0, 1, masks.shape[1 + axis]) - mean[:, axis, None]) / reach
        return jnp.stack([jnp.ones_like(x), x, x * x, x * x * x], axis=1)

    moments = jnp.moveaxis(powers(0) @ masks @ powers(1).mT, 0, -1)  # [i, j] sums yⁱ xʲ
    mass, (m02, m20, m11) = moments[0, 0], (moments[0, 2], moments[2, 0], moments[1, 1])
    outline = m20, m02, m11, moments[3, 0] + moments[1, 2], moments[2, 1] + moments[0, 3]
    area = mass / (4 * math.pi * reach**2 * masks[0].size)
    return jnp.column_stack([4 * (mean - 0.5), area, *(m / (mass + 1e-6) for m in outline)])
