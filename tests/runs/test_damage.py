"""A stored run is read back as it was written, or refused with the file's name."""

import json
import re
import shutil

import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.training.store import Store

TORUS = gwm.World("torus")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture
def run(torus_run, tmp_path):
    return shutil.copytree(torus_run.path, tmp_path / "lr[0.1]*? {a} %s:\\ü")


def checkpoints(run):
    return [run / "checkpoints" / str(step) for step in Store(run / "checkpoints").steps()]


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def assert_same(run, torus_run):
    jax.tree.map(np.testing.assert_array_equal, gwm.load(run, 1), torus_run.model(1))


@pytest.mark.usefixtures("recompiled")
@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
def test_damage_is_named_and_the_checkpoint_before_mends_it(torus_run, run, damage, caplog):
    weights, newest = map(largest_file, (run / "model", checkpoints(run)[-1]))
    for path in (weights, newest, run / "log.jsonl"):
        damage(path)
    with pytest.raises(gwm.InputError, match=re.escape(f"{weights} is damaged")):
        gwm.load(run)
    again = gwm.train(TORUS, seeds=2, steps=400, out=run)
    assert f"{newest} is damaged" in caplog.text
    assert (again.metrics, again.log) == (torus_run.metrics, torus_run.log)
    assert_same(run, torus_run)


def test_with_no_sound_checkpoint_nothing_is_overwritten(run):
    for folder in checkpoints(run):
        flip_a_bit(largest_file(folder))
    with pytest.raises(gwm.InputError, match=r"is damaged.*No checkpoint is sound"):
        gwm.train(TORUS, seeds=2, steps=400, out=run)


@pytest.mark.parametrize("name", ["config.json", "metrics.json", "model/0.sha256"])
def test_a_damaged_record_is_named(run, name):
    cut_short(run / name)
    with pytest.raises(gwm.InputError, match=name):
        gwm.evaluate(run, TORUS.collect())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder_width": 16}, r"params/encoder/.* is \(2, 32\) there, and \(2, 16\) in this"),
        ({"seeds": 3}, r"is \(2, .* there, and \(3, "),
        ({"latent": "S1(7)xS1"}, r"latent is 'S1xS1' there, and 'S1\(7\)xS1' in config"),
    ],
)
def test_weights_of_another_architecture_are_refused(run, change, message):
    record = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(record | {"config": record["config"] | change}))
    with pytest.raises(gwm.InputError, match=message):
        gwm.load(run)


def test_weights_with_nan_are_refused(torus_run, run):
    tree = Store(run / "model").load(0)
    layer = tree["variables"]["params"]["to_raw"]
    layer["bias"] = layer["bias"] * np.float32([[np.nan], [1]])
    shutil.rmtree(run / "model")
    Store(run / "model").save(0, tree)
    with pytest.raises(gwm.InputError, match="NaN or infinity in params/to_raw/bias"):
        gwm.load(run)
    assert_same(run, torus_run)
