"""What an accelerator does to a matrix product, done on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core.primitives import dot_general_p

import gwm_jax as gwm
from gwm_jax.nets import layers


@pytest.fixture
def rounded_products(monkeypatch):
    """The operands of a product of default precision are rounded to bfloat16."""
    exact = dot_general_p.bind

    def bind(*operands, **options):
        if options["precision"] is None:
            operands = [jax.lax.reduce_precision(x, 8, 7) for x in operands]
        return exact(*operands, **options)

    jax.clear_caches()
    monkeypatch.setattr(dot_general_p, "bind", bind)
    assert jnp.ones((1, 1)) @ jnp.full((1, 1), 1.001) == 1
    yield
    jax.clear_caches()


def test_exact_turns_and_group_arithmetic_stay_exact(torus_run, rounded_products):
    model = torus_run.model()
    z = model.encode(gwm.World("torus").collect().obs)
    assert model.group.distance(model.rollout(z, np.arange(220) % 2)[-1], z).max() < 1e-4
    for spec in ("SE2", "SE3", "Aff1", "D5"):
        group = gwm.groups.parse(spec).embedded()
        a, b = group.sample(jax.random.key(0), (2, 50))
        back = group.compose(group.move(a, group.log(b)), group.inverse(b))
        assert group.distance(back, a).max() < 1e-4


def test_the_derivative_that_suits_a_cpu_is_used_on_no_other_device(monkeypatch):
    def program():
        return str(
            jax.make_jaxpr(lambda x: layers.dense(3).init(jax.random.key(0), x))(jnp.ones((4, 2)))
        )

    assert "custom_jvp" in program()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "custom_jvp" not in program()
