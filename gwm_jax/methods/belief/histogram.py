"""An exact belief over the cells of a grid world, whose views recur."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.methods.belief.filter import Filter
from gwm_jax.models.belief import Belief

KEY_SIZE = 32
_OUTLIER_RATE = 1e-6  # how much likelier a cell is to show its own view than any other, inverted
_KIDNAP_RATE = 1e-4  # the least chance of being put elsewhere in a step


class Cells(nn.Module):
    """The map, as constants. A view is known by its key, a fixed random projection of it."""

    count: int
    pose_size: int
    actions: int

    def setup(self) -> None:
        self.pose = self.variable("constants", "pose", jnp.zeros, (self.count, self.pose_size))
        self.key = self.variable("constants", "key", jnp.zeros, (self.count, KEY_SIZE))
        self.following = self.variable("constants", "next", jnp.zeros, (self.actions, self.count))

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """The keys of views (B, ...), in units that put two different ones far apart."""
        x = x.reshape(len(x), -1).astype(jnp.float32)
        projection = self.variable("constants", "projection", jnp.zeros, (x.shape[1], KEY_SIZE))
        return jnp.dot(x, projection.value, precision="highest")


class Histogram(Filter):
    """A weight for each of `size` cells. The group moves them, and a view picks among them."""

    size: int

    def setup(self) -> None:
        super().setup()
        self.cells = Cells(self.size, self.poses.size, self.actions.width)
        self.noise_logits = self.param("mishaps", nn.initializers.zeros, (self.actions.width, 3))

    def transition_chances(self) -> jax.Array:
        """(A, 3) the chances that an action does as the map says, or nothing, or anything."""
        return jax.nn.softmax(self.noise_logits) * (1 - _KIDNAP_RATE) + jnp.array(
            [0, 0, _KIDNAP_RATE]
        )

    def evidence(self, obs: jax.Array) -> jax.Array:
        return self.cells(self.preprocess(obs))

    def likeliest(self, evidence: jax.Array) -> jax.Array:
        return self._poses()[self._unlike(evidence[:, None]).argmin(axis=1)]

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        return self._poses()[self._following()[action, self._cell(z[:, None])]]

    def first_belief(self, evidence: jax.Array) -> Belief:
        return self._weighted(
            jnp.full(self.size, 1 / self.size), evidence, jnp.zeros((), jnp.int32)
        )

    def next_belief(self, belief: Belief, action: jax.Array, evidence: jax.Array) -> Belief:
        return self._weighted(self._moved(belief, action), evidence, belief.steps + 1)

    def coasted(self, belief: Belief, action: jax.Array) -> Belief:
        weights = self._moved(belief, action)
        later = belief._replace(weights=weights, surprise=jnp.zeros(()), steps=belief.steps + 1)
        return self.summarised(later, belief.points[weights.argmax()])

    def _moved(self, belief: Belief, action: jax.Array) -> jax.Array:
        moved = jnp.zeros(self.size).at[self._following()[action]].add(belief.weights)
        goes, stays, anything = self.transition_chances()[action]
        return goes * moved + stays * belief.weights + anything / self.size

    def hypothesis(self, belief: Belief, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        return belief.points[cell := self._cell(pose)], belief.weights[cell]

    def credible_level(self, belief: Belief, pose: jax.Array) -> jax.Array:
        # Cells of one weight enter a region together, though rounding has made them differ.
        return jnp.sum(
            belief.weights, where=belief.weights > 1.01 * self.hypothesis(belief, pose)[1]
        )

    def _weighted(self, prior: jax.Array, evidence: jax.Array, steps: jax.Array) -> Belief:
        unlike = self._unlike(evidence)
        # A view that no cell has says nothing, and counts as a surprise.
        likelihood = jnp.exp(-unlike) + _OUTLIER_RATE
        weights, chance = prior * likelihood, jnp.maximum(likelihood.mean(), 1 / self.size)
        surprise, weights = jnp.log(chance / weights.sum()), weights / weights.sum()
        points, still = self._poses(), jnp.zeros((self.size, 0))
        belief = Belief(None, points, weights, still, still, chance, chance, surprise, steps)
        return self.summarised(belief, points[weights.argmax()])

    def _unlike(self, keys: jax.Array) -> jax.Array:
        return jnp.sum(jnp.square(keys - self.cells.key.value), axis=-1)

    def _cell(self, pose: jax.Array) -> jax.Array:
        return self.poses.distance(self._poses(), pose, "squared").argmin(axis=-1)

    def _poses(self) -> jax.Array:
        return jnp.asarray(self.cells.pose.value)

    def _following(self) -> jax.Array:
        return jnp.asarray(self.cells.following.value).astype(jnp.int32)
