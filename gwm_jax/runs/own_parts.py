"""The user's own code, which a run folder can name and fingerprint, but not store."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping
from typing import Self

from gwm_jax import groups, methods
from gwm_jax.errors import InputError
from gwm_jax.losses import Term
from gwm_jax.methods import Method
from gwm_jax.nets import own_encoders
from gwm_jax.runs.fingerprint import fingerprint
from gwm_jax.settings import Flat, has_path, value_at


@dataclasses.dataclass(frozen=True)
class OwnParts:
    method: Method | None = None  # or a built-in one, given as an object
    group: groups.LatentGroup | None = None
    encoder: own_encoders.Own | None = None
    terms: Mapping[str, Term] = dataclasses.field(default_factory=dict)

    @classmethod
    def among(
        cls,
        model: str | Method | None = None,
        latent: str | groups.LatentGroup | None = None,
        encoder: str | own_encoders.Own | None = None,
        losses: Mapping[str, float | Term] | None = None,
    ) -> tuple[Self, Flat]:
        """The code among a caller's arguments, and the flat settings that they choose."""
        chosen: dict[str, object] = {}
        if not isinstance(model, str | Method | None):
            raise InputError(f"model is {model!r}; give a name, or an instance of a Method.")
        if isinstance(latent, groups.LatentGroup):
            chosen["latent"] = cls.spec(latent)
        elif latent is not None:
            is_auto = isinstance(latent, str) and latent.strip().lower() == "auto"
            chosen["latent"] = "auto" if is_auto else str(_parsed(latent))
        chosen |= {
            n: v for n, v in {"model": model, "encoder": encoder}.items() if isinstance(v, str)
        }
        if losses:
            chosen["losses"] = {name: _weight(name, term) for name, term in losses.items()}
        is_own_group = isinstance(latent, groups.LatentGroup) and not _is_built_in(latent)
        return cls(
            model if isinstance(model, Method) else None,
            latent if is_own_group else None,  # type: ignore[arg-type]
            None if isinstance(encoder, str) else encoder,
            {name: term for name, term in (losses or {}).items() if isinstance(term, Term)},
        ), chosen

    @classmethod
    def of(cls, method: Method) -> Self:
        """Those that a method has been given."""
        latent, encoder, terms = (
            value_at(method, path) if has_path(method, path) else None
            for path in ("latent", "encoder.own", "objective.own")
        )
        is_own_group = isinstance(latent, groups.LatentGroup) and not _is_built_in(latent)
        is_own = methods.name_of(method) is None
        return cls(
            method if is_own else None, latent if is_own_group else None, encoder, terms or {}
        )

    @staticmethod
    def spec(latent: object) -> str:
        return _without_addresses(str(latent))

    def method_of(self, name: str) -> Method:
        """The user's own, or else the built-in one that a run has recorded."""
        is_own = self.method is not None and methods.name_of(self.method) is None
        return self.method if self.method and is_own else methods.named(name)

    def descriptions(self) -> dict[str, str]:
        """A few words for each part, which are the same in every process."""
        return {name: _describe(part) for name, part in self._parts().items()}

    def fingerprints(self) -> dict[str, str]:
        """A hash for each part, which changes with its code and with the values that it holds."""
        return {name: fingerprint(part) for name, part in self._parts().items()}

    def _parts(self) -> dict[str, object]:
        is_built_in = self.method is not None and methods.name_of(self.method) is not None
        parts = {
            "model": None if is_built_in else self.method,
            "latent": self.group,
            "encoder": self.encoder,
        }
        parts |= {f"loss {name}": term.function for name, term in self.terms.items()}  # type: ignore[misc]
        return {name: part for name, part in parts.items() if part is not None}


def _parsed(latent: object) -> groups.LatentGroup:
    if not isinstance(latent, str):
        raise InputError(f"latent is {latent!r}; give a spec such as 'S1xR2', or a LatentGroup.")
    try:
        return groups.parse(latent)
    except ValueError as error:
        raise InputError(str(error)) from error


def _weight(name: str, term: float | Term) -> float:
    try:
        return float(getattr(term, "weight", term))  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The loss {name!r} is {term!r}; give a weight or a losses.Term."
        ) from error


def _is_built_in(group: groups.LatentGroup) -> bool:
    with contextlib.suppress(ValueError):
        return groups.parse(OwnParts.spec(group)) == group
    return False


def _describe(part: object) -> str:
    # These would print every weight that they hold.
    is_weighty = own_encoders.is_nnx(part) or isinstance(part, Method)
    return type(part).__qualname__ if is_weighty else _without_addresses(repr(part))


def _without_addresses(text: str) -> str:
    return " ".join(re.sub(r" at 0x\w+", "", text).split())
