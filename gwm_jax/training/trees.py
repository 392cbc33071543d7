"""Comparing and naming the arrays of a tree."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax

from gwm_jax.errors import InputError
from gwm_jax.training.phase import Variables


class Difference(NamedTuple):
    """An array's name, and its shape in two trees, or "absent"."""

    name: str
    there: object
    here: object


def first_difference(stored: Variables, expected: Variables) -> Difference | None:
    """Among the collections that are expected."""
    there, here = (
        _shapes({name: tree.get(name, {}) for name in expected}) for tree in (stored, expected)
    )
    each = (Difference(n, there.get(n, "absent"), here.get(n, "absent")) for n in here | there)
    return next((one for one in each if one.there != one.here), None)


def require_alike(stored: Variables, expected: Variables, folder: Path) -> None:
    """Refuses stored variables that lack an array of `expected`, add one, or differ in shape."""
    if difference := first_difference(stored, expected):
        raise InputError(
            f"{folder} holds the weights of another architecture: {difference.name} is "
            f"{difference.there} there, and {difference.here} in this model."
        )


def named_leaves(tree: Mapping[str, object]) -> dict[str, jax.Array]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def _shapes(tree: Variables) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape for name, leaf in named_leaves(tree).items()}
