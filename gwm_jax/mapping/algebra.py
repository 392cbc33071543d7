"""A group's operations on NumPy arrays of any length, in float64 and with one compilation each."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.linalg

from gwm_jax.blocks import in_blocks
from gwm_jax.groups import LatentGroup

_BLOCK = 2048  # rows
_NUDGE = 1e-4  # a step that is short enough to show a bracket
_ROUNDING = 1e-3  # in the brackets that it shows


def in_float64(function: Callable[..., Any], *rows: np.ndarray) -> Any:
    """A jitted function of each row of arrays (N, ...)."""

    def of_block(*block: np.ndarray) -> Any:
        with jax.enable_x64():  # which holds for this thread alone
            return function(*block)

    return in_blocks(of_block, *(np.asarray(each, float) for each in rows), size=_BLOCK)


@dataclasses.dataclass(frozen=True)
class Algebra:
    """Each method takes and gives arrays (N, ...), and is otherwise the group's own."""

    group: LatentGroup

    def identity(self, count: int) -> np.ndarray:
        return np.tile(np.asarray(self.group.identity(), float), (count, 1))

    def compose(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._call("compose", a, b)

    def inverse(self, a: np.ndarray) -> np.ndarray:
        return self._call("inverse", a)

    def exp(self, step: np.ndarray) -> np.ndarray:
        return self._call("exp", step)

    def log(self, element: np.ndarray) -> np.ndarray:
        return self._call("log", element)

    def features(self, point: np.ndarray) -> np.ndarray:
        return self._call("features", point)

    def move(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.compose(point, self.exp(step))

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """a⁻¹·b: the pose `b`, as seen from `a`."""
        return self.compose(self.inverse(a), b)

    def step(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The step that moves `a` to `b`."""
        return self.log(self.between(a, b))

    def structure_constants(self) -> np.ndarray:
        """(K, K, K): the Lie bracket of each two of a step's coordinates."""
        size = self.group.step_size
        a, b = (self.exp(_NUDGE * np.eye(size)[n.ravel()]) for n in np.indices((size, size)))
        commutator = self.step(self.compose(b, a), self.compose(a, b))
        return (commutator / _NUDGE**2).reshape(size, size, size)

    def ungauged(self, gains: np.ndarray) -> np.ndarray:
        """(A·K, G) the changes of `gains` (A, K) that are no mere change of coordinates.

        One of those, such as a new unit of length, would let a solver shrink the map to a point.
        """
        c, size = self.structure_constants(), self.group.step_size
        maps = np.eye(size**2).reshape(-1, size, size)
        # A derivation D of the algebra has D[x, y] = [Dx, y] + [x, Dy].
        broken = np.einsum("klm,dmn->dkln", c, maps) - np.einsum("dkm,mln->dkln", maps, c)
        broken -= np.einsum("dlm,kmn->dkln", maps, c)
        _, sizes, axes = np.linalg.svd(broken.reshape(size**2, -1).T)
        derivations = axes[sizes < _ROUNDING].reshape(-1, size, size)
        return scipy.linalg.null_space((gains @ derivations).reshape(-1, gains.size), _ROUNDING)

    def _call(self, name: str, *rows: np.ndarray) -> np.ndarray:
        return in_float64(functools.partial(_method, self.group, name), *rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _method(group: LatentGroup, name: str, *rows: jax.Array) -> jax.Array:
    return getattr(group, name)(*rows)


def wrapped(radians: np.ndarray) -> np.ndarray:
    """The same angles, from −π to π."""
    return radians - math.tau * np.round(radians / math.tau)
