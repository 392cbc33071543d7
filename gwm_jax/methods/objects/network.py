"""The network that all object models share: slots, their latents, and a step for each slot."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.methods.objects.binding import ObjectsChoose, SlotsChoose
from gwm_jax.methods.objects.dynamics import Collisions
from gwm_jax.methods.objects.extractor import Extracted, Extractor
from gwm_jax.methods.objects.latents import AlignedSlots, SlotLatent
from gwm_jax.models.network import Network
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.nets.layers import Rescale


class ObjectNetwork(Network):
    """Action `per_object`·n + k does the k-th thing to library object n.

    Attributes:
        group: compares latents.
        preprocess: what frames go through first.
        extractor: frames to slots.
        to_raw: a slot's contents to the raw form of its latent.
        binder: ties slots to library objects. Without one, slot n takes object n's action.
        step: the slots' steps.
        collisions: cancels a move that is blocked. Without it, `step` must learn that too.
        action_codes: the number, as above, of each of the data's actions.
        library: N.
        per_object: the actions of one object.
        copies_action: give every slot the whole action instead.
        is_pretrained: the extractor learns first, on its own, and is then frozen.
    """

    group: AlignedSlots
    preprocess: Preprocess
    extractor: Extractor
    to_raw: nn.Module
    binder: SlotsChoose | ObjectsChoose | None
    step: nn.Module
    collisions: Collisions | None
    action_codes: tuple[int, ...]
    library: int
    per_object: int
    copies_action: bool
    is_pretrained: bool

    def setup(self) -> None:
        self.rescale_obs = Rescale()

    def encode(self, obs: jax.Array) -> SlotLatent:
        return self.latent(*self.extract(self.preprocess(obs))[:2])

    def predict(self, z: SlotLatent, action: jax.Array) -> SlotLatent:
        """The binding stays that of the encoded frame: a rollout is never realigned."""
        return self.attempt(z, action)[0]

    def attempt(
        self, z: SlotLatent, action: jax.Array, is_blocked: jax.Array | None = None
    ) -> tuple[SlotLatent, jax.Array]:
        """`predict`, and the logit (B,) that the move is blocked. Training knows if it is."""
        (count, slots), space = z.slots.shape[:2], self.group.slot
        one_hot = jax.nn.one_hot(self.code(action), self.library * self.per_object)
        routed, weight = one_hot.reshape(count, self.library, -1), jnp.ones((count, slots))
        if self.binder is not None and z.binding is not None:
            routed, weight = self.binder.route(z.binding, routed)
        elif self.copies_action:
            routed = jnp.tile(one_hot[:, None], (1, slots, 1))
        x, logit = space.features(z.slots), jnp.full(count, -jnp.inf)
        step = self.step(x, routed, weight)
        if self.collisions is not None:
            moved = space.features(space.move(z.slots, jax.lax.stop_gradient(step)))
            logit = self.collisions(x, moved, routed.sum(axis=-1), weight)
            step *= 1 - (logit > 0 if is_blocked is None else is_blocked)[:, None, None]
        return z._replace(slots=space.move(z.slots, step)), logit

    def readout_features(self, z: SlotLatent) -> jax.Array:
        return self.group.lift(z)

    def code(self, action: jax.Array) -> jax.Array:
        return jnp.array(self.action_codes)[action]

    def extract(self, preprocessed: jax.Array, train: bool = False) -> Extracted:
        return self.extractor(self.rescale_obs(preprocessed), train)

    def masks(self, obs: jax.Array) -> jax.Array:
        return self.extract(self.preprocess(obs)).masks

    def reconstruction(self, preprocessed: jax.Array, key: jax.Array) -> jax.Array:
        return self.extractor.loss(self.rescale_obs(preprocessed), key)

    def motion_loss(self, preprocessed: jax.Array, action: jax.Array, key: jax.Array) -> jax.Array:
        """For an extractor that `reads_moves`, from frames (2, B, ...) round each action."""
        named = self.code(action) // self.per_object
        return self.extractor.motion_loss(self.rescale_obs(preprocessed), named, key)

    def latent(self, slots: jax.Array, presence: jax.Array) -> SlotLatent:
        space = self.group.slot.embedded()
        points = space.coordinates(space.from_raw(self.to_raw(slots)))
        return SlotLatent(points, None if self.binder is None else self.binder(slots, presence))

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        if self.is_pretrained and not self.extractor.reads_moves:
            self.reconstruction(self.preprocess(obs), jax.random.key(0))
        return self.predict(self.encode(obs), action)
