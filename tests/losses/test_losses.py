"""Each loss against a value worked by hand, with and without jit."""

from math import exp, log

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gwm_jax import groups, losses

LINE, PLANE, RING = groups.Euclidean(1), groups.Euclidean(2), groups.Circle(10)
# The distances from each prediction to each target are [[0, 2, 5], [1, 1, 4], [3, 1, 2]].
PREDICTED, TARGET = np.array([[0.0], [1.0], [3.0]]), np.array([[0.0], [2.0], [5.0]])
ROWS = [log(1 + exp(-2) + exp(-5)), log(2 + exp(-3)), log(exp(-1) + exp(1) + 1)]
COLUMNS = [log(1 + exp(-1) + exp(-3)), log(exp(-1) + 2), log(exp(-3) + exp(-2) + 1)]


@pytest.fixture(params=["eager", "jit"])
def check(request):
    def run(function, arguments, expected):
        function = jax.jit(function) if request.param == "jit" else function
        result = function(*map(jnp.asarray, arguments))
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)

    return run


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ROWS),
        ({"metric": "l1"}, ROWS),
        ({"symmetric": True}, (np.array(ROWS) + COLUMNS) / 2),
        ({"action": jnp.array([0, 1, 0])}, [log(1 + exp(-5)), 0, log(exp(-1) + 1)]),
        (
            {"metric": "squared", "temperature": 2.0},
            [log(1 + exp(-2) + exp(-12.5)), log(2 + exp(-7.5)), log(exp(-2.5) + exp(1.5) + 1)],
        ),
    ],
)
def test_infonce(check, options, expected):
    check(lambda p, t: losses.infonce(LINE, p, t, **options), (PREDICTED, TARGET), expected)


@pytest.mark.parametrize("metric", ["l1", "l2", "squared"])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("spec", ["R3", "S1xR2"])
def test_infonce_gradient_matches_the_textbook_form(spec, metric, symmetric):
    group, action = groups.parse(spec), jnp.arange(8) % 2
    predicted, target = jax.random.normal(jax.random.key(0), (2, 8, 3))

    def ours(p, t, temperature):
        options = {"metric": metric, "action": action, "symmetric": symmetric}
        return losses.infonce(group, p, t, temperature=temperature, **options) @ jnp.arange(8.0)

    def textbook(p, t, temperature):
        logits = -group.distance(p[:, None], t[None], metric) / temperature
        logits = jnp.where(action[:, None] == action, logits, -jnp.inf)
        each = [-jnp.diag(jax.nn.log_softmax(logits, axis)) for axis in (1, 0)[: 1 + symmetric]]
        return sum(each) / len(each) @ jnp.arange(8.0)

    got, expected = (
        jax.jit(jax.grad(f, (0, 1, 2)))(predicted, target, 0.5) for f in (ours, textbook)
    )
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)


def test_infonce_is_finite_far_from_every_target():
    loss = losses.infonce(LINE, jnp.array([[500.0], [0.0]]), jnp.array([[0.0], [1.0]]))
    np.testing.assert_allclose(loss, [log(1 + exp(1)), log(1 + exp(1))], rtol=1e-4)


@pytest.mark.parametrize(("metric", "expected"), [("l1", 7), ("l2", 5), ("squared", 25)])
def test_transition(check, metric, expected):
    check(
        lambda p, t: losses.transition(PLANE, p, t, metric=metric), ([0.0, 0], [3.0, 4]), expected
    )


def test_entropy(check):
    check(lambda a, b: losses.entropy(RING, a, b, scale=3.0), ([4.0], [-4.0]), exp(-6))


def test_hinge(check):
    arguments = [[0.0, 0], [0, 0]], [[3.0, 4], [0.3, 0.4]]
    check(lambda a, b: losses.hinge(PLANE, a, b, metric="squared"), arguments, [0, 0.75])


def test_binding(check):
    log_identity, slots = np.log([[0.5, 0.5], [0.25, 0.75]]), [[0.0], [500.0]]
    check(losses.binding, (log_identity, slots, [[600.0], [0.0]], 0), log(4))
    check(losses.binding, (log_identity, slots, slots[::-1], 0), 0)


def test_volume(check):
    arguments = [[0.0, 0], [0, 0]], [[3.0, 4], [1, 1]]
    check(lambda a, b: losses.volume(PLANE, a, b, radius=2.0), arguments, [3, 0])


def test_disentanglement_as_a_penalty_and_as_a_mask(check):
    arguments = [1.0, -2, 3], [True, False, False]
    check(losses.disentanglement, arguments, 5)
    check(losses.mask_step, arguments, [1, 0, 0])


def test_reward(check):
    check(losses.reward, ([1.0, 2], [3.0, 2]), [4, 0])


def test_termination(check):
    check(losses.termination, ([0.0, log(3)], [1.0, 0]), [log(2), log(4)])


def test_terms_compose_by_name_and_weight():
    latents = losses.Latents(z=jnp.zeros((3, 1)), z_next=TARGET, predicted=PREDICTED)
    terms = losses.standard_terms({"infonce": 2.0, "transition": 0.5, "volume": 1.0})
    terms["own"] = losses.Term(lambda group, x: x.z_next[:, 0], 3.0)
    total, values = losses.weighted_sum(terms, LINE, latents)
    expected = {"infonce": np.mean(ROWS), "transition": 1, "volume": 5 / 3, "own": 7 / 3}
    assert values == pytest.approx(expected)
    assert total == pytest.approx(2 * np.mean(ROWS) + 0.5 + 5 / 3 + 7)


def test_unknown_names_and_missing_fields_are_refused():
    with pytest.raises(ValueError, match="Unknown loss 'volum'"):
        losses.standard_terms({"volum": 1.0})
    with pytest.raises(ValueError, match=r"Latents\.reward"):
        losses.weighted_sum(losses.standard_terms({"reward": 1.0}), LINE, losses.Latents(0, 0, 0))
