"""Everything that a run settles before its first update."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from gwm_jax import recipes
from gwm_jax.config import Config
from gwm_jax.data import Transitions
from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.indexed import Indexed, index
from gwm_jax.data.splits import Split, splits_of
from gwm_jax.data.views import as_seen
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.methods import METHODS
from gwm_jax.methods.base import Experience, Plan, Plugins, Snapshot
from gwm_jax.models.network import Network
from gwm_jax.runs import arguments, auto
from gwm_jax.runs.folder import Record
from gwm_jax.runs.online import ReplayBuffer
from gwm_jax.training.devices import Layout


class Round(NamedTuple):
    """The data as it stands at some point of training, with each seed's split."""

    given: Transitions
    data: Indexed
    splits: list[Split]


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run that is ready to plan. Fixed data has one round; the online loop has many."""

    record: Record
    plugins: Plugins
    at: Callable[[int], Round]
    capacity: int  # for the online loop, the most frames that it will collect
    discovery: dict[str, Any] | None  # how the latent was chosen, if it was "auto"

    @property
    def rounds(self) -> int:
        return self.record.config.online_rounds or 1

    def network(self) -> Network:
        config, formats = self.record.config, (self.record.observations, self.record.actions)
        return METHODS[config.model].build_network(config, *formats, self.plugins)

    def plan(self) -> Plan:
        """The method's initial variables and phases. It is shown the training rows alone."""

        def snapshot(round_: int) -> Snapshot:
            _, data, splits = self.at(round_)
            return Snapshot(data, [split.train for split in splits])

        config, experience = self.record.config, Experience(snapshot, self.rounds, self.capacity)
        return METHODS[config.model].plan(self.network(), config, experience, self.plugins)


@contextlib.contextmanager
def prepare(
    source: Transitions | World, chosen: Mapping[str, Any], plugins: Plugins, progress: bool = False
) -> Iterator[Setup]:
    """Collects the first data and resolves the settings. A world stays open until the exit."""
    asked = Config().replace(chosen)
    if isinstance(source, World):
        brought = worlds.settings(source, asked.preset)
        if "latent" in chosen and asked.latent != brought.get("latent"):
            brought.pop("moves", None)  # they number the coordinates of the world's own latent
        if asked.model in ("prae", "quessard"):
            brought = {}  # they have latents of their own
        chosen = brought | dict(chosen)
    elif not isinstance(source, Transitions):
        raise InputError(f"data is a {type(source).__name__}; pass gwm.load_data(path) or a World.")
    with _supply(source, asked, progress) as (supply, capacity):
        first = as_seen(supply(0), asked)
        data = index(first, ActionFormat.infer(first, asked.actions))
        config = recipes.resolve(data, chosen)
        if config.online_rounds > config.steps:
            raise InputError(f"online_rounds is {config.online_rounds}; keep it within the steps.")

        _check_scale(config)
        discovery = None
        if config.latent == "auto":
            # One latent serves every seed, so what one holds out, all must.
            if config.model not in ("group", "flat") or "holdout" in config.sweep:
                raise InputError(
                    "--latent=auto is for the group model with one holdout. Name a latent."
                )
            config = config.replace({"shared_split": True})
            discovery = auto.choose(data, splits_of(data, config)[0].train, chosen, plugins)
            config = config.replace({"latent": discovery["chosen"]})

        @functools.lru_cache(maxsize=1)
        def at(round_: int) -> Round:
            given = as_seen(supply(round_), config) if round_ else first
            now = index(given, data.actions, data.observations) if round_ else data
            return Round(given, now, splits_of(now, config))

        described = arguments.describe(plugins)
        record = Record(config, data.observations, data.actions, data.fingerprint, described)
        yield Setup(record, plugins, at, capacity, discovery)


def _check_scale(config: Config) -> None:
    if config.precision != "float32" and config.model not in ("group", "flat"):
        raise InputError(f"The model {config.model!r} trains in float32 only. Leave out precision.")
    Layout(1, config.batch_devices)


@contextlib.contextmanager
def _supply(
    source: Transitions | World, asked: Config, progress: bool
) -> Iterator[tuple[Callable[[int], Transitions], int]]:
    """The data as it stands in each round, and the most frames that it can grow to."""
    if not asked.online_rounds:
        data = worlds.cached_data(source, progress) if isinstance(source, World) else source
        yield lambda _: data, 0
    elif isinstance(source, World):
        episodes = asked.online_warmup + asked.online_rounds
        with contextlib.closing(worlds.episode_stream(source)) as stream:
            buffer = ReplayBuffer(stream, asked.online_warmup)
            yield buffer.at, episodes * (worlds.episode_length(source) + 1)
    else:
        raise InputError("online_rounds collects as it trains, so it needs --env, not --data.")
