"""Latent spaces written as text."""

import math
import re
from collections.abc import Callable

from gwm_jax.groups.affine import Affine, Scale
from gwm_jax.groups.base import LatentGroup
from gwm_jax.groups.circle import Circle
from gwm_jax.groups.euclidean import Euclidean
from gwm_jax.groups.finite import Cyclic, Dihedral
from gwm_jax.groups.product import Product
from gwm_jax.groups.rigid import SE2, SE3, SO3

_NAMED = {str(group).upper(): group for group in (SE2(), SO3(), SE3(), Scale(), Affine())}
_NUMBERED: dict[str, Callable[[int], LatentGroup]] = {"R": Euclidean, "C": Cyclic, "D": Dihedral}


def parse(spec: str) -> LatentGroup:
    """The group that a spec such as "S1xR2" names.

    Factors are joined by `x`, in any letter case: `S1` (a circle), `S1(360)` (one with that
    period), `Tn` (n circles), `Rn`, `Cn` (cyclic) and `Dn` (dihedral), with n up to 999; and `SE2`,
    `SO3`, `SE3`, `Scale` and `Aff1`.

    Raises:
        ValueError: if a factor is not one of these.

    Example:
        >>> from gwm_jax import groups
        >>> groups.parse("S1xR2").periods
        (6.283185307179586, None, None)
    """
    names = re.split("[X×]", spec.upper())
    factors = [factor for name in names for factor in _factors(name.strip(), spec)]
    return factors[0] if len(factors) == 1 else Product(*factors)


def _factors(name: str, spec: str) -> list[LatentGroup]:
    if match := re.fullmatch(r"S1(?:\((\d+\.?\d*(?:E[-+]?\d+)?)\))?", name):
        return [Circle(float(match[1] or math.tau))]
    if match := re.fullmatch(r"T([1-9]\d{0,2})", name):
        return [Circle()] * int(match[1])
    if match := re.fullmatch(r"([RCD])([1-9]\d{0,2})", name):
        return [_NUMBERED[match[1]](int(match[2]))]
    if name in _NAMED:
        return [_NAMED[name]]
    raise ValueError(
        f"The latent {spec!r} has an unknown factor {name!r}. Join S1 (a circle), Tn (n circles), "
        "Rn (n free dimensions), SE2, SO3, SE3, Scale, Aff1, Cn and Dn with x, as in S1xR2."
    )
