"""What users may rely on. A line leaves public_surface.txt only with a step in CHANGELOG.md."""

import inspect
from pathlib import Path

from absl import flags

import gwm_jax as gwm
from gwm_jax.cli.commands import COMMANDS
from gwm_jax.methods import BUILT_IN
from gwm_jax.settings import AGENTS, TABLE

# Users are given these, and never make them.
GIVEN = gwm.Run, gwm.WorldModel, gwm.Progress, gwm.methods.Problem, gwm.methods.Dataset


def parameters(name, function):
    """A line for each, so that a new optional one changes no other line."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if not each.name.startswith("_") and each.name not in ("self", "args", "kwargs"):
            place = "keyword" if each.kind >= each.KEYWORD_ONLY else position
            yield f"{name}({each.name}) {place}" + " optional" * (each.default is not each.empty)


def library(module, prefix):
    for short in module.__all__:
        name, value = f"{prefix}.{short}", getattr(module, short)
        yield name
        if inspect.ismodule(value):
            yield from library(value, name)
        elif inspect.isfunction(value):
            yield from parameters(name, value)
        elif inspect.isclass(value) and not issubclass(value, Exception):
            if value not in (*GIVEN, gwm.methods.Network):
                yield from parameters(name, value)
            yield from members(name, value)


def members(name, cls):
    is_built_in_group = issubclass(cls, gwm.groups.Group) and not inspect.isabstract(cls)
    for short, member in vars(cls).items():
        is_inherited = is_built_in_group and any(hasattr(base, short) for base in cls.__bases__)
        if cls is gwm.methods.Network and short not in ("encode", "predict"):
            continue  # Flax's own
        is_internal = short.startswith("_") or (member.__doc__ or "").startswith("Internal")
        if is_inherited or is_internal or (cls, short) == (gwm.WorldModel, "replace"):
            continue
        if inspect.isfunction(member):
            yield f"{name}.{short}"
            yield from parameters(f"{name}.{short}", member)
        elif isinstance(member, property):
            yield f"{name}.{short}"


def surface():
    yield from library(gwm, "gwm")
    for name, command in COMMANDS.items():
        values = flags.FlagValues()
        command.define(values, [])
        yield from (f"gwm {name} --{flag}" for flag in values)
    yield from (f"--config.{name}" for name in TABLE)
    yield from (f"--model={name}" for name in BUILT_IN)
    yield from (f"--agent={name}" for name in AGENTS)


def test_the_public_names_and_flags_are_those_on_the_list():
    pinned = (Path(__file__).parent / "public_surface.txt").read_text().splitlines()
    assert set(surface()) == set(pinned)
