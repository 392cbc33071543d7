"""A model that is written by hand, so that what its turns depend on is known."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.evaluation import structure
from gwm_jax.models.network import Network


def swung(state, torque):
    angle, speed = state.T
    speed = speed + 0.05 * torque[:, 0] - 0.5 * jnp.sin(angle)
    return jnp.column_stack([angle + speed, speed])


class Pendulum(Network):
    group: Any

    def encode(self, obs):
        return obs

    def predict(self, z, action):
        return swung(z, action)


class PendulumWithInertia(Pendulum):
    velocity_size = 1


def irregular(kind):
    rng = np.random.default_rng(0)
    state = rng.uniform(-1, 1, (500, 2)) * [np.pi, 0.1]
    torque = rng.uniform(-1, 1, (500, 1))
    later = np.asarray(swung(state, torque))
    data = index(gwm.Transitions(obs=state, action=torque, next_obs=later))
    model = gwm.WorldModel({}, kind(gwm.groups.parse("S1xR1")), data.observations, data.actions)
    return structure.measure(model, data)["irregular"][0]


def test_a_turn_may_depend_on_the_angle_only_where_forces_act():
    assert irregular(PendulumWithInertia) < 0.01
    assert irregular(Pendulum) > 0.5
