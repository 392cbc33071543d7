"""Sorting a caller's arguments into settings, which can be stored, and code, which cannot."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from gwm_jax import groups
from gwm_jax.errors import InputError
from gwm_jax.losses import Term
from gwm_jax.methods.base import Plugins


def separate(
    latent: Any, encoder: Any, losses: Mapping[str, float | Term]
) -> tuple[dict[str, Any], Plugins]:
    """The settings that these arguments choose, and the code among them."""
    chosen: dict[str, Any] = {}
    group = None
    if isinstance(latent, groups.LatentGroup):
        chosen["latent"] = _describe(latent, str)
        group = None if _parses_to(chosen["latent"], latent) else latent
    elif isinstance(latent, str) and latent.strip().lower() == "auto":
        chosen["latent"] = "auto"
    elif latent is not None:
        try:
            chosen["latent"] = str(groups.parse(latent))
        except ValueError as error:
            raise InputError(str(error)) from error
    if isinstance(encoder, str):
        chosen["encoder"], encoder = encoder, None
    terms = {name: term for name, term in losses.items() if isinstance(term, Term)}
    if losses:
        chosen["losses"] = {n: float(getattr(term, "weight", term)) for n, term in losses.items()}  # type: ignore[arg-type]
    return chosen, Plugins(group, encoder, terms)


def describe(plugins: Plugins) -> dict[str, str]:
    """A description of each part that the user gave."""
    parts: dict[str, Any] = {"latent": plugins.group, "encoder": plugins.encoder}
    parts |= {f"loss {name}": term.function for name, term in plugins.terms.items()}
    return {name: _describe(part) for name, part in parts.items() if part is not None}


def _parses_to(spec: str, group: groups.LatentGroup) -> bool:
    with contextlib.suppress(ValueError):
        return groups.parse(spec) == group
    return False


def _describe(part: Any, show: Callable[[Any], str] = repr) -> str:
    """A description of the user's code that is the same in every process."""
    return " ".join(re.sub(r" at 0x\w+", "", show(part)).split())
