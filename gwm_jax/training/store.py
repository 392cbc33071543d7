"""Numbered trees of arrays on disk, written by orbax, each with its checksums beside it."""

import contextlib
import dataclasses
import hashlib
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from gwm_jax.errors import InputError
from gwm_jax.files import write_text
from gwm_jax.training.phase import Variables

_KEPT = 2  # steps
_SUMS = ".sha256"


@dataclasses.dataclass(frozen=True)
class Store:
    """The last two steps of an orbax `CheckpointManager`. One counts once its checksums are there.

    A tree is nested dictionaries and lists of NumPy arrays and text.
    """

    folder: Path

    def steps(self) -> list[int]:
        names = (path.stem for path in self.folder.glob(f"[0-9]*{_SUMS}"))
        return sorted(int(name) for name in names if (self.folder / name).is_dir())

    def save(self, step: int, tree: Variables) -> None:
        """A kill at any point leaves the newest earlier step sound."""
        self.folder.mkdir(exist_ok=True)
        with _orbax(self.folder) as (ocp, folder, alone):
            options = ocp.CheckpointManagerOptions(
                max_to_keep=_KEPT,
                create=False,
                enable_async_checkpointing=False,
                multiprocessing_options=alone,
            )
            handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
            with ocp.CheckpointManager(folder, options=options, item_handlers=handler) as manager:
                manager.save(step, args=ocp.args.PyTreeSave(tree))
        files = sorted(path for path in (self.folder / str(step)).rglob("*") if path.is_file())
        lines = [
            f"{_checksum(path)}  {path.relative_to(self.folder).as_posix()}\n" for path in files
        ]
        write_text(self.folder / f"{step}{_SUMS}", "".join(lines))
        self.discard_after(step)

    def load(self, step: int) -> Variables:
        """Raises an `InputError` that names any file which is missing, or not as it was written."""
        if not (sums := self.folder / f"{step}{_SUMS}").is_file():
            raise InputError(f"{sums} is missing.")
        lines = sums.read_text(errors="replace").splitlines(keepends=True)
        for line in lines or [""]:
            checksum, _, name = line.rstrip("\n").partition("  ")
            if not line.endswith("\n") or not (path := self.folder / name).is_file():
                raise InputError(f"{sums} is damaged, or its {name!r} is missing.")
            if _checksum(path) != checksum:
                raise InputError(
                    f"{path} is damaged: it does not match its checksum in {sums.name}."
                )
        return read_tree(self.folder / str(step) / "default")

    def discard_after(self, step: int) -> None:
        """Removes any later step, and whatever a kill has left of a step."""
        kept = [each for each in self.steps() if each <= step]
        names = {f"{each}{ending}" for each in kept for ending in ("", _SUMS)}
        for path in sorted(self.folder.glob("*"), key=Path.is_dir):  # checksums first
            if path.name not in names:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def read_tree(folder: Path) -> Variables:
    """One orbax tree, as NumPy arrays."""
    with _orbax(folder) as (ocp, link, alone):
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        try:
            with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
                return checkpointer.restore(link)
        except Exception as error:  # of a dozen kinds, by the file and the damage
            cause = str(error.__cause__ or error).replace(str(link), str(folder)).partition(" [")[0]
            raise InputError(f"A file in {folder} is damaged or missing ({cause}).") from error


@contextlib.contextmanager
def _orbax(folder: Path) -> Iterator[tuple[Any, Path, Any]]:
    """The package, a link to `folder`, and the options of a process that works alone.

    orbax reads a path as a pattern, so it is given a link with a plain name.
    """
    # Without a handler, absl would give the root logger one of its own.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        import orbax.checkpoint as ocp  # a second, which a run with no folder need not pay

        with tempfile.TemporaryDirectory() as scratch:
            (link := Path(scratch) / "run").symlink_to(folder.resolve(), target_is_directory=True)
            me = jax.process_index()
            yield (
                ocp,
                link,
                ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me}),
            )
    finally:
        logging.root.removeHandler(handler)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
