"""A method's loss terms, from its settings."""

import dataclasses
from collections.abc import Collection, Mapping

import jax

from gwm_jax.errors import InputError
from gwm_jax.groups import Metric
from gwm_jax.losses import Term, standard_terms
from gwm_jax.training.phase import Variables

# Each setting, and the terms that read it.
_READERS = {
    "temperature": {"infonce"},
    "rollout_temperature": {"rollout"},
    "same_action": {"infonce"},
    "symmetric": {"infonce", "rollout"},
    "volume_radius": {"volume"},
    "entropy_scale": {"entropy"},
}


@dataclasses.dataclass(frozen=True)
class Weights:
    """The weight of each term, by name."""

    losses: Mapping[str, float]

    def weights(self, variables: Variables) -> dict[str, jax.Array | float]:
        """One member's. Its swept ones are traced values."""
        swept = variables.get("swept", {})
        return {name: swept.get(f"losses.{name}", each) for name, each in self.losses.items()}


@dataclasses.dataclass(frozen=True)
class Objective(Weights):
    """Terms of `gwm_jax.losses`, and the user's `own`."""

    distance: Metric = "squared"
    temperature: float = 1.0
    rollout_temperature: float = 1.0
    same_action: bool = True
    symmetric: bool = False
    volume_radius: float = 2.0
    entropy_scale: float = 1.0
    own: Mapping[str, Term] = dataclasses.field(default_factory=dict)

    def terms(
        self, variables: Variables, is_discrete: bool, without: Collection[str] = ()
    ) -> dict[str, Term]:
        """One member's terms, but for those that the method computes itself."""
        weights = {n: w for n, w in self.weights(variables).items() if n not in without}
        now = vars(self) | variables.get("swept", {})
        try:
            standard = standard_terms(
                {name: weight for name, weight in weights.items() if name not in self.own},
                metric=self.distance,
                temperature=now["temperature"],
                rollout_temperature=now["rollout_temperature"],
                same_action=self.same_action and is_discrete,
                symmetric=self.symmetric,
                volume_radius=now["volume_radius"],
                entropy_scale=now["entropy_scale"],
            )
        except ValueError as error:
            raise InputError(str(error)) from error
        theirs = sorted(weights.keys() & self.own.keys())
        return standard | {name: Term(self.own[name].function, weights[name]) for name in theirs}

    def unread(self) -> set[str]:
        return {name for name, terms in _READERS.items() if not terms & self.losses.keys()}
