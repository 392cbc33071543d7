"""Latent spaces written as text."""

import math
import re

from gwm_jax.groups.base import LatentGroup
from gwm_jax.groups.circle import Circle
from gwm_jax.groups.euclidean import Euclidean
from gwm_jax.groups.product import Product


def parse(spec: str) -> LatentGroup:
    """The group that a spec such as "S1xR2" names.

    Factors are joined by `x`, in any letter case: `S1` (a circle), `S1(360)` (one with that
    period), `Tn` (n circles) and `Rn`, with n up to 999.

    Raises:
        ValueError: if a factor is not one of these.
    """
    names = re.split("[X×]", spec.upper())
    factors = [factor for name in names for factor in _factors(name.strip(), spec)]
    return factors[0] if len(factors) == 1 else Product(*factors)


def _factors(name: str, spec: str) -> list[LatentGroup]:
    if match := re.fullmatch(r"S1(?:\((\d+\.?\d*(?:E[-+]?\d+)?)\))?", name):
        return [Circle(float(match[1] or math.tau))]
    if match := re.fullmatch(r"T([1-9]\d{0,2})", name):
        return [Circle()] * int(match[1])
    if match := re.fullmatch(r"R([1-9]\d{0,2})", name):
        return [Euclidean(int(match[1]))]
    raise ValueError(
        f"The latent {spec!r} has an unknown factor {name!r}. Join S1 (a circle), Tn (n circles) "
        "and Rn (n free dimensions) with x, as in S1xR2."
    )
