"""Trees of arrays on disk, each in a folder, with a checksum in its file's name."""

import contextlib
import hashlib
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import flax.serialization
import jax

from gwm_jax.errors import InputError
from gwm_jax.files import PARTIAL_SUFFIX, atomic_writer
from gwm_jax.training.phase import Variables

_SUFFIX = ".msgpack"


def save(folder: Path, tree: Variables) -> None:
    """Writes nested dicts and lists of NumPy arrays and text to a new folder, atomically."""
    content = flax.serialization.msgpack_serialize(tree)
    partial = folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    with atomic_writer(partial / _name(content)) as file:
        file.write(content)
    partial.rename(folder)


def load(folder: Path) -> Variables:
    """Reads what `save` wrote, or an orbax tree of format 1, as NumPy arrays.

    Raises:
        InputError: if a file is missing or is not as it was written.
    """
    if is_orbax(folder):
        return _load_orbax(folder)
    paths = [p for p in folder.iterdir() if p.suffix == _SUFFIX and not p.name.startswith(".")]
    if len(paths) != 1:
        raise InputError(f"{folder} should hold one {_SUFFIX} file, and holds {len(paths)}.")
    if _name(content := paths[0].read_bytes()) != paths[0].name:
        raise InputError(f"{paths[0]} is damaged: it does not match the checksum in its name.")
    return flax.serialization.msgpack_restore(content)


def is_orbax(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("_METADATA", "manifest.ocdbt"))


def _name(content: bytes) -> str:
    return f"sha256-{hashlib.sha256(content).hexdigest()[:32]}{_SUFFIX}"


def _load_orbax(folder: Path) -> Variables:
    # From a copy, since orbax reads a path as a pattern.
    with tempfile.TemporaryDirectory() as scratch, _root_logger_kept():
        import orbax.checkpoint as ocp  # a second or two, which newer runs need not pay

        copy, me = shutil.copytree(folder, Path(scratch) / "tree"), jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        try:
            with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
                return checkpointer.restore(copy)
        except Exception as error:  # of a dozen kinds, by the file and the damage
            cause = str(error.__cause__ or error).replace(str(copy), str(folder)).partition(" [")[0]
            raise InputError(f"A file in {folder} is damaged or missing ({cause}).") from error


@contextlib.contextmanager
def _root_logger_kept() -> Iterator[None]:
    """absl gives a root logger with no handler one of its own."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def require_alike(stored: Variables, expected: Variables, folder: Path) -> None:
    """Refuses stored variables that lack an array of `expected`, add one, or differ in shape."""
    there, here = (
        _shapes({name: tree.get(name, {}) for name in expected}) for tree in (stored, expected)
    )
    for name in here | there:
        if there.get(name) != here.get(name):
            raise InputError(
                f"{folder} holds the weights of another architecture: {name} is "
                f"{there.get(name, 'absent')} there, and {here.get(name, 'absent')} in this model."
            )


def named_leaves(tree: Mapping[str, object]) -> dict[str, jax.Array]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def _shapes(tree: Variables) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape for name, leaf in named_leaves(tree).items()}
