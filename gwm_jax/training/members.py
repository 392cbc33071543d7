"""The models that train side by side: every seed, restart and swept setting."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import jax
import numpy as np

from gwm_jax.errors import InputError

MAX_MEMBERS = 1024
Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True)
class Members:
    """The leading axis of everything that trains. Restarts vary fastest, then seeds."""

    seeds: int = 1
    first_seed: int = 0
    restarts: int = 1
    sweep: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    batch_devices: int = 1

    def __post_init__(self) -> None:
        if len(self) > MAX_MEMBERS:
            raise InputError(
                f"seeds × restarts × swept settings is {len(self)}, over the limit of "
                f"{MAX_MEMBERS}. Make several runs, with different first_seed."
            )

    def __len__(self) -> int:
        return min(self.seeds * self.restarts * math.prod(map(len, self.sweep.values())), 2**62)

    @property
    def seed_numbers(self) -> list[int]:
        """The seed of each model that the run keeps. A sweep has every seed once a setting."""
        seeds = list(range(self.first_seed, self.first_seed + self.seeds))
        return seeds * math.prod(map(len, self.sweep.values()))

    @property
    def swept(self) -> list[dict[str, float]]:
        """The swept values of each model that the run keeps."""
        grid = itertools.product(*self.sweep.values(), range(self.seeds))
        return [dict(zip(self.sweep, values, strict=False)) for values in grid]

    @property
    def identities(self) -> list[tuple[int, int]]:
        """The (seed, restart) of each member."""
        return [(seed, restart) for seed in self.seed_numbers for restart in range(self.restarts)]

    def keys(self, stream: int) -> np.ndarray:
        """Threefry key data (members, 2), which depends only on each identity and `stream`."""
        seeds = (np.random.SeedSequence([*each, stream]) for each in self.identities)
        return np.stack([seed.generate_state(2) for seed in seeds])

    def stack(self, by_seed: Sequence[Tree]) -> Tree:
        """One pytree for each of `seed_numbers`, along a leading axis of members."""
        return jax.tree.map(lambda *leaves: np.repeat(leaves, self.restarts, axis=0), *by_seed)


def of_member(tree: Tree, member: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[member], tree)
