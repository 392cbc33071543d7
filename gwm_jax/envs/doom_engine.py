"""A ViZDoom engine behind a process of its own, so that neither side's death harms the other."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# The shell outlives the server, however that ends, and takes the engine with it.
_REAPER = ["sh", "-c", 'exec 3>&2 2>/dev/null; "$@" 2>&3; kill -KILL 0', "sh"]
_SHARED_MEMORY = Path("/dev/shm")
Commands = list[tuple[str | float, ...]]  # of `doom_server`


class Engine:
    """One room, drawn at `side` pixels. The server stops when this process does."""

    def __init__(self, room: bytes, assets: Path, side: int) -> None:
        self._folder, self._side = Path(tempfile.mkdtemp(prefix="gwm_doom")), side
        (self._folder / "room.wad").write_bytes(room)
        script = Path(__file__).with_name("doom_server.py")
        command = [sys.executable, "-P", str(script), str(self._folder), str(assets), str(side)]
        # In a session of its own it gets no Ctrl-C, of which an engine would die untidily.
        self._server = subprocess.Popen(
            _REAPER * (os.name == "posix") + command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )

    def run(self, steps: list[Commands]) -> list[tuple[np.ndarray, list[float]]]:
        """The frame and the (x, y, heading in degrees) after each step's commands."""
        assert self._server.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._server.stdin.write(json.dumps(steps).encode() + b"\n")
            self._server.stdin.flush()
        return [self._answer() for _ in steps]

    def _answer(self) -> tuple[np.ndarray, list[float]]:
        answers = self._server.stdout
        assert answers is not None
        answer = json.loads(answers.readline() or '"it was killed, or did not answer."')
        size = 3 * self._side**2
        if isinstance(answer, str) or len(pixels := answers.read(size)) < size:
            raise ChildProcessError(f"The ViZDoom engine stopped: {answer}")
        return np.frombuffer(pixels, np.uint8).reshape(self._side, self._side, 3).copy(), answer

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._server:
            pass  # which ends its input, and waits for it
        self._server.wait()
        # A server that ended well has left none of this.
        with contextlib.suppress(FileNotFoundError):
            if instance := (self._folder / "instance").read_text():
                for path in _SHARED_MEMORY.glob(f"ViZDoom*{instance}"):
                    path.unlink()
        shutil.rmtree(self._folder, ignore_errors=True)
