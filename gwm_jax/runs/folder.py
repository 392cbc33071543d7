"""The run folder. docs/formats.md describes it."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import filelock

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.files import PARTIAL_SUFFIX, write_text
from gwm_jax.runs import migration
from gwm_jax.settings import Flat

FORMAT_VERSION = 3
SAVED = "saved.json"  # in place of metrics.json, in a folder that `gwm.save` wrote
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class Record:
    """What makes a run this run and no other: the contents of config.json."""

    config: Flat  # every setting of its family
    request: Flat  # those that the user gave
    recipe: Sequence[Mapping[str, Any]]  # how the others were chosen: "settings" and a "reason"
    metrics: dict[str, Any]  # the entries of metrics.json that were known before training
    observations: ObservationFormat
    actions: ActionFormat
    data: str  # a fingerprint
    plugins: Mapping[str, str]  # the user's own parts, by description
    code: Mapping[str, str]  # and by fingerprint
    rows: int = 0  # of the data
    start: str = ""  # a fingerprint of the weights that it went on from
    format_version: int = FORMAT_VERSION

    def to_json(self) -> dict[str, Any]:
        return {"format_version": self.format_version, **dataclasses.asdict(self)}

    @classmethod
    def read(cls, folder: Path) -> Self:
        with _stored(folder) as stored:
            fields = migration.record(stored)
            fields["observations"] = ObservationFormat(**_as_tuples(fields["observations"]))
            fields["actions"] = ActionFormat(**_as_tuples(fields["actions"]))
            return cls(**fields)

    def differences(self, there: Self) -> list[str]:
        """How the run that is stored `there` is not this one. Its own choices may be spelt out."""
        asked = json.loads(json.dumps(self.request))
        spelt = {n: x for n, x in asked.items() if n in there.config and there.config[n] == x}
        ours = {"the data's fingerprint": self.data, **asked}
        theirs = {"the data's fingerprint": there.data, **there.request, **spelt}
        for name in asked.keys() - theirs.keys():
            theirs[name] = (
                "auto" if asked[name] == "auto" and name != "latent" else there.config.get(name)
            )
        found = _differences(ours, theirs) + ["the start differs"] * (self.start != there.start)
        for name in {**self.plugins, **there.plugins}:
            if self.code.get(name) != there.code.get(name):
                is_in_both = name in self.plugins and name in there.plugins
                how = "has other code or values" if is_in_both else "is in only one of them"
                found.append(f"your own {name} {how}")
        return found


def _differences(here: Flat, there: Flat) -> list[str]:
    def told(value: object) -> str:
        return "not given" if value is None else repr(value)

    return [
        f"{name} is {told(there.get(name))} there and {told(here.get(name))} here"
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


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def resumable(folder: Path) -> Record | None:
    """The record of the run in `folder`, or None if the folder is new or empty."""
    if not _holds_run(folder):
        return None
    if (record := Record.read(folder)).format_version < FORMAT_VERSION:
        raise InputError(
            f"{folder} holds a run of an earlier release, which is left as it is. gwm.load opens "
            "its model, or if it is unfinished its last checkpoint. Choose another --out."
        )
    return record


def check(folder: Path, record: Record | ControlRecord) -> None:
    """Refuses a folder that holds anything but this run."""
    if _holds_run(folder) and (differences := record.differences(record.read(folder))):  # type: ignore[arg-type]
        raise InputError(
            f"{folder} holds a different run: {'; '.join(differences)}. Choose another --out."
        )


def _holds_run(folder: Path) -> bool:
    """Refuses one that holds something else."""
    if (folder / SAVED).exists():
        raise InputError(f"{folder} holds a saved model. Give it as --start, and a new --out.")
    if (folder / "config.json").exists():
        return True
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a folder as --out.")
    # Hidden files are ours, from a run killed as it began, or a file browser's.
    if strangers := sorted(path.name for path in folder.glob("[!.]*")):
        raise InputError(
            f"{folder} is not a run, and holds {strangers[0]}. Choose a new or empty --out."
        )
    return False
