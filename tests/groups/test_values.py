import jax.numpy as jnp
import numpy as np
import pytest

from gwm_jax import groups
from gwm_jax.groups import Circle, Euclidean, Product


def test_a_circle_goes_the_short_way_round():
    circle = Circle(10)
    assert circle.distance(jnp.array([4.0]), jnp.array([-4.0])) == pytest.approx(2)
    assert circle.move(jnp.array([4.0]), jnp.array([3.0])) == pytest.approx(-3)


@pytest.mark.parametrize(("metric", "expected"), [("l1", 7), ("l2", 5), ("squared", 25)])
def test_a_product_joins_its_factors_differences(metric, expected):
    group = Product(Circle(10), Euclidean(1))
    distance = group.distance(jnp.array([4.0, 1.0]), jnp.array([-3.0, 5.0]), metric)
    assert distance == pytest.approx(expected)


@pytest.mark.parametrize(("projection", "length"), [(0.0, 4), (0.5, 2), (1.0, 1)])
def test_the_lift_projects_by_degrees(projection, length):
    point = Circle().embedded().from_raw(jnp.array([0.0, 4.0]), projection)
    np.testing.assert_allclose(point, [0, length], rtol=1e-6)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("s1", Circle()),
        ("T2", Product(Circle(), Circle())),
        (" S1 X r2", Product(Circle(), Euclidean(2))),
        ("R1xS1(360)", Product(Euclidean(1), Circle(360))),
    ],
)
def test_parse(spec, expected):
    assert groups.parse(spec) == expected == groups.parse(str(expected))


@pytest.mark.parametrize("spec", ["", "S2", "R0", "S1x", "S1*R2"])
def test_parse_names_the_bad_factor(spec):
    with pytest.raises(ValueError, match="unknown factor"):
        groups.parse(spec)
