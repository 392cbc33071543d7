import json
import os

import pytest

from gwm_jax.cli import main, process


@pytest.mark.slow
def test_collect_train_and_evaluate(tmp_path, gwm_command):
    def run(line):
        return gwm_command(*line.split(), cwd=tmp_path)

    run("collect --env=torus --size=4 --transitions=400 --out=walk.npz")
    trained = run("train --data=walk.npz --latent=t2 --steps=300 --config.clip=1 --out=run")
    assert "Split: pairs" in trained.stderr
    assert "turns circle 0 by 2π/4.00" in trained.stdout
    assert "run/report.html" in trained.stdout
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    for part in ("test", "train", "no_change"):
        assert {"hits_at_1", "hits_at_5", "mrr", "mrr_5_steps", "candidates"} <= set(metrics[part])
    assert json.loads((tmp_path / "run" / "config.json").read_text())["config"]["clip"] == 1
    assert run("evaluate --run=run --data=walk.npz").stdout.strip() in trained.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fly", "no command 'fly'"),
        ("train --env=torus", "--out is missing"),
        ("train --out=run", "exactly one of --env"),
        ("train --env=taurus --out=run", "taurus"),
        ("train --env=torus --sedes=2 --out=run", "Did you mean: seeds"),
        ("train --env=torus --seeds=two --out=run", "--seeds=two"),
        ("train --env=torus --config.nope=1 --out=run", "no setting 'nope'"),
        ("train --env=torus --config.clip=big --out=run", "clip"),
        ("train --env=torus --losses=volume --out=run", "NAME=VALUE"),
        ("train --data=absent.npz --latent=S1 --out=run", "absent.npz"),
        ("train --data=absent.npz --size=3 --out=run", "goes with --env"),
        ("train --env=torus --option=transitions=3 --out=run", "a flag of its own"),
        ("train --env=torus --noconfig.nope --out=run", "no setting 'nope'"),
        ("train --env=vizdoom --option=walls=3 --out=run", "option of the wrong kind"),
        ("train --env=gimbal --option=sensor_seed=x --out=run", "give a number such as 0"),
        ("collect --env=FrozenLake-v1 --option=map_name=9x9 --out=x", "9x9"),
        ("inspect --data=. --columns=speed=v", "no role 'speed'"),
        ("collect --env=torus --out=.", "already exists"),
        ("evaluate --run=.", "is not a run"),
    ],
)
def test_mistakes_exit_with_2_and_one_message(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    for name in ("configure_jax", "configure_logging"):
        monkeypatch.setattr(process, name, lambda: None)
    assert main.main(line.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.slow
def test_output_survives_an_encoding_that_lacks_its_signs(torus_run, gwm_command):
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = gwm_command("evaluate", f"--run={torus_run.path}", env=narrow, encoding="cp1252")
    assert "\\u03c0" in printed.stdout
