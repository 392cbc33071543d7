"""The run folder. docs/formats.md describes it."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.files import PARTIAL_SUFFIX, write_text
from gwm_jax.settings import IDLE, Flat

FORMAT_VERSION = 2
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class Record:
    """What makes a run this run and no other: the contents of config.json."""

    config: Flat
    observations: ObservationFormat
    actions: ActionFormat
    data: str  # a fingerprint
    plugins: Mapping[str, str]  # the user's own parts, by description
    code: Mapping[str, str]  # and by fingerprint
    format_version: int = FORMAT_VERSION

    def to_json(self) -> dict[str, Any]:
        return {"format_version": self.format_version, **dataclasses.asdict(self)}

    @classmethod
    def read(cls, folder: Path) -> Self:
        with _stored(folder) as stored:
            config = IDLE | stored["config"]
            observations = {"stack": config["stack"], **_as_tuples(stored["observations"])}
            return cls(
                config,
                ObservationFormat(**observations),
                ActionFormat(**_as_tuples(stored["actions"])),
                stored["data"],
                stored["plugins"],
                stored.get("code", {}),
                stored["format_version"],
            )

    def differences(self, there: Self) -> list[str]:
        """How the run that is stored `there` is not this one."""
        ours, theirs = (
            {"the data's fingerprint": r.data, "the rates' usual step": r.actions.dt, **r.config}
            for r in (self, there)
        )
        found = _differences(ours, theirs)
        for name in {**self.plugins, **there.plugins}:
            # Format 1 has only descriptions.
            field = "code" if there.code else "plugins"
            if getattr(self, field).get(name) != getattr(there, field).get(name):
                is_in_both = name in self.plugins and name in there.plugins
                how = "has other code or values" if is_in_both else "is in only one of them"
                found.append(f"your own {name} {how}")
        return found


def _differences(here: Flat, there: Flat) -> list[str]:
    return [
        f"{name} is {there.get(name)!r} there and {here.get(name)!r} here"
        for name in {**here, **there}
        if there.get(name) != here.get(name)
    ]


@dataclasses.dataclass(frozen=True)
class ControlRecord:
    """The same for a folder of `gwm control`."""

    settings: Flat

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "control": self.settings}

    @classmethod
    def read(cls, folder: Path) -> Self:
        with _stored(folder) as stored:
            return cls(stored["control"])

    def differences(self, there: Self) -> list[str]:
        return _differences(json.loads(json.dumps(self.settings)), there.settings)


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
    except (
        OSError,
        json.JSONDecodeError,
        UnicodeError,
        KeyError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(
            f"{folder} is not a run of the kind needed: its config.json is missing, damaged or "
            f"different ({error}). Name another folder."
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


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text())
    except ValueError as error:
        raise InputError(
            f"{path} is damaged ({error}). Run its command again to mend it."
        ) from error


def is_format_1(folder: Path) -> bool:
    return (folder / "config.json").is_file() and Record.read(folder).format_version == 1


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def check(folder: Path, record: Record | ControlRecord) -> None:
    """Refuses a folder that holds anything but this run."""
    if (folder / "config.json").exists():
        if differences := record.differences(record.read(folder)):  # type: ignore[arg-type]
            raise InputError(
                f"{folder} holds a different run: {'; '.join(differences)}. Choose another --out."
            )
    elif folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a folder as --out.")
    # Hidden files are ours, from a run killed as it began, or a file browser's.
    elif strangers := sorted(path.name for path in folder.glob("[!.]*")):
        raise InputError(
            f"{folder} is not a run, and holds {strangers[0]}. Choose a new or empty --out."
        )
