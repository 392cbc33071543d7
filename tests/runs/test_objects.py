import jax
import numpy as np
import pytest

import gwm_jax as gwm

SMALL = gwm.World("shapes", library=6, objects=3, transitions=1000)


def test_howm_generalises_to_new_scenes_on_a_texture_off_the_grid(tmp_path):
    world = gwm.World("rush_hour", library=8, transitions=20_000, background="texture", shift=3)
    run = gwm.train(world, steps=1000, out=tmp_path)
    assert run.metrics["test"]["mrr_5_steps"][0] > 99.5 > run.metrics["no_change"]["mrr_5_steps"][0]
    assert run.metrics["equivariance"]["slots"][0] < 1e-4
    assert run.metrics["equivariance"]["library"][0] < 0.3

    data, model = (
        gwm.World("rush_hour", **world.options, transitions=20, seed=5).collect(),
        gwm.load(tmp_path),
    )
    z, z_next = model.encode(data.obs), model.encode(data.next_obs)
    present = np.sort(np.argsort(z.binding.sum(-1), axis=1)[:, -5:])
    np.testing.assert_array_equal(present, data.state[data.obs_index, :, 0])
    predicted = jax.jit(jax.vmap(model.predict))(z, data.action)
    distances = [np.median(model.group.distance(each, z_next)) for each in (predicted, z)]
    assert distances[0] < 0.3 * distances[1]
    page = (tmp_path / "report.html").read_text()
    assert all(title in page for title in ("The slots", "The binding", "A rollout"))


@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({"model": "howm", "preset": "paper", "latent": "S1xR1"}, 4),
        ({"model": "cswm_n"}, 6),
        ({"model": "cswm_k"}, 3),
        ({"model": "cswm_k_copied"}, 3),
        ({"model": "cwm_n"}, 6),
        ({"model": "monet_bm"}, 6),
    ],
    ids=lambda value: value["model"] if isinstance(value, dict) else "",
)
def test_each_model_learns_and_has_its_symmetry(options, slots):
    config = {"slot_steps": 3, "slot_batch_size": 4, "batch_size": 32, "step_width": 16}
    run = gwm.train(SMALL, steps=40, config=config | {"candidates": 10, "queries": 10}, **options)
    totals = [entry["total"][0] for entry in run.log if entry["phase"] == "main"]
    assert np.mean(totals[-5:]) < np.mean(totals[:2])
    assert run.model().encode(np.zeros((50, 50, 3))).slots.shape[0] == slots
    is_equivariant = run.metrics["equivariance"]["slots"][0] < 1e-3
    assert is_equivariant == (options["model"] != "cwm_n")


def test_object_models_need_pictures():
    with pytest.raises(gwm.InputError, match="needs images"):
        gwm.train(gwm.World("torus"), model="howm")
