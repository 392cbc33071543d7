"""Groups, and groups used as latent spaces."""

from gwm_jax.groups.base import Group, LatentGroup, Metric
from gwm_jax.groups.circle import Circle
from gwm_jax.groups.euclidean import Euclidean
from gwm_jax.groups.permutations import Permutations, Slots
from gwm_jax.groups.product import Product
from gwm_jax.groups.spec import parse

__all__ = [
    "Circle",
    "Euclidean",
    "Group",
    "LatentGroup",
    "Metric",
    "Permutations",
    "Product",
    "Slots",
    "parse",
]
