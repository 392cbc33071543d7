"""Sweeps, devices, hosts, windows and bfloat16 give what a plain run gives."""

import os
import socket
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.methods.group import phases, windows
from gwm_jax.runs.setup import prepare
from gwm_jax.training import chunk
from gwm_jax.training.loop import fit
from tests.runs.test_memory import log_of, swing

TORUS = gwm.World("torus")
BRIEF = {"steps": 20, "latent": "R2"}


def assert_alike(a, b, tolerance=2e-3):
    obs = TORUS.collect().obs
    np.testing.assert_allclose(a.encode(obs), b.encode(obs), atol=tolerance)


@pytest.fixture(scope="module")
def plain():
    return gwm.train(TORUS, seeds=2, **BRIEF)


def test_each_setting_of_a_sweep_equals_its_own_run(plain, tmp_path, monkeypatch):
    compiled, original = [], chunk.compile_chunk
    monkeypatch.setattr(chunk, "compile_chunk", lambda *a: compiled.append(1) or original(*a))
    sweep = {
        "learning_rate": [0.003, 0.01],
        "temperature": [0.5, 1],
        "losses.transition": [0, 5],
        "holdout": [0.3, 0.1],
    }
    run = gwm.train(TORUS, seeds=2, sweep=sweep, out=tmp_path, **BRIEF)
    assert (len(compiled), len(run.table()), len(run.plot().axes)) == (1, 32, 4)
    assert len((tmp_path / "sweep.csv").read_text().splitlines()) == 33
    assert run.table()[31]["mrr"] == plain.metrics["test"]["mrr"][1]
    assert_alike(gwm.load(tmp_path, 31), plain.model(1))
    config = {"learning_rate": 0.003, "temperature": 0.5}
    alone = gwm.train(TORUS, holdout=0.3, losses={"transition": 0}, config=config, **BRIEF)
    assert_alike(run.model(0), alone.model())


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"steps": [1, 2]}, "Cannot sweep 'steps'"),
        ({"temperature": [1, 1]}, "distinct numbers"),
        ({"temperature": [0, 1]}, "above 0"),
        ({"losses.volum": [1, 2]}, "Unknown loss"),
    ],
)
def test_bad_sweeps_are_refused(sweep, message):
    with pytest.raises(gwm.InputError, match=message):
        gwm.train(TORUS, sweep=sweep)


def test_a_batch_over_two_devices_keeps_all_its_negatives(plain):
    shared = gwm.train(TORUS, seeds=2, config={"batch_devices": 2}, **BRIEF)
    assert_alike(shared.model(1), plain.model(1))


def train_on_two_hosts(flags, folder, devices=1):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = (
        f"-m gwm_jax train {flags} --seeds=2 --steps=20 --out=run --processes=2 "
        f"--coordinator=127.0.0.1:{port}"
    )
    options = {"cwd": folder, "env": os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}}
    hosts = [
        subprocess.Popen([sys.executable, *line.split(), f"--process={n}"], **options)
        for n in (0, 1)
    ]
    try:
        assert [host.wait(240) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    return gwm.load(folder / "run", 1)


@pytest.mark.parametrize("batch_devices", [1, 2])
def test_two_processes_match_one_and_their_run_opens_here(plain, tmp_path, batch_devices):
    flags = f"--env=torus --latent=R2 --config.batch_devices={batch_devices}"
    assert_alike(train_on_two_hosts(flags, tmp_path), plain.model(1))


@pytest.mark.parametrize(("name", "value"), [("model", "rigid"), ("latent", "auto")])
def test_bodies_and_filters_spread_seeds_over_hosts_and_batches_over_devices(tmp_path, name, value):
    table = gwm.World("tabletop", pixels=False, transitions=1500)
    data = table.collect() if name == "model" else log_of(map(swing, range(40)))
    gwm.save_data(data, tmp_path / "log.npz")
    flags = f"--data=log.npz --{name}={value} --config.batch_devices=2"
    spread = train_on_two_hosts(flags, tmp_path, devices=2)
    with prepare(data, {name: value, "seeds": 2, "steps": 20}) as setup:
        alone = setup.models(fit(setup.training(), setup.settings.members)[0])[1]
    assert setup.record.config["belief"] if name == "latent" else len(spread.group) == 2
    chex.assert_trees_all_close(spread.variables, alone.variables, atol=1e-3)


def test_frames_past_the_limit_are_trained_on_in_windows(tmp_path, monkeypatch):
    sizes, original = [], phases.preprocessed_copy
    monkeypatch.setattr(
        phases, "preprocessed_copy", lambda *a: sizes.append(len(a[0])) or original(*a)
    )
    for name, array in gwm.World("zoom", transitions=6000).collect().arrays().items():
        np.save(tmp_path / name, array)
    config = {"window_megabytes": 0.4, "batch_size": 120}
    run = gwm.train(gwm.load_data(tmp_path), "Scale", steps=200, config=config)
    assert len(sizes) > 4
    assert max(sizes) < 1500
    assert run.metrics["test"]["mrr"][0] > 10 * run.metrics["no_change"]["mrr"][0]


def test_windows_cover_the_log_though_the_batches_draw_fewer_rows():
    data, config = gwm.World("zoom", transitions=6000).collect(), {"holdout": 0, "latent": "Scale"}
    with prepare(data, config) as setup:
        problem = windows.within_memory(setup.problem, room=2000, steps=40, batch_size=8)
    seen = [problem.at(round_).data.source for round_ in range(problem.rounds)]
    assert set(np.concatenate(seen)) == set(setup.problem.data.source)


def test_bfloat16_is_the_encoders_alone():
    run = gwm.train(TORUS, steps=400, config={"precision": "bfloat16"})
    model, obs = run.model(), TORUS.collect().obs
    assert run.metrics["test"]["hits_at_1"] == [100]
    assert "bf16" in str(jax.make_jaxpr(model.encode)(obs))
    assert "bf16" not in str(jax.make_jaxpr(model.predict)(model.encode(obs), 0))
