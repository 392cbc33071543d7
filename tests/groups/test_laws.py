"""One suite for every group. Add a new one to GROUPS and it inherits all of it."""

import jax
import jax.numpy as jnp
import jaxlie
import numpy as np
import pytest

from gwm_jax import groups

SPECS = [
    "S1",
    "S1(360)",
    "R1",
    "R3",
    "T2",
    "S1xR2",
    "SE2",
    "SO3",
    "SE3",
    "Scale",
    "Aff1",
    "C6",
    "D5",
]
LATENTS = {spec: groups.parse(spec) for spec in SPECS}
LATENTS |= {f"{s} embedded": g.embedded() for s, g in LATENTS.items() if g.embedded() != g}
GROUPS = LATENTS | {"Σ5": groups.Permutations(5)}

every_group = pytest.mark.parametrize("group", GROUPS.values(), ids=GROUPS)
every_latent = pytest.mark.parametrize("group", LATENTS.values(), ids=LATENTS)


def samples(group, count, shape=(20,)):
    return [group.sample(key, shape) for key in jax.random.split(jax.random.key(0), count)]


def assert_same(group, a, b):
    if isinstance(group, groups.LatentGroup):
        a, b = group.features(a), group.features(b)
    np.testing.assert_allclose(*jnp.broadcast_arrays(a, b), atol=2e-4, rtol=2e-4)


@every_group
@pytest.mark.parametrize("shape", [(), (4, 5)])
def test_axioms(group, shape):
    a, b, c = samples(group, 3, shape)
    compose, identity = jax.jit(group.compose), group.identity()
    assert a.shape == (*shape, group.size)
    assert_same(group, compose(a, identity), a)
    assert_same(group, compose(identity, a), a)
    assert_same(group, compose(a, group.inverse(a)), identity)
    assert_same(group, compose(group.inverse(a), a), identity)
    assert_same(group, compose(compose(a, b), c), compose(a, compose(b, c)))


@every_group
def test_samples_differ_and_groups_are_static(group):
    assert len(np.unique(samples(group, 1)[0], axis=0)) > 1
    result = jax.jit(lambda g: g.identity(), static_argnums=0)(group)
    np.testing.assert_array_equal(result, group.identity())


@every_latent
def test_declared_sizes(group):
    point = group.from_raw(jax.random.normal(jax.random.key(1), (3, group.raw_size)))
    assert point.shape == (3, group.size) == (3, len(group.periods))
    assert point.dtype == jnp.float32
    assert group.features(point).shape == (3, group.feature_size)
    assert_same(group, group.compose(point, group.inverse(point)), group.identity())


@every_latent
@pytest.mark.parametrize("scale", [0.0, 1e-6, 1.0])
def test_a_step_is_composition_with_its_exponential(group, scale):
    (point,) = samples(group, 1)
    step = scale * jax.random.normal(jax.random.key(1), (20, group.step_size))
    assert_same(group, group.move(point, step), group.compose(point, group.exp(step)))
    assert_same(group, group.move(point, 0 * step), point)


@every_latent
@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_distance_is_a_metric(group, metric):
    a, b, c = samples(group, 3)
    ab, bc, ac = (group.distance(x, y, metric) for x, y in ((a, b), (b, c), (a, c)))
    np.testing.assert_allclose(group.distance(a, a, metric), 0, atol=1e-5)
    np.testing.assert_allclose(ab, group.distance(b, a, metric), rtol=1e-5, atol=1e-5)
    assert (ab[(a != b).any(-1)] > 0).all()
    assert (ac <= (ab + bc) * (1 + 1e-5) + 1e-5).all()


@every_latent
@pytest.mark.parametrize("metric", ["l1", "l2", "squared"])
def test_pairwise_distance_and_its_gradient_match_distance(group, metric):
    a, b = samples(group, 2, (6,))
    weights = jnp.arange(24.0).reshape(6, 4) / 24
    results = [
        jax.jit(jax.value_and_grad(lambda a, b, f=f: jnp.sum(weights * f(a, b[:4])), (0, 1)))(a, b)
        for f in (
            lambda a, b: group.pairwise_distance(a, b, metric),
            lambda a, b: group.distance(a[:, None], b[None], metric),
        )
    ]
    for ours, expected in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)


@every_latent
@pytest.mark.parametrize("metric", ["l1", "l2", "squared"])
def test_gradients_are_finite_at_zero_distance_the_wrap_and_half_a_turn(group, metric):
    lengths = jnp.array([0, 1e-20, 1e-7, np.pi, -np.pi, 2 * np.pi, 180, 360])
    directions = jnp.vstack([jnp.eye(group.step_size), jnp.ones(group.step_size)])
    steps = (lengths[:, None, None] * directions).reshape(-1, group.step_size)
    steps = steps[jnp.isfinite(group.exp(steps) ** 2).all(-1) & (group.exp(steps) < 1e6).all(-1)]
    raw = jnp.stack([jnp.zeros(group.raw_size), jnp.full(group.raw_size, np.pi)])

    def total(raw, steps):
        point = group.from_raw(raw)[:, None]
        moved = group.move(point, steps)
        pairwise = group.pairwise_distance(moved[1], moved[1], metric)
        return jnp.sum(group.distance(moved, point, metric)) + pairwise.sum()

    for gradient in jax.jit(jax.grad(total, (0, 1)))(raw, steps):
        assert gradient.dtype == jnp.float32
        assert jnp.isfinite(gradient).all()


@every_latent
def test_float32_gradients_of_a_move_match_float64_at_every_angle(group):
    angles = np.append(np.logspace(-8, np.log10(3.14), 60), [0.4999, 0.5001])
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(len(angles), group.step_size))
    # Where a step turns or stretches, that part is small and the rest is not.
    part = {"SE2": [2], "PlanarSE2()": [2], "SE3": [3, 4, 5], "Aff1": [0]}.get(
        str(group), slice(None)
    )
    steps[:, part] *= (angles / np.linalg.norm(steps[:, part], axis=1))[:, None]
    steps, point = steps.astype(np.float32), np.asarray(samples(group, 1, ())[0])

    def gradients(dtype):
        jacobian = jax.jacrev(lambda step: group.features(group.move(point.astype(dtype), step)))
        return np.asarray(jax.jit(jax.vmap(jacobian))(steps.astype(dtype)))

    single = gradients(np.float32)
    with jax.enable_x64():
        double = gradients(np.float64)
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(single, double, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-3, 0.3, 1.0])
def test_rigid_exponentials_match_jaxlies(scale):
    step = scale * jax.random.normal(jax.random.key(0), (20, 6))
    pose, flat = jaxlie.SE3.exp(step), jaxlie.SE2.exp(step[:, :3])
    expected = jnp.hstack([pose.translation(), pose.rotation().as_matrix().reshape(20, 9)])
    np.testing.assert_allclose(groups.SE3().exp(step), expected, atol=1e-5)
    np.testing.assert_allclose(groups.SE2().exp(step[:, :3])[:, :2], flat.translation(), atol=1e-5)


@pytest.mark.parametrize("spec", SPECS)
def test_the_embedded_form_is_the_same_group(spec):
    group = groups.parse(spec)
    space = group.embedded()
    (point,) = samples(space, 1)
    step = jax.random.normal(jax.random.key(1), (20, group.step_size))
    coordinates = space.coordinates(point)
    assert_same(group, space.coordinates(space.move(point, step)), group.move(coordinates, step))
    np.testing.assert_allclose(space.features(point), group.features(coordinates), atol=1e-5)


@every_latent
def test_log_undoes_exp(group):
    (element,) = samples(group, 1, (4, 50))
    step = jax.jit(group.log)(element)
    assert step.shape == (4, 50, group.step_size)
    assert_same(group, group.exp(step), element)


SMOOTH = ["S1", "R3", "S1xR2", "SE2", "SO3", "SE3", "Scale", "Aff1", "SE2 embedded"]


@pytest.mark.parametrize("name", SMOOTH)
def test_log_gives_back_a_short_step_and_so_has_the_right_gradient(name):
    group = LATENTS[name]
    direction = jax.random.normal(jax.random.key(0), (group.step_size,))
    steps = (
        direction / jnp.linalg.norm(direction) * jnp.array([0, 1e-4, 0.015, 0.21, 1, 3])[:, None]
    )

    def there_and_back(step):
        return group.log(group.exp(step))

    slopes = jax.jit(jax.vmap(jax.jacfwd(there_and_back)))(steps)
    np.testing.assert_allclose(there_and_back(steps), steps, atol=1e-5)
    np.testing.assert_allclose(slopes - np.eye(group.step_size), 0, atol=1e-3)


@pytest.mark.parametrize("name", ["SE2", "SO3", "Aff1"])
def test_a_group_without_a_log_of_its_own_gets_the_same_one(name):
    group = LATENTS[name]
    element = group.exp(jax.random.uniform(jax.random.key(0), (50, group.step_size), minval=-1.5))

    def both(log):
        return jax.jvp(lambda x: log(group.move(element, x)), (0 * step,), (step,))

    step = jnp.ones(group.step_size)
    found = both(lambda x: groups.LatentGroup.log(group, x))
    np.testing.assert_allclose(found, both(group.log), atol=1e-3)


def test_the_log_of_a_half_turn_is_accurate():
    half_turn = jnp.array([0.0, 1, 0, 1, 0, 0, 0, 0, -1])  # about the diagonal of x and y
    step = np.abs(groups.SO3().log(half_turn))
    np.testing.assert_allclose(step, [np.pi / 2**0.5, np.pi / 2**0.5, 0], atol=1e-6)
