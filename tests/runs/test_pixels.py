import numpy as np
import pytest

import gwm_jax as gwm


def test_vizdoom_gives_heading_and_position(tmp_path, monkeypatch):
    world = gwm.World("vizdoom", transitions=12_000, resolution=32)
    metrics = gwm.train(world, steps=300, out=tmp_path).metrics
    assert metrics["test"]["mrr"][0] > metrics["no_change"]["mrr"][0] + 15
    assert metrics["probes"]["heading_error"][0] < 12
    assert metrics["probes"]["position_r2"][0] > 0.8
    np.testing.assert_allclose(
        np.degrees(metrics["steps"][0]["turn"]).ravel(), [0, 0, 36, -36], atol=1
    )
    assert "A scripted episode" in (tmp_path / "report.html").read_text()

    monkeypatch.setattr(gwm.World, "collect", None)
    assert gwm.train(world, steps=300, out=tmp_path).metrics == metrics


@pytest.mark.parametrize("layout", ["grey", "channels first"])
def test_the_default_encoder_reads_other_pictures(lattice, layout):
    """A dot on a wrapping grid, seen from above in frames of an odd size."""
    arrays = lattice([7, 9])
    for name in ("obs", "next_obs"):
        dot = np.kron(arrays[name][:, :7, None] * arrays[name][:, None, 7:], np.ones((5, 3)))
        arrays[name] = dot if layout == "grey" else np.stack([dot * 255] * 3, 1).astype(np.uint8)
    metrics = gwm.train(gwm.Transitions(**arrays), "T2", steps=300).metrics
    assert metrics["test"]["hits_at_1"][0] > 90


def test_the_published_encoder_takes_a_step():
    world = gwm.World("vizdoom", transitions=60, resolution=16)
    run = gwm.train(world, preset="paper", steps=1, config={"batch_size": 4})
    kernels = run.model().variables["params"]["encoder"]
    assert [kernels[f"Conv_{n}"]["kernel"].shape[-1] for n in range(4)] == [32, 64, 128, 256]
    assert run.metrics["status"] == ["ok"]
