"""Comparing and naming the arrays of a tree."""

from collections.abc import Mapping
from pathlib import Path

import jax

from gwm_jax.errors import InputError
from gwm_jax.training.phase import Variables


def require_alike(stored: Variables, expected: Variables, folder: Path) -> None:
    """Refuses stored variables that lack an array of `expected`, add one, or differ in shape."""
    there, here = (
        _shapes({name: tree.get(name, {}) for name in expected}) for tree in (stored, expected)
    )
    for name in here | there:
        if there.get(name) != here.get(name):
            raise InputError(
                f"{folder} holds the weights of another architecture: {name} is "
                f"{there.get(name, 'absent')} there, and {here.get(name, 'absent')} in this model."
            )


def named_leaves(tree: Mapping[str, object]) -> dict[str, jax.Array]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def _shapes(tree: Variables) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape for name, leaf in named_leaves(tree).items()}
