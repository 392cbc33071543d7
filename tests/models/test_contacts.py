"""The symmetries hold for any weights, so they are tested on random ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from gwm_jax.groups import SE2
from gwm_jax.methods.rigid.bodies import DISC, Bodies, Body, Poses
from gwm_jax.methods.rigid.contacts import Contacts, Scenery
from gwm_jax.methods.rigid.gaps import POSTS

# A pusher, a block, two bars that are alike, and a puck.
SCENE = (
    Body(0, DISC, yields=False),
    Body(1, 1),
    Body(2, 2),
    Body(2, 2),
    Body(3, DISC),
)
RNG = np.random.default_rng(0)
POSE, PUSH, DRIFT = RNG.normal(size=(3, 50, len(SCENE), 3)) * np.c_[[2, 0.3, 0.1]][..., None, None]
SCENERY = Scenery(np.array([0.3, -0.2, 0.4]), np.array([2, 2.5]), RNG.normal(size=(POSTS, 3)), 1.5)


def random_network(bodies, relative=True):
    module = Contacts(Bodies(bodies), 8, relative)
    arrays = (x[:, : len(bodies)] for x in (POSE, PUSH, DRIFT))
    shapes = jax.eval_shape(module.init, jax.random.key(0), *arrays, SCENERY)
    flat, unflatten = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
    variables = unflatten(0.2 * jax.random.normal(jax.random.key(1), flat.shape))
    return jax.jit(lambda *inputs: module.apply(variables, *inputs))


@pytest.fixture(scope="module")
def network():
    return random_network(SCENE)


def turned(steps, g):
    return np.array(SE2().compose(jnp.array([0, 0, g[2]]), steps)) * [1, 1, 0] + steps * [0, 0, 1]


def test_moving_the_scene_with_its_scenery_turns_the_steps(network):
    g, steps = jnp.array([5.0, -3.0, 2.1]), np.array(network(POSE, PUSH, DRIFT, SCENERY))
    assert np.abs(steps - PUSH - DRIFT)[:, 1:].mean() > 0.05  # so there are contacts
    np.testing.assert_allclose(steps[:, 0], (PUSH + DRIFT)[:, 0], atol=1e-5)
    moved = (
        SE2().compose(g, POSE),
        turned(PUSH, g),
        turned(DRIFT, g),
        SCENERY._replace(pose=SE2().compose(g, SCENERY.pose)),
    )
    np.testing.assert_allclose(network(*moved), turned(steps, g), atol=2e-3)


def test_a_body_turned_by_its_own_symmetry_is_the_same_body(network):
    same = POSE + np.outer([0.7, 0, np.pi, -np.pi, 2.0], [0, 0, 1])
    steps = network(POSE, PUSH, DRIFT, SCENERY)
    np.testing.assert_allclose(network(same, PUSH, DRIFT, SCENERY), steps, atol=2e-3)
    other = POSE + np.outer([0, np.pi, 0, 0, 0], [0, 0, 1])
    assert np.abs(network(other, PUSH, DRIFT, SCENERY) - steps).max() > 0.05


def test_reordering_the_bodies_reorders_the_steps(network):
    order = [3, 0, 4, 2, 1]
    reordered = random_network(tuple(SCENE[at] for at in order))
    np.testing.assert_allclose(
        reordered(POSE[:, order], PUSH[:, order], DRIFT[:, order], SCENERY),
        network(POSE, PUSH, DRIFT, SCENERY)[:, order],
        atol=2e-3,
    )


@pytest.mark.parametrize("relative", [True, False])
def test_away_from_the_walls_only_relative_poses_count(relative):
    module, g = Contacts(Bodies(SCENE[:2]), 8, relative), jnp.array([0.5, -1.0, 2.1])
    pose, push, wide = POSE[:, :2] / 3, PUSH[:, :2], SCENERY._replace(halves=np.array([50, 50]))
    variables = jax.jit(module.init)(jax.random.key(0), pose, push, push, wide)
    variables["params"]["between"]["last"] += 0.1
    steps = jax.jit(lambda pose, push: module.apply(variables, pose, push, 0 * push, wide))
    error = steps(SE2().compose(g, pose), turned(push, g)) - turned(np.array(steps(pose, push)), g)
    assert (np.abs(error).max() < 2e-3) == relative


def test_scenes_are_compared_up_to_symmetry_and_in_paces():
    bodies = Bodies((Body(0, DISC, pace=2), *[Body(1, 4, radius=4, pace=0.5)] * 2))
    a = np.array([[0, 0, 0], [5, 0, 0.1], [9, 9, 0]])
    b = np.array([[6, 0, 2], [9, 9, np.pi / 2], [5, 2, 0.1]])
    a, b = (Poses.at_rest(jnp.array(x), jnp.ones(3)) for x in (a, b))
    np.testing.assert_allclose(bodies.distance(a, b), 5, 1e-5)
    np.testing.assert_allclose(bodies.distance(a, b, "l1"), 7, 1e-5)
    assert Bodies.parse(str(bodies)) == bodies
