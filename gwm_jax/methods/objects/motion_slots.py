"""A slot encoder that learns what objects look like from what moves when an action names them."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from gwm_jax.methods.objects.extractor import Extracted, Extractor

_STRIDE = 4  # pixels to a cell of the heat maps
_LEAST_SHARE = 0.05  # of an equal share of the heat: an object with less is absent
_PLACE_WEIGHT = 1.0
_STILL_WEIGHT = 0.3


class MotionSlots(Extractor):
    """Convolutions give each library object a heat map, and the hottest objects get the slots.

    Together the maps are one distribution: which object will be acted on, and where it is. Only
    the pixels that change in a step supervise it. So it assumes nothing of colours, nor of the
    background, except that it stands still while one object moves.

    The constant `tolerance` () is how much a pixel may change without anything having moved.
    """

    reads_moves: ClassVar[bool] = True

    library: int

    def setup(self) -> None:
        self.layers = [nn.Conv(24, (4, 4), 2), nn.Conv(32, (4, 4), 2), nn.Conv(48, (3, 3))]
        self.head = nn.Dense(self.library + 2)
        self.tolerance = self.variable("constants", "tolerance", jnp.zeros, ())

    def __call__(self, image: jax.Array, train: bool = False) -> Extracted:
        log_heat, places = self._detect(image)
        shares = jnp.exp(log_heat).sum(axis=(1, 2))
        share, chosen = jax.lax.top_k(shares, self.slots)
        identity = jax.nn.one_hot(chosen, self.library)
        presence = (share > _LEAST_SHARE / self.slots).astype(image.dtype)
        place = 4 * (identity @ places / max(image.shape[1:3]) - 0.5)
        masks = jnp.einsum(
            "bhwn,bsn->bshw", jnp.exp(log_heat - log_heat.max((1, 2), keepdims=True)), identity
        )
        slots = jnp.concatenate([place, identity], axis=-1)
        return Extracted(slots * presence[..., None], presence, masks)

    def motion_loss(self, images: jax.Array, named: jax.Array, key: jax.Array) -> jax.Array:
        """For frames (2, B, H, W, C), before and after an action on the objects `named` (B,)."""
        changed = (jnp.abs(images[1] - images[0]).max(axis=-1) > self.tolerance.value).astype(float)
        area = changed.sum(axis=(1, 2))
        middle = jnp.einsum("bhw,dhw->bd", changed, jnp.indices(changed.shape[1:], float))
        middle /= area[:, None] + 1e-6
        # Each frame is shifted on its own, or places would lean towards the cells' centres.
        shifts = jax.random.randint(key, (*images.shape[:2], 2), -_STRIDE // 2, _STRIDE // 2)
        both = jnp.concatenate([images, jnp.stack([changed] * 2)[..., None]], axis=-1)
        both = jax.vmap(_shifted)(both.reshape(-1, *both.shape[2:]), shifts.reshape(-1, 2))
        log_heat, places = self._detect(both[..., :-1])
        places = places.reshape(2, len(named), -1, 2) + shifts[:, :, None]
        is_named = jax.nn.one_hot(named, self.library)

        cover = nn.avg_pool(both[..., -1:], (_STRIDE,) * 2, (_STRIDE,) * 2, "SAME")[..., 0]
        own = jnp.einsum("bhwn,bn->bhw", log_heat, jnp.tile(is_named, (2, 1)))
        found = -jax.nn.logsumexp(own + jnp.log(cover + 1e-4), axis=(1, 2)).reshape(2, -1).mean(0)
        # The changed pixels lie evenly about the way from where it was to where it is.
        halfway = jnp.einsum("tbnd,bn->bd", places, is_named) / 2
        placed = optax.huber_loss(halfway, middle).sum(axis=-1)
        others = jax.lax.stop_gradient(jnp.exp(log_heat[: len(named)]).sum((1, 2))) * (1 - is_named)
        still = jnp.sum(others * optax.huber_loss(*places).sum(axis=-1), axis=-1)
        each = found + (_PLACE_WEIGHT * placed + _STILL_WEIGHT * still) / _STRIDE
        return jnp.sum(each * (area > 0)) / (jnp.sum(area > 0) + 1e-6)

    def _detect(self, image: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log heat (B, h, w, N), and each object's row and column (B, N, 2) in pixels."""
        x = 4 * (image - 0.5)
        for layer in self.layers:
            x = nn.leaky_relu(layer(x), 0.1)
        logits, offsets = jnp.split(self.head(x), [self.library], axis=-1)
        cells = jnp.moveaxis(jnp.indices(x.shape[1:3], float), 0, -1) + offsets
        places = _STRIDE * jnp.einsum("bhwn,bhwd->bnd", nn.softmax(logits, axis=(1, 2)), cells)
        return nn.log_softmax(logits, axis=(1, 2, 3)), places


def _shifted(image: jax.Array, by: jax.Array) -> jax.Array:
    """What stood at row and column `by` is now at the origin."""
    padded = jnp.pad(image, ((_STRIDE, _STRIDE), (_STRIDE, _STRIDE), (0, 0)), mode="edge")
    return jax.lax.dynamic_slice(padded, (*(by + _STRIDE), 0), image.shape)
