"""Everything that a run settles before its first update."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gwm_jax import methods
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset, index
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.matching import matched
from gwm_jax.data.stacking import stack_frames
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Trained
from gwm_jax.mapping.discover import action_format
from gwm_jax.methods import Method
from gwm_jax.models.network import Network
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs import weights
from gwm_jax.runs.folder import Record, check, resumable
from gwm_jax.runs.online import Online
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.recipe import decide, going_on, recall
from gwm_jax.runs.settings import Settings, differences
from gwm_jax.runs.start import Start
from gwm_jax.settings import Flat, checked
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Problem, Round, Training

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run that is ready to train. Fixed data has one round; the online loop has many."""

    settings: Settings
    record: Record
    findings: Any  # those of `Method.prepare`
    at: Callable[[int], tuple[Transitions, Dataset]]  # the data in a round, as the model sees it
    capacity: int  # for the online loop, the most frames that it will collect
    start: Start | None = None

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
        given = settings.members, settings.holdout.kind, at, rounds, self.capacity
        return Problem(*given, findings=self.findings)

    def training(self) -> Training:
        method, members = self.settings.method, self.settings.members
        if self.start:
            return method.continued(self.network, self.problem, self.start.variables(members))
        return method.training(self.network, self.problem)

    def models(self, stacked: Variables) -> list[WorldModel]:
        return weights.models_of(self.settings, self.network, self.record, stacked)

    def trained(self, models: list[WorldModel]) -> Trained:
        """These models, one a seed, beside the last round's data."""
        settings, (given, data) = self.settings, self.at(self.problem.rounds - 1)
        seeds, split = settings.members.seed_numbers, settings.holdout.kind
        splits, ranking = settings.splits(data), settings.ranking
        return Trained(models, seeds, splits, split, ranking, data, given, findings=self.findings)


@contextlib.contextmanager
def prepare(
    source: Transitions | World,
    request: Flat,
    own: OwnParts | None = None,
    *,
    progress: bool = False,
    folder: Path | None = None,
    start: Start | None = None,
) -> Iterator[Setup]:
    """Collects the first data, and decides the recipe or reads it from a run in the `folder`.

    A world stays open until the exit.
    """
    if not isinstance(source, Transitions | World):
        raise InputError(f"data is a {type(source).__name__}; pass gwm.load_data(path) or a World.")
    own, stored = own or OwnParts(), folder and resumable(folder)
    method, asked = _asked_for(request, own)
    own = start.own_parts(own) if start else own
    identity: dict[str, Any] = {
        "request": asked,
        "plugins": own.descriptions(),
        "code": own.fingerprints(),
        "start": start.fingerprint() if start else "",
    }
    if folder and stored:
        check(folder, dataclasses.replace(stored, **identity))
        method, chosen = own.method_of(stored.config["model"]), stored.config
    elif start:
        method, chosen = start.method, {**asked, "stack": start.models[0].observations.stack}
    else:
        method, chosen = _with_world(source, method, asked)
    online = Online(chosen.get("online_rounds", 0), chosen.get("online_warmup", Online.warmup))
    stack = chosen.get("stack", 1)

    with _supply(source, online, progress) as (supply, capacity):

        def seen(round_: int) -> Transitions:
            given = supply(round_)
            if start:
                given = matched(given, start.models[0].observations, start.models[0].actions)
            return stack_frames(method.preprocess(given) if method else given, stack)

        first = seen(0)
        if folder and stored:
            data = _indexed_as_stored(first, folder, stored)
            recipe, record = (
                recall(own.method_of(stored.config["model"]), data, stored, own, start),
                stored,
            )
        else:
            if start:
                start.models[0].observations.require(first.frames, "the start")
                data = index(first, start.models[0].actions, start.models[0].observations)
                recipe = going_on(start, first, data, asked, own)
            else:
                observations = dataclasses.replace(ObservationFormat.infer(first), stack=stack)
                data = index(
                    first, action_format(first, chosen.get("actions", "auto")), observations
                )
                recipe = decide(method, data, chosen, own)
            record = Record(
                config=recipe.settings.flat(),
                recipe=[each._asdict() for each in recipe.choices],
                metrics=recipe.metrics,
                observations=data.observations,
                actions=data.actions,
                data=data.fingerprint,
                rows=len(data),
                **identity,
            )
        recipe.settings.warn_of_unread(request, data.observations)

        @functools.lru_cache(maxsize=1)
        def at(round_: int) -> tuple[Transitions, Dataset]:
            if not round_:
                return first, data
            return (now := seen(round_)), index(now, data.actions, data.observations)

        yield Setup(recipe.settings, record, recipe.findings, at, capacity, start)


def _asked_for(request: Flat, own: OwnParts) -> tuple[Method | None, Flat]:
    """The method, unless the data is to decide it, and the user's settings as plain values."""
    if own.method is None:
        request = checked(request)
        return methods.named(request["model"]) if "model" in request else None, request
    name = methods.name_of(own.method)
    request = {**differences(own.method), **request, **({"model": name} if name else {})}
    return own.method, Settings(own.method).checked(request)


def _with_world(
    source: Transitions | World, method: Method | None, chosen: Flat
) -> tuple[Method | None, Flat]:
    """The same, with the model and the settings that a world brings."""
    if not isinstance(source, World) or (method and not method.traits.takes_world_settings):
        return method, chosen
    brought = worlds.settings(source, chosen.get("preset", "default"))
    if chosen.get("latent", brought.get("latent")) != brought.get("latent"):
        brought.pop("moves", None)  # they number the coordinates of the world's own latent
    name = brought.pop("model", None)
    return method or (name and methods.named(name)), brought | dict(chosen)


def _indexed_as_stored(given: Transitions, folder: Path, stored: Record) -> Dataset:
    try:
        data = index(given, stored.actions, stored.observations)
    except InputError:  # it has other actions, and so another fingerprint
        data = index(given)
    check(folder, dataclasses.replace(stored, data=data.fingerprint))
    return data


@contextlib.contextmanager
def _supply(
    source: Transitions | World, online: Online, progress: bool
) -> Iterator[tuple[Callable[[int], Transitions], int]]:
    """The data as it stands in each round, and the most frames that it can grow to."""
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
