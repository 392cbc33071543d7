"""The run folder. docs/formats.md describes it."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import filelock

from gwm_jax.config import Config
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.files import PARTIAL_SUFFIX, write_text

FORMAT_VERSION = 2
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class Record:
    """What makes a run this run and no other: the contents of config.json."""

    config: Config
    observations: ObservationFormat
    actions: ActionFormat
    data: str  # a fingerprint
    plugins: dict[str, str]  # the user's own parts, by description

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def read(cls, folder: Path) -> Self:
        with _stored(folder) as stored:
            return cls(
                Config(**stored["config"]),
                ObservationFormat(**_as_tuples(stored["observations"])),
                ActionFormat(**_as_tuples(stored["actions"])),
                stored["data"],
                stored["plugins"],
            )

    @property
    def settings(self) -> dict[str, Any]:
        config = dataclasses.asdict(self.config)
        return {"the data's fingerprint": self.data, **config, "own parts": self.plugins}


@dataclasses.dataclass(frozen=True)
class ControlRecord:
    """The same for a folder of `gwm control`."""

    settings: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "control": self.settings}

    @classmethod
    def read(cls, folder: Path) -> Self:
        with _stored(folder) as stored:
            return cls(stored["control"])


def _as_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_tuples(each) for name, each in value.items()}
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


@contextlib.contextmanager
def _stored(folder: Path) -> Iterator[dict[str, Any]]:
    try:
        stored = json.loads((folder / "config.json").read_text())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {stored['format_version']}, and this gwm_jax "
                f"reads up to {FORMAT_VERSION}. Upgrade gwm_jax."
            )
        yield stored
    except (OSError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a run of the kind needed: its config.json is missing or different "
            f"({error}). Name another folder."
        ) from error


@contextlib.contextmanager
def claim(folder: Path, record: Record | ControlRecord) -> Iterator[None]:
    """Holds `folder` for this run, which it must be new to or already hold.

    Raises:
        InputError: if it holds anything else, or another process is training in it.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another process is training in {folder}. Wait for it.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error
    with lock:
        check(folder, record)  # now that nobody else can change it
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            if leftover.is_file():
                leftover.unlink()
        if not (folder / "config.json").exists():
            write_json(folder / "config.json", record.to_json())
        yield


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def check(folder: Path, record: Record | ControlRecord) -> None:
    """Refuses a folder that holds anything but this run."""
    if (folder / "config.json").exists():
        there, here = record.read(folder).settings, record.settings
        if differences := [
            f"{name} is {there.get(name)!r} there and {here.get(name)!r} here"
            for name in here | there
            if there.get(name) != here.get(name)
        ]:
            raise InputError(
                f"{folder} holds a different run: {'; '.join(differences)}. Choose another --out."
            )
    # Hidden files are ours, from a run killed as it began, or a file browser's.
    elif strangers := sorted(path.name for path in folder.glob("[!.]*")):
        raise InputError(
            f"{folder} is not a run, and holds {strangers[0]}. Choose a new or empty --out."
        )
