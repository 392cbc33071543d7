"""The one place that turns "auto" into a recipe: every setting of a run, and the reasons."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from gwm_jax import methods
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import infer_kind
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.methods import Choice, Method, Survey, Unsuited
from gwm_jax.runs.fingerprint import fingerprint
from gwm_jax.runs.folder import Record
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings
from gwm_jax.runs.start import Start
from gwm_jax.settings import Flat
from gwm_jax.training.devices import Placement

_LOG = logging.getLogger(__name__)
_NEW_ROWS = {
    "scenes": "The log has several scenes, so whole ones are held out.",
    "pairs": "States recur, so only a state-action pair can be new.",
    "episodes": "There are enough episodes to hold out whole ones.",
    "time": "There are few episodes and many breaks, so blocks of time are held out.",
    "tail": "There are few runs, so the end of each is held out, and no chain is cut.",
}


class Recipe(NamedTuple):
    """Settings in which nothing is "auto", with the choices that led to them, in order."""

    settings: Settings
    choices: Sequence[Choice] = ()
    metrics: Metrics = {}  # noqa: RUF012  # what `Method.prepare` adds to metrics.json
    findings: Any = None

    def choosing(self, choices: Iterable[Choice]) -> Self:
        settings, made = self.settings, [each for each in choices if each.settings]
        for each in made:
            settings = settings.changed(each.settings)
        return self._replace(settings=settings, choices=[*self.choices, *made])

    def prepared(self, survey: Survey) -> Self:
        """With what its method finds. The `survey` may have been another method's."""
        survey = dataclasses.replace(survey, holdout=self.settings.holdout)
        findings, choices, metrics = self.settings.method.prepare(survey)
        return self.choosing(choices)._replace(metrics=self.metrics | metrics, findings=findings)


def decide(method: Method | None, data: Dataset, chosen: Flat, own: OwnParts) -> Recipe:
    """The method, unless one is given; its defaults; memory or none; and what the method finds."""
    first = []
    if method is None:
        if recipe := _tried_first(data, chosen, own):
            return recipe
        method, reason = _suiting(data)
        first.append(Choice({"model": methods.name_of(method)}, reason))
    recipe = _with_defaults(method, data, chosen, own, first)
    recipe = recipe._replace(settings=recipe.settings.with_own(own))
    survey = _survey(recipe.settings, data, chosen)
    insists = chosen.get("memory") == "on" and not recipe.settings.has_own_memory
    if method.traits.memory_family:
        try:
            return _noting_memory(_with_memory(recipe, survey, own))
        except Unsuited as why:
            if insists:
                raise InputError(f"--memory=on is not possible. {why}") from why
            recipe = _noting_memory(recipe.choosing([Choice({"memory": "off"}, str(why))]))
    elif method.traits.reads_episodes:
        return _noting_memory(recipe.prepared(survey))
    elif insists:
        raise InputError("--memory=on is not possible. It is for the model 'group'.")
    return recipe.prepared(survey)


def going_on(
    start: Start, given: Transitions, data: Dataset, chosen: Flat, own: OwnParts
) -> Recipe:
    """The start's settings, with those of the user's that leave its network as it is."""
    earlier, holdout = Settings.of(start.method, {}), start.holdout(given, chosen)
    was = earlier.flat()
    for name in ("model", "latent", "preset", "memory"):
        if chosen.get(name, "auto") not in ("auto", was.get(name)):
            raise InputError(f"{name} is {chosen[name]!r}, but the start's is {was.get(name)!r}.")
    asked = {name: x for name, x in chosen.items() if x != "auto" and name != "latent"}
    if "losses" in was:
        losses = was["losses"] | asked.get("losses", {})
        asked["losses"] = {name: weight for name, weight in losses.items() if weight}
    formats = data.observations, data.actions
    network = fingerprint(start.method.network(*formats))
    for name, value in asked.items():
        if fingerprint(earlier.changed({name: value}).method.network(*formats)) != network:
            raise InputError(f"{name}={value!r} would change the start's network. Leave it out.")
    kind = asked.get("split", infer_kind(data))
    reason = "What the start was trained on is not held out."
    choices = [
        Choice({"seeds": len(start.models), "stack": data.observations.stack}, "As in the start."),
        *_of_data(data, kind),
    ]
    recipe = Recipe(earlier).choosing(choices)
    recipe = recipe._replace(settings=recipe.settings.changed(asked).with_own(own))
    recipe = recipe.choosing([Choice(holdout, reason)])
    return _warm(recipe, data, start)


def _warm(recipe: Recipe, data: Dataset, start: Start) -> Recipe:
    survey = _survey(recipe.settings, data, recipe.settings.flat())
    survey = dataclasses.replace(survey, start=start.models[0], recorded={})
    return recipe._replace(findings=recipe.settings.method.prepare(survey).findings)


def recall(
    method: Method, data: Dataset, record: Record, own: OwnParts, start: Start | None
) -> Recipe:
    """The recipe that a run has stored. Nothing is decided; only the findings are made again."""
    settings = Settings.of(method, record.config).with_own(own)
    if start:
        return _warm(Recipe(settings), data, start)
    survey = dataclasses.replace(_survey(settings, data, record.config), recorded=record.metrics)
    again = Recipe(settings).prepared(survey)
    for name, value in again.settings.flat().items():
        if value != settings.flat()[name]:
            raise InputError(
                f"The run was begun with {name} {settings.flat()[name]!r}, but its data now gives "
                f"{value!r}. Resume it with the same gwm_jax, or choose another --out."
            )
    return Recipe(
        settings, [Choice(**each) for each in record.recipe], record.metrics, again.findings
    )


def _tried_first(data: Dataset, chosen: Flat, own: OwnParts) -> Recipe | None:
    """That of a method for one kind of data, if the data is such and the user leaves it open."""
    is_open = chosen.get("latent") == "auto" and chosen.get("preset", "default") == "default"
    if not is_open or chosen.get("memory") == "on" or chosen.get("online_rounds"):
        return None
    for name, method in methods.BUILT_IN.items():
        if method.traits.is_tried_first:
            first = [Choice({"model": name}, "The data is of its kind.")]
            with contextlib.suppress(Unsuited):
                recipe = _with_defaults(method, data, chosen, own, first)
                recipe = recipe.prepared(_survey(recipe.settings, data, chosen))
                recipe.settings.require_read(chosen)
                return recipe._replace(settings=recipe.settings.with_own(own))
    return None


def _suiting(data: Dataset) -> tuple[Method, str]:
    """The most general method is listed first, so it is the last resort."""
    for method in reversed(methods.BUILT_IN.values()):
        if reason := method.suits(data):
            return method, reason
    raise InputError(f"Name a model, with --model= one of {', '.join(methods.BUILT_IN)}.")


def _of_data(data: Dataset, split: str) -> list[Choice]:
    actions = "discrete" if data.actions.is_discrete else "continuous"
    return [
        Choice({"actions": actions}, "The values are of that kind."),
        Choice({"split": split, "holdout": 0.1 if split == "pairs" else 0.2}, _NEW_ROWS[split]),
    ]


def _with_defaults(
    method: Method, data: Dataset, chosen: Flat, own: OwnParts, first: list[Choice]
) -> Recipe:
    """Each default that the user left open, and then the user's changes to the losses."""
    asked = Settings.of(method, chosen)
    kind = infer_kind(data) if asked.holdout.kind == "auto" else asked.holdout.kind
    defaults = [
        *_of_data(data, kind),
        *asked.with_own(OwnParts(group=own.group)).method.defaults(data, chosen),
    ]
    fixed = {name for name, value in chosen.items() if value != "auto"} - {"losses"}
    recipe = Recipe(asked, first).choosing(
        Choice({name: x for name, x in each.settings.items() if name not in fixed}, each.reason)
        for each in defaults
    )
    if "losses" not in asked.paths:
        return recipe
    losses: Flat = next(
        (c.settings["losses"] for c in defaults[::-1] if "losses" in c.settings), {}
    )
    swept = {n.removeprefix("losses."): max(v) for n, v in asked.members.sweep.items() if "." in n}
    losses = {name: x for name, x in {**losses, **chosen.get("losses", {}), **swept}.items() if x}
    return recipe._replace(settings=recipe.settings.changed({"losses": losses}))


def _survey(settings: Settings, data: Dataset, chosen: Flat) -> Survey:
    """Once the settings have passed the checks that need no data, as the rest can take a while."""
    rounds, method = settings.online.rounds, settings.method
    if rounds and not method.traits.trains_online:
        raise InputError(f"The model {settings.flat()['model']!r} trains on fixed data only.")
    if rounds > settings.flat().get("steps", rounds):
        raise InputError(f"online_rounds is {rounds}; keep it within the steps.")
    Placement(1, settings.members.batch_devices)
    return Survey(data, chosen, settings.members, settings.holdout, bool(rounds))


def _with_memory(plain: Recipe, survey: Survey, own: OwnParts) -> Recipe:
    """The recipe of the family that takes the place of the `plain` one's.

    Raises:
        Unsuited: if memory is off, or the data has no need or no room for it.
    """
    wish, name = plain.settings.flat()["memory"], plain.settings.method.traits.memory_family
    if wish == "off":
        reasons = [each.reason for each in plain.choices if "memory" in each.settings]
        raise Unsuited(reasons[-1] if reasons else "It was asked for.")
    if name not in methods.BUILT_IN or methods.name_of(plain.settings.method) is None:
        raise Unsuited("No model with memory can take this one's place.")
    first = [Choice({"model": name}, "It takes the place of the model without memory.")]
    recipe = _with_defaults(methods.named(name), survey.data, survey.chosen, own, first)
    settings = recipe.settings.changed({"memory": wish})
    # Whether it can take the user's own losses matters only if it turns out to be needed.
    recipe = recipe._replace(settings=settings.with_own(dataclasses.replace(own, terms={})))
    recipe = recipe.prepared(survey)
    return recipe._replace(settings=recipe.settings.with_own(own))


def _noting_memory(recipe: Recipe) -> Recipe:
    """With the reason for memory, or for none, among its metrics."""
    if not (made := [each for each in recipe.choices if "memory" in each.settings]):
        return recipe
    _LOG.info("Memory: %s. %s", made[-1].settings["memory"], made[-1].reason)
    return recipe._replace(metrics=recipe.metrics | {"memory": made[-1].reason})
