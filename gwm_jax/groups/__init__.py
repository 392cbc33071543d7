"""Groups, and groups used as latent spaces."""

from gwm_jax.groups.affine import Affine, Scale
from gwm_jax.groups.base import Group, LatentGroup, Metric
from gwm_jax.groups.circle import Circle
from gwm_jax.groups.euclidean import Euclidean
from gwm_jax.groups.finite import Cyclic, Dihedral
from gwm_jax.groups.permutations import Permutations, Slots
from gwm_jax.groups.product import Product
from gwm_jax.groups.rigid import SE2, SE3, SO3
from gwm_jax.groups.spec import parse

__all__ = [
    "SE2",
    "SE3",
    "SO3",
    "Affine",
    "Circle",
    "Cyclic",
    "Dihedral",
    "Euclidean",
    "Group",
    "LatentGroup",
    "Metric",
    "Permutations",
    "Product",
    "Scale",
    "Slots",
    "parse",
]
