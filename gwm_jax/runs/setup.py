"""Everything that a run settles before its first update."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator

import numpy as np

from gwm_jax import methods
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset, index
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.discover import action_format
from gwm_jax.models.network import Network
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs import auto, memory, weights
from gwm_jax.runs.folder import Record
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings, differences, resolve
from gwm_jax.settings import Flat, checked
from gwm_jax.training.devices import Placement
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Problem, Round, Training

_LOG = logging.getLogger(__name__)
_AS_IN_FORMAT_1 = {"loop_closure": False, "collisions": False, "pseudo_inverse": True}
_SURVEYED_ROWS = 1000


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run that is ready to train. Fixed data has one round; the online loop has many."""

    settings: Settings
    record: Record
    at: Callable[[int], tuple[Transitions, Dataset]]  # the data in a round, as the model sees it
    capacity: int  # for the online loop, the most frames that it will collect
    discovery: Metrics | None  # how the latent was chosen, if it was "auto"
    mapped: Mapped | None  # the first seed's, if it is solved yet
    memory: str  # why the group model has it or not

    @functools.cached_property
    def network(self) -> Network:
        return self.settings.method.network(self.record.observations, self.record.actions)

    @functools.cached_property
    def problem(self) -> Problem:
        """It shows the method no true state, and tells it the training rows alone."""
        settings = self.settings

        @functools.lru_cache(maxsize=1)
        def at(round_: int) -> Round:
            data = self.at(round_)[1]
            return Round(data, [split.train for split in settings.splits(data)])

        rounds = settings.online.rounds or 1
        return Problem(settings.members, settings.holdout.kind, at, rounds, self.capacity)

    def training(self) -> Training:
        return self.settings.method.training(self.network, self.problem)

    def models(self, stacked: Variables) -> list[WorldModel]:
        return weights.models_of(self.settings.method, self.network, self.record, stacked)

    def trained(self, models: list[WorldModel]) -> Trained:
        """These models, one a seed, beside the last round's data."""
        settings, (given, data) = self.settings, self.at(self.problem.rounds - 1)
        seeds, split = settings.members.seed_numbers, settings.holdout.kind
        return Trained(models, seeds, settings.splits(data), split, settings.ranking, data, given)


@contextlib.contextmanager
def prepare(
    source: Transitions | World,
    chosen: Flat,
    own: OwnParts | None = None,
    *,
    progress: bool = False,
    is_format_1: bool = False,
) -> Iterator[Setup]:
    """Collects the first data and resolves the settings. A world stays open until the exit.

    A run that was begun in format 1 goes on with no offset, categories, times or loop closure.
    """
    if not isinstance(source, Transitions | World):
        raise InputError(f"data is a {type(source).__name__}; pass gwm.load_data(path) or a World.")
    own, given = own or OwnParts(), dict(chosen)
    method, chosen = _method_and_settings(source, given, own)
    chosen = _AS_IN_FORMAT_1 | dict(chosen) if is_format_1 else chosen
    asked = Settings.of(method or methods.named("group"), chosen).with_own(own)
    if asked.online.rounds and not asked.method._trains_online:
        raise InputError(f"The model {asked.flat()['model']!r} trains on fixed data only.")
    with _supply(source, asked, progress) as (supply, capacity):
        first = asked.preprocess(supply(0))
        plain = first.replace(dt=None, action_categories=None) if is_format_1 else first
        observations = (
            ObservationFormat.of(first.frames) if is_format_1 else ObservationFormat.infer(first)
        )
        observations = dataclasses.replace(observations, stack=asked.stack)
        data = index(first, action_format(plain, asked.actions), observations)
        asked = Settings.of(method or methods.suiting(data), chosen)
        settings = resolve(asked, data, chosen).with_own(own)
        if settings.online.rounds > settings.flat()["steps"]:
            raise InputError(
                f"online_rounds is {settings.online.rounds}; keep it within the steps."
            )
        Placement(1, settings.members.batch_devices)
        settings, reason, surveyed = memory.decide(settings, data, chosen)
        settings.warn_of_unread(given, observations)

        if settings.method._surveys(chosen) and not is_format_1:
            settings = _surveyed(settings, data, chosen)

        discovery, mapped = None, getattr(getattr(settings.method, "found", None), "mapped", None)
        if settings.flat()["latent"] == "auto" and "latent" in settings.paths:
            if not settings.method._finds_latent or "holdout" in settings.members.sweep:
                raise InputError(
                    "--latent=auto is for the group model with one holdout. Name a latent."
                )
            # One latent serves every seed, so what one holds out, all must.
            settings = settings.changed({"shared_split": True})
            if not (discovery := surveyed):
                settings, known, mapped = memory.mapped(settings, data)
                discovery = auto.choose(known, asked, chosen, own, mapped)
            settings = settings.changed({"latent": discovery["chosen"]})

        @functools.lru_cache(maxsize=1)
        def at(round_: int) -> tuple[Transitions, Dataset]:
            if not round_:
                return first, data
            now = settings.preprocess(supply(round_))
            return now, index(now, data.actions, data.observations)

        formats, parts = (data.observations, data.actions), (own.descriptions(), own.fingerprints())
        record = Record(settings.flat(), *formats, data.fingerprint, *parts)
        yield Setup(settings, record, at, capacity, discovery, mapped, reason)


def _surveyed(settings: Settings, data: Dataset, chosen: Flat) -> Settings:
    """One network serves every seed, so only rows that none of them holds out may shape it."""
    train = [split.train for split in settings.splits(data)]
    common = functools.reduce(np.intersect1d, train)
    if len(common) < min(_SURVEYED_ROWS, len(train[0]) / 2):
        settings = settings.changed({"shared_split": True})
        common = functools.reduce(np.intersect1d, [split.train for split in settings.splits(data)])
    return dataclasses.replace(
        settings, method=settings.method._surveyed(data.subset(common), chosen)
    )


def _method_and_settings(
    source: Transitions | World, chosen: Flat, own: OwnParts
) -> tuple[methods.Method | None, Flat]:
    """The method, unless the data is to decide it, and the settings with those of a world."""
    method = own.method or (
        methods.named(checked({"model": chosen["model"]})["model"]) if "model" in chosen else None
    )
    chosen = {**(differences(own.method) if own.method else {}), **chosen}
    if not isinstance(source, World) or (method and not method._takes_worlds_settings):
        return method, chosen
    brought = worlds.settings(source, chosen.get("preset", "default"))
    if chosen.get("latent", brought.get("latent")) != brought.get("latent"):
        brought.pop("moves", None)  # they number the coordinates of the world's own latent
    name = brought.pop("model", None)
    return method or (name and methods.named(name)), brought | chosen


@contextlib.contextmanager
def _supply(
    source: Transitions | World, asked: Settings, progress: bool
) -> Iterator[tuple[Callable[[int], Transitions], int]]:
    """The data as it stands in each round, and the most frames that it can grow to."""
    online = asked.online
    if not online.rounds:
        data = worlds.cached_data(source, progress) if isinstance(source, World) else source
        yield lambda _: data, 0
    elif isinstance(source, World):
        if worlds.has_chosen_size(source):
            _LOG.warning(
                "Nothing in an online run reads transitions, so it has no effect. The run collects "
                "an episode for each of online_warmup and online_rounds."
            )
        capacity = (online.warmup + online.rounds) * (worlds.episode_length(source) + 1)
        with contextlib.closing(worlds.episode_stream(source)) as stream:
            yield online.buffer(stream).at, capacity
    else:
        raise InputError("online_rounds collects as it trains, so it needs --env, not --data.")
