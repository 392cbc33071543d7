import json
import shutil
import subprocess
import sys
import time

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import gwm_jax as gwm
from gwm_jax.methods.group import hyperparameters

TORUS = gwm.World("torus")


def test_a_folder_holds_what_the_run_returned(torus_run):
    names = {path.name for path in torus_run.path.iterdir()}
    assert {"config.json", "checkpoints", "log.jsonl", "report.html", "metrics.json"} <= names
    assert json.loads((torus_run.path / "metrics.json").read_text()) == torus_run.metrics
    jax.tree.map(np.testing.assert_array_equal, gwm.load(torus_run.path, 1), torus_run.model(1))


def test_evaluate_scores_the_same_split_again_and_new_data_whole(torus_run, recompiled):
    assert gwm.evaluate(torus_run.path, TORUS.collect()) == torus_run.metrics
    walk = gwm.evaluate(torus_run.path, gwm.World("torus", transitions=500).collect())
    assert walk["test"]["mrr_5_steps"] == [100, 100]
    assert "train" not in walk


def test_evaluate_refuses_data_of_another_kind(torus_run):
    with pytest.raises(gwm.InputError, match=r"has shape \(12,\)"):
        gwm.evaluate(torus_run.path, gwm.World("torus", size=6).collect())
    arrays = TORUS.collect().arrays()
    arrays["action"][7] = 5
    with pytest.raises(gwm.InputError, match="'action' is 5 in row 7"):
        gwm.evaluate(torus_run.path, gwm.Transitions(**arrays))


def test_another_run_is_refused_with_the_difference(torus_run):
    with pytest.raises(gwm.InputError, match="steps is 400 there and 401 here"):
        gwm.train(TORUS, seeds=2, steps=401, out=torus_run.path)
    with pytest.raises(gwm.InputError, match="the data's fingerprint is"):
        gwm.train(gwm.World("torus", size=4, columns=6), seeds=2, steps=400, out=torus_run.path)


def test_a_strangers_folder_and_a_busy_one_are_refused(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(gwm.InputError, match="Another"):
        gwm.train(TORUS, out=tmp_path)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(gwm.InputError, match=r"holds thesis\.tex"):
        gwm.train(TORUS, out=tmp_path)


def test_a_newer_format_is_refused(torus_run, tmp_path):
    folder = shutil.copytree(torus_run.path, tmp_path / "run")
    record = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(gwm.InputError, match="Upgrade gwm_jax"):
        gwm.load(folder)


def test_orbax_reads_the_checkpoints_and_the_record_has_only_the_familys_settings(torus_run):
    with ocp.CheckpointManager(torus_run.path / "checkpoints") as manager:
        assert len(manager.all_steps()) == 2 and manager.latest_step() == 600
    record = json.loads((torus_run.path / "config.json").read_text())
    assert record["request"] == {"seeds": 2, "steps": 400}
    assert "temperature" in record["config"] and not {"objects", "bodies"} & {*record["config"]}
    reasons = {name: each["reason"] for each in record["recipe"] for name in each["settings"]}
    assert "one outcome" in reasons["memory"] and "States recur" in reasons["split"]


def test_a_default_that_changes_before_a_resume_changes_nothing(tmp_path, monkeypatch):
    data, options = TORUS.collect(), {"latent": "auto", "steps": 80}
    unbroken = gwm.train(data, **options)

    def stop(now):
        if now.update > 230:
            raise KeyboardInterrupt

    monkeypatch.setattr("gwm_jax.training.loop.CHECKPOINT_SECONDS", 0.2)
    with pytest.raises(KeyboardInterrupt):
        gwm.train(data, out=tmp_path, callback=stop, **options)
    monkeypatch.setitem(hyperparameters._LOSSES, "transition", 0.5)
    monkeypatch.setattr("gwm_jax.methods.encoding._FEW_FEATURES", 0)  # a wider encoder
    monkeypatch.delattr("gwm_jax.methods.group.latent_choice.choose")
    resumed = gwm.train(data, out=tmp_path, **options)
    assert (resumed.config, resumed.metrics) == (unbroken.config, unbroken.metrics)
    jax.tree.map(np.testing.assert_array_equal, resumed.model(), unbroken.model())
    assert gwm.train(data, "S1xS1", steps=1).config["encoder_width"] == 128


def test_a_run_killed_again_and_again_ends_like_an_unbroken_one(tmp_path, forked):
    script = (
        "import gwm_jax as gwm, gwm_jax.training.loop as loop; loop.CHECKPOINT_SECONDS = 0.1;"
        "from gwm_jax.cli import process; process.configure_jax();"
        "import jax; jax.config.update('jax_num_cpu_devices', 2);"  # a worker may have one core
        "gwm.train(gwm.World('torus', goal=(0, 0)), seeds=2, steps=3000, out={!r})"
    )
    killed, unbroken = tmp_path / "killed", tmp_path / "unbroken"
    subprocess.run([sys.executable, "-c", script.format(str(unbroken))], check=True)
    for moment in ("config.json", "checkpoints/*tmp*", "checkpoints/[12]???", "model"):
        process = forked(exec, script.format(str(killed)), {})
        while not any(killed.glob(moment)) and process.is_alive():
            time.sleep(0.001)
        process.kill()
        process.join()
        if moment == "config.json":
            with pytest.raises(gwm.InputError, match="has not finished"):
                gwm.load(killed)
    last = forked(exec, script.format(str(killed)), {})
    last.join()
    assert last.exitcode == 0
    for seed in range(2):
        jax.tree.map(
            np.testing.assert_array_equal, gwm.load(killed, seed), gwm.load(unbroken, seed)
        )
    for name in ("log.jsonl", "metrics.json"):
        assert (killed / name).read_text() == (unbroken / name).read_text()
