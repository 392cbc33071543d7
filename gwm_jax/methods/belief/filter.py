"""What the networks with a belief share."""

import abc
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax import groups
from gwm_jax.data.formats import ActionFormat
from gwm_jax.groups import LatentGroup
from gwm_jax.methods.belief.mixtures import Chart, Mixture
from gwm_jax.models.belief import Belief
from gwm_jax.models.network import Network
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.nets.layers import MLP, Rescale

_DRAWS = 64  # from each Gaussian, to measure a region


class Filter(Network):
    """A Bayes filter on a group. A state is a pose (D,), and then any velocities (V,).

    Attributes:
        poses: the group.
        preprocess: what observations go through first.
        actions: the data's actions.
        heads: which of "reward" and "termination" to predict.
        is_observed: it takes states in place of observations, and so is a model without memory.
    """

    poses: LatentGroup
    preprocess: Preprocess
    actions: ActionFormat
    heads: tuple[str, ...]
    is_observed: bool

    @property
    def group(self) -> LatentGroup:
        return self.states if self.is_observed else self.poses

    @property
    def states(self) -> LatentGroup:
        count = self.velocity_size
        return groups.Product(self.poses, groups.Euclidean(count)) if count else self.poses

    @abc.abstractmethod
    def likeliest(self, evidence: jax.Array) -> jax.Array:
        """The poses (B, D) that single observations suggest."""

    @abc.abstractmethod
    def hypothesis(self, belief: Belief, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The state that one belief holds near a pose (D,), and its weight."""

    def setup(self) -> None:
        self.rescale_state = Rescale()
        self.rescale_action = Rescale()
        self.head = {name: MLP((32, 32), 1) for name in self.heads}

    def encode(self, obs: jax.Array) -> jax.Array:
        return obs if self.is_observed else self.likeliest(self.evidence(obs))

    def credible_level(self, belief: Belief, pose: jax.Array) -> jax.Array:
        """Of a belief whose points are Gaussians."""
        noise = np.random.default_rng(0).normal(size=(_DRAWS, *belief.points.shape))
        draws = jnp.concatenate(belief.points + belief.deviations * noise)
        mixture = Mixture(jnp.log(belief.weights), belief.points, belief.deviations)
        gap = Chart(self.poses).wrapped(jnp.vstack([draws, pose])[:, None] - belief.points)
        density = jax.nn.logsumexp(mixture.log_densities(gap), axis=1)
        return (density[:-1] > density[-1]).reshape(_DRAWS, -1).mean(axis=0) @ belief.weights

    def outcome(self, z: jax.Array, action: jax.Array, name: str) -> jax.Array:
        """The predicted reward, or the logit of termination, (B,)."""
        inputs = self.state_vector(self.predict(z, action))
        if name == "reward":
            inputs = jnp.hstack([inputs, self.state_vector(z), self.action_vector(action)])
        return self.head[name](inputs)[:, 0]

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        z = self.encode(obs)
        outcomes = [self.outcome(z, action, name) for name in self.heads]
        return self.predict(z, action), self.state_vector(z), outcomes

    def state_vector(self, z: jax.Array) -> jax.Array:
        """(B, F) the features of states, or of poses at rest."""
        state = jnp.pad(z, ((0, 0), (0, self.states.size - z.shape[1])))
        return self.rescale_state(self.states.features(state))

    def action_vector(self, action: jax.Array) -> jax.Array:
        if self.actions.is_discrete:
            return jax.nn.one_hot(action, self.actions.width)
        return self.rescale_action(action[:, : self.actions.width])

    @nn.nowrap
    def fully_observed(self) -> Self:
        return self.clone(is_observed=True)

    def summarised(self, belief: Belief, near: jax.Array) -> Belief:
        """With the state near that pose as its likeliest."""
        z, confidence = self.hypothesis(belief, near)
        squares = self.poses.distance(belief.points, z[: self.poses.size], "squared")
        squares += jnp.square(belief.deviations).sum(axis=1)
        return belief._replace(
            z=z, confidence=confidence, spread=jnp.sqrt(squares @ belief.weights)
        )
