"""What the user says of a log, where its evidence does not."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from gwm_jax.errors import InputError

_CHOICES = {
    "action": ("leads_on", "led_here"),
    "reset": ("same_step", "next_step", "flag_starts", "none"),
    "jumps": ("real", "resets"),
    "checks": ("off",),
}


class Assumptions(NamedTuple):
    """None leaves a question to the evidence. docs/data.md explains each."""

    action: str | None = None
    reset: str | None = None
    jumps: str | None = None
    envs: int | None = None
    checks: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        for name, value in given.items():
            if name not in cls._fields:
                raise InputError(f"Cannot assume {name!r}. Choose from {', '.join(cls._fields)}.")
            if name == "envs" and not (str(value).isdecimal() and int(value) > 0):
                raise InputError(f"envs is {value!r}; give the number of environments.")
            if name != "envs" and value not in _CHOICES[name]:
                raise InputError(f"{name} is {value!r}; choose from {', '.join(_CHOICES[name])}.")
        values: Any = {n: int(value) if n == "envs" else value for n, value in given.items()}
        return cls(**values)


def ambiguity(doubt: str, name: str, **readings: str) -> InputError:
    """The refusal of a log that can be read in more than one way."""
    choices = "; ".join(f"--assume={name}={value} if {text}" for value, text in readings.items())
    return InputError(f"{doubt} Give {choices}.")
