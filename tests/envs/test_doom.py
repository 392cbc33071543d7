import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

import gwm_jax as gwm


def test_the_room_follows_the_gymnasium_interface():
    with gwm.World("vizdoom").make() as env:
        check_env(env, skip_render_check=True)


@pytest.mark.parametrize("turn", [36, 20])
def test_turns_are_exact_from_any_heading(turn):
    data = gwm.World("vizdoom", transitions=300, turn=turn, size=512).collect()
    change = np.degrees(data.state[data.next_index, 2] - data.state[data.obs_index, 2])
    expected = np.array([0, 0, turn, -turn])[data.action]
    np.testing.assert_allclose((change - expected + 180) % 360 - 180, 0, atol=0.02)
    assert 0.1 < np.degrees(data.state[0, 2]) % turn < turn - 0.1
    assert (data.frames.shape[1:], data.frames.dtype) == ((64, 64, 3), np.uint8)
    assert ((data.state[:, :2] > 0) & (data.state[:, :2] < 512)).all()


def test_the_reward_is_distance_and_then_ten():
    with gwm.World("vizdoom").make() as env:
        env.reset(options={"state": (288, 576, 0)})
        steps = [env.step(1)[1:3]]
        while not steps[-1][1]:
            steps.append(env.step(0)[1:3])
    assert steps[0][0] == pytest.approx(-288 / np.hypot(576, 576))
    assert steps[-1] == (10, True)
    assert steps[-2][0] <= -0.1


def test_textures_are_options_and_are_checked():
    frames = [
        gwm.World("vizdoom", transitions=1, **options).collect().frames
        for options in ({}, {"walls": "BROWN1,GRAY5,STONE2,METAL2"})
    ]
    assert (frames[0] != frames[1]).any()
    with pytest.raises(gwm.InputError, match="no texture 'VELVET'"):
        gwm.World("vizdoom", floor="VELVET").make()


def test_the_bytes_do_not_depend_on_the_workers(tmp_path, gwm_command):
    for workers in (0, 2):
        options = "--env=vizdoom", "--transitions=4300", "--option=resolution=8"
        gwm_command("collect", *options, f"--workers={workers}", f"--out={workers}", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "2"]
    assert (tmp_path / "0").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGKILL", "engine killed", "server killed"])
def test_nothing_is_left_behind(tmp_path, how, workers):
    flags = "--env=vizdoom", "--option=resolution=8", f"--workers={workers}", "--out=room.npz"
    parent = psutil.Popen(
        [sys.executable, "-m", "gwm_jax", "collect", *flags],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
        # A shell starts background jobs, which these tests may be, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stderr=subprocess.PIPE,
        text=True,
    )
    engines = []
    while len(engines) < max(workers, 1):
        assert parent.poll() is None
        time.sleep(0.05)
        family = parent.children(recursive=True)
        engines = [p for p in family if p.name() == "vizdoom" and sum(p.cpu_times()[:2]) > 0.5]
    shared = {m.path for e in engines for m in e.memory_maps() if m.path.startswith("/dev/shm")}
    if how == "Ctrl-C":
        os.killpg(parent.pid, signal.SIGINT)
    elif how.startswith("SIG"):
        parent.send_signal(getattr(signal, how))
    else:
        (engines[0] if how == "engine killed" else engines[0].parent()).kill()
    message = parent.communicate(timeout=60)[1]
    assert parent.returncode != 0
    assert "Traceback" not in message
    assert ("engine stopped" in message) == how.endswith("killed")
    alive = psutil.wait_procs(family, timeout=10)[1]
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.iterdir()) == []
    assert not any(map(os.path.exists, shared))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_stops_the_engines(tmp_path, monkeypatch, workers):
    def join(episodes, transitions):
        next(episodes)
        raise MemoryError

    monkeypatch.setattr("gwm_jax.envs.episodes.join", join)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.raises(MemoryError):
        gwm.World("vizdoom", transitions=500, workers=workers, resolution=8).collect()
    assert [p for p in psutil.Process().children(recursive=True) if p.name() == "vizdoom"] == []
    assert list(tmp_path.iterdir()) == []
