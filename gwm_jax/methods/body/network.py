"""g' = g · exp(Δ), where Δ sees the action, and the state from the body's own frame."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.data.formats import ActionFormat
from gwm_jax.groups import LatentGroup
from gwm_jax.methods.body.space import Space, State, Units
from gwm_jax.models.network import Network
from gwm_jax.nets.layers import MLP, Rescale, dense, exact_product

# Beside the names of `Space.views`:
LAG = "lag"
STILL = "still"  # the columns that never change within an episode
_FARTHEST = 30.0  # deviations, past which an input counts no more. An unstable fit stays finite.
_SLOWEST_LAG = 10.0  # steps, at the start


class Blanks(NamedTuple):
    """For a trial: what Δ is shown. A view that is not gets its usual value."""

    is_shown: dict[str, jax.Array]  # by name
    usual: dict[str, jax.Array]

    def of(self, name: str, x: jax.Array) -> jax.Array:
        return jnp.where(self.is_shown.get(name, True), x, self.usual.get(name, 0))


NO_BLANKS = Blanks({}, {})


class Dynamics(nn.Module):
    """Δ = a linear fit + (a linear layer + an MLP) · what the fit leaves.

    If steps take uneven times, one of t median steps is t·Δ₁ + t(t − 1)·Δ₂. That is exact for a
    steady acceleration.

    Attributes:
        space: the latent.
        actions: the data's.
        widths: of the MLP's hidden layers.
        symmetries: the `Space.views` that Δ does not see.
    """

    space: Space
    actions: ActionFormat
    widths: tuple[int, ...]
    symmetries: tuple[str, ...] = ()

    def setup(self) -> None:
        width, size = self.space.columns.width, self.space.step_size * self.orders
        self.units = Units(
            *(self.variable("constants", name, jnp.ones, width).value for name in Units._fields)
        )
        self.is_moving = self.variable("constants", "is_moving", jnp.ones, width).value
        self.is_rate = self.variable("constants", "is_rate", jnp.zeros, width).value
        self.leftover = self.variable("constants", "leftover", jnp.ones, self.space.step_size).value
        self.rescale_action = Rescale()
        self.fit = _Fit(size)
        self.linear = dense(size + self.space.lag, 0.0)
        self.network = MLP(self.widths, size + self.space.lag, 0.01)
        if self.space.lag:
            self.first_lag = dense(self.space.lag, 0.3)
            self.lag_times = self.param(
                "lag_times", lambda _: jnp.linspace(0, np.log(_SLOWEST_LAG), self.space.lag)
            )

    @property
    def orders(self) -> int:
        return 1 if self.actions.dt is None else 2

    def read(self, obs: jax.Array) -> State:
        return self.space.read(obs.astype(jnp.float32), self.units)

    def write(self, state: State) -> jax.Array:
        return self.space.write(state, self.units)

    def started(self, state: State, blanks: Blanks = NO_BLANKS) -> State:
        """With the lag that one observation suggests."""
        if not self.space.lag:
            return state
        return state._replace(lag=self.first_lag(self.invariants(state, blanks)))

    def resting(self, state: State) -> State:
        """The same pose, with no speed."""
        at = np.array(self.space.scalars, int)
        still = jnp.where(
            self.is_rate[at], -self.units.centre[at] / self.units.scale[at], state.scalars
        )
        return state._replace(vectors=0 * state.vectors, scalars=still)

    def invariants(self, state: State, blanks: Blanks = NO_BLANKS) -> jax.Array:
        """(B, F) all that Δ sees of the state."""
        views = self.space.views(state, self.units)
        shown = [blanks.of(name, x) for name, x in views.items() if name not in self.symmetries]
        # A column that never changes within an episode, such as a goal, may be no part of the body.
        free = state.scalars[:, len(self.space.columns.each("line")) :]
        is_moving = self.is_moving[np.array(self.space.columns.free, int)]
        free = jnp.where(is_moving, free, blanks.of(STILL, free) * (STILL not in self.symmetries))
        return jnp.hstack([state.vectors, free, *shown]).clip(-_FARTHEST, _FARTHEST)

    def inputs(self, state: State, action: jax.Array, blanks: Blanks = NO_BLANKS) -> jax.Array:
        if self.actions.is_discrete:
            command = jax.nn.one_hot(action, self.actions.width)
        else:
            command = self.rescale_action(action[:, : self.actions.width])
        return jnp.hstack([self.invariants(state, blanks), command])

    def __call__(
        self,
        state: State,
        action: jax.Array,
        blanks: Blanks = NO_BLANKS,
        only_fit: bool = False,
    ) -> State:
        x, size = self.inputs(state, action, blanks), self.space.step_size
        both = jnp.hstack([x, blanks.of(LAG, state.lag)])
        learned, aim = jnp.split(
            self.linear(both) + self.network(both), [size * self.orders], axis=1
        )
        step = self.fit(x) + (0 if only_fit else learned * jnp.tile(self.leftover, self.orders))
        time = 1.0 if self.actions.dt is None else action[:, -1:]
        if self.actions.dt is not None:
            step = time * (step[:, :size] + (time - 1) * step[:, size:])
        if self.space.lag:
            kept = jnp.exp(-time * jnp.exp(-self.lag_times))
            state = state._replace(lag=kept * state.lag + (1 - kept) * jnp.tanh(aim))
        return self.space.move(state, step)


class _Fit(nn.Module):
    """Training leaves it alone, so that weight decay pulls towards it."""

    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weights = self.variable(
            "constants", "weights", jnp.zeros, (x.shape[1] + 1, self.size)
        ).value
        return exact_product(x, weights[:-1]) + weights[-1]


class BodyNetwork(Network):
    """The `body`'s dynamics, any `heads`, and for comparison a `plain` MLP on the raw columns."""

    group: LatentGroup
    body: Dynamics
    plain: Dynamics
    heads: tuple[str, ...]

    def setup(self) -> None:
        self.head = {name: MLP((32, 32), 1) for name in self.heads}

    def encode(self, obs: jax.Array) -> jax.Array:
        return jnp.hstack(self.body.started(self.body.read(obs)))

    def decode(self, z: jax.Array) -> jax.Array:
        return self.body.write(self.body.space.split(z))

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.hstack(self.body(self.body.space.split(z), action))

    def invariants(self, z: jax.Array) -> jax.Array:
        return self.body.invariants(self.body.space.split(z))

    def resting(self, z: jax.Array) -> jax.Array:
        return jnp.hstack(self.body.resting(self.body.space.split(z)))

    def periods(self) -> jax.Array:
        """(D,) of each column, or 0."""
        return self.body.units.period

    def rivals(self, obs: jax.Array, actions: jax.Array) -> dict[str, jax.Array]:
        """Observations (T, B, D) after each of the actions (T, B, ...), by each model's name."""

        def rollout(bound: Dynamics, only_fit: bool = False) -> jax.Array:
            dynamics, variables = bound.unbind()

            def advance(state: State, action: jax.Array) -> Any:
                later = dynamics.apply(variables, state, action, only_fit=only_fit)
                return later, dynamics.apply(variables, later, method="write")

            return jax.lax.scan(advance, bound.started(bound.read(obs)), actions)[1]

        return {
            "model": rollout(self.body),
            "mlp": rollout(self.plain),
            "linear": rollout(self.plain, True),
        }

    def outcome(self, z: jax.Array, action: jax.Array, name: str) -> jax.Array:
        """The predicted reward, or the logit of termination, (B,). A task need not be symmetric."""
        state = self.body.space.split(z)
        inputs = [self.group.features(self.predict(z, action))]
        inputs += [self.group.features(z), self.body.inputs(state, action)] * (name == "reward")
        return self.head[name](jnp.hstack(inputs))[:, 0]

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        z = self.encode(obs)
        outcomes = [self.outcome(z, action, name) for name in self.heads]
        return self.predict(z, action), self.plain(self.plain.read(obs), action), outcomes
