"""What a method is given, and what it gives back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from gwm_jax.config import Config
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.indexed import Indexed
from gwm_jax.errors import InputError
from gwm_jax.groups import LatentGroup, parse
from gwm_jax.losses import Term, standard_terms
from gwm_jax.models.network import Network
from gwm_jax.training.loop import member_keys
from gwm_jax.training.phase import Phase, Variables


@dataclasses.dataclass(frozen=True)
class Plugins:
    """The user's own code, which a run folder can name but not store."""

    group: LatentGroup | None = None
    encoder: nn.Module | None = None
    terms: Mapping[str, Term] = dataclasses.field(default_factory=dict)


class Snapshot(NamedTuple):
    """The data so far, and the rows of it that each seed may train on."""

    data: Indexed
    train: Sequence[np.ndarray]


class Experience(NamedTuple):
    """Data that may grow. `at(round)` collects up to that round; a fixed data set has only one."""

    at: Callable[[int], Snapshot]
    rounds: int = 1
    capacity: int = 0  # with several rounds, the most frames that any will have
    is_known: bool = False  # every round exists already, so one may be read ahead


class Plan(NamedTuple):
    """Where training starts, and its phases. The one named "main" chooses among restarts."""

    variables: Variables
    phases: Sequence[Phase]


class Method(NamedTuple):
    build_network: Callable[[Config, ObservationFormat, ActionFormat, Plugins], Network]
    plan: Callable[[Any, Config, Experience, Plugins], Plan]


def latent_group(config: Config, plugins: Plugins) -> LatentGroup:
    if not config.latent:
        raise InputError("Say which latent space to use, as in --latent=S1xR2 or --latent=auto.")
    try:
        return plugins.group or parse(config.latent)
    except ValueError as error:
        raise InputError(str(error)) from error


def current(config: Config, variables: Variables) -> dict[str, Any]:
    """The settings, with weights as "losses.NAME". A member's swept ones are traced values."""
    weights = {f"losses.{name}": weight for name, weight in config.losses.items()}
    return vars(config) | weights | variables.get("swept", {})


def loss_terms(
    config: Config, plugins: Plugins, variables: Variables, own: Sequence[str] = ()
) -> dict[str, Term]:
    """The terms that the settings name, but for those that the method computes as its `own`."""
    now = current(config, variables)
    weights = {name: now[f"losses.{name}"] for name in config.losses if name not in own}
    try:
        standard = standard_terms(
            {name: weight for name, weight in weights.items() if name not in plugins.terms},
            metric=config.distance,  # type: ignore[arg-type]
            temperature=now["temperature"],
            rollout_temperature=now["rollout_temperature"],
            same_action=config.same_action and config.actions == "discrete",
            symmetric=config.symmetric,
            volume_radius=now["volume_radius"],
            entropy_scale=now["entropy_scale"],
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    theirs = weights.keys() & plugins.terms.keys()
    return standard | {n: Term(plugins.terms[n].function, weights[n]) for n in sorted(theirs)}


def rate_factor(config: Config) -> Callable[[Variables], Any] | None:
    """A member's learning rate over the run's, if that is swept."""
    if "learning_rate" not in config.sweep:
        return None
    return lambda variables: variables["swept"]["learning_rate"] / config.learning_rate


def members(config: Config) -> list[tuple[int, int]]:
    """The (seed, restart) of each model that is trained, seed by seed."""
    return [(seed, restart) for seed in config.seed_numbers for restart in range(config.restarts)]


def by_member(config: Config, by_seed: Sequence[Any]) -> Any:
    """Stacks one pytree for each seed along a leading axis of members."""
    return jax.tree.map(lambda *leaves: np.repeat(leaves, config.restarts, axis=0), *by_seed)


def of_member(variables: Variables, member: int) -> Variables:
    return jax.tree.map(lambda leaf: leaf[member], variables)


def initial_variables(network: Network, config: Config, data: Indexed) -> Variables:
    """Fresh variables for every member, as NumPy arrays."""
    obs = data.observations.canonical(data.frames[data.source[:1]])

    def initialise(key_data: jax.Array) -> Variables:
        key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
        return dict(network.init(key, obs, data.action[:1]))

    one = jax.jit(initialise)
    each = [jax.device_get(one(key)) for key in member_keys(members(config), stream=0)]
    variables = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    swept = by_member(config, jax.tree.map(np.float32, config.swept))
    return variables | ({"swept": swept} if swept else {})
