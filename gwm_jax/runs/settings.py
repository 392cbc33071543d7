"""A run's settings as a tree of parts, made from and read back as flat names."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

from gwm_jax import methods, settings
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.splits import Holdout, Split
from gwm_jax.data.stacking import stack_frames
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Ranking
from gwm_jax.methods import Method
from gwm_jax.runs.online import Online
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.settings import TABLE, Flat
from gwm_jax.training.members import Members

_LOG = logging.getLogger(__name__)
_PLAIN = (bool, int, float, str)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each setting lives on the part that reads it. `settings.TABLE` gives the paths."""

    method: Method
    members: Members = dataclasses.field(default_factory=Members)
    holdout: Holdout = dataclasses.field(default_factory=Holdout)
    ranking: Ranking = dataclasses.field(default_factory=Ranking)
    online: Online = dataclasses.field(default_factory=Online)
    actions: str = "auto"
    stack: int = 1

    @classmethod
    def of(cls, method: Method, flat: Flat) -> Self:
        return cls(method, ranking=Ranking(segment=method.traits.scored_segment)).changed(flat)

    @property
    def paths(self) -> dict[str, str]:
        """The flat name and the path of each setting that some part has."""
        paths = {
            name: each.path for name, each in TABLE.items() if settings.has_path(self, each.path)
        }
        if methods.name_of(self.method) is None:  # a user's own fields go by their own names
            fields = settings.field_names(self.method)
            plain = [name for name in fields if isinstance(getattr(self.method, name), _PLAIN)]
            for name in plain:
                if name == "model" or paths.get(name, f"method.{name}") != f"method.{name}":
                    raise InputError(f"{name!r} is a run's own setting. Rename the method's field.")
            paths |= {name: f"method.{name}" for name in plain}
        return {name: path for name, path in paths.items() if name != "model"}

    @property
    def has_own_memory(self) -> bool:
        """Whether `memory` is a field of a user's method, which means what they like."""
        is_own = methods.name_of(self.method) is None and not self.method.traits.memory_family
        return is_own and "memory" in self.paths

    def changed(self, flat: Flat) -> Self:
        """With these values, by their flat names. Those that no part has are dropped."""
        paths = self.paths
        for name, value in self.checked(flat).items():
            if name in paths:
                self = settings.with_value(self, paths[name], value)
        return self

    def checked(self, flat: Flat) -> Flat:
        """As plain values. A user's own field may take others than our setting of that name."""
        is_own, paths = methods.name_of(self.method) is None, self.paths
        own = {n: v for n, v in flat.items() if is_own and paths.get(n) == f"method.{n}"}
        return settings.checked({n: v for n, v in flat.items() if n not in own}, paths) | own

    def flat(self) -> dict[str, Any]:
        """Each setting that some part has, as config.json and `Run.config` have it."""
        values = {name: settings.value_at(self, path) for name, path in self.paths.items()}
        model = methods.name_of(self.method) or type(self.method).__name__
        values = {"model": model, **values}
        if "latent" in values:
            values["latent"] = OwnParts.spec(values["latent"])
        return {name: dict(v) if isinstance(v, Mapping) else v for name, v in values.items()}

    def with_own(self, own: OwnParts) -> Self:
        """With the user's group, encoder and loss terms in their places."""
        for what, path, part in (
            ("a group as its latent", "method.latent", own.group),
            ("an encoder of your own", "method.encoder.own", own.encoder),
            ("a loss of your own", "method.objective.own", own.terms or None),
        ):
            if part is not None and not settings.has_path(self, path):
                raise InputError(
                    f"The model {self.flat()['model']!r} does not take {what}; 'group' does."
                )
            self = self if part is None else settings.with_value(self, path, part)
        return self

    def preprocess(self, data: Transitions) -> Transitions:
        """`data` as the model is to see it."""
        return stack_frames(self.method.preprocess(data), self.stack)

    def splits(self, data: Dataset) -> list[Split]:
        shares = [swept.get("holdout", self.holdout.share) for swept in self.members.swept]
        return self.holdout.splits(
            data,
            self.members.seed_numbers,
            shares,
            growing=bool(self.online.rounds),
            keeps_copies=self.method.traits.reads_episodes,
        )

    def require_read(self, request: Flat) -> None:
        """Of a method that the data has chosen, since the user may have had another in mind."""
        swept = [name.partition(".")[0] for name in self.members.sweep]
        if others := {*request, *swept} - self.paths.keys() - {"model", "preset", "memory"}:
            raise InputError(
                f"This data gets the model {self.flat()['model']!r}, which has no {min(others)}. "
                "Leave that out, or give --model=group."
            )

    def warn_of_unread(self, request: Flat, observations: ObservationFormat) -> None:
        """Of those among the user's own choices that will change nothing."""
        read = self.paths.keys() - self.method.unread(observations) | {"model"}
        read |= {"memory"}  # which is refused if it is not possible
        read |= {"preset"} if request.get("preset") == "default" else set()
        read -= set() if self.online.rounds else {"online_warmup"}
        swept = [n for n in self.members.sweep if n != "holdout"]
        unread = [name for name in request if name not in read]
        unread += [
            f"the sweep of {n}"
            for n in swept
            if not self.method.traits.reads_sweeps or n.partition(".")[0] not in read
        ]
        if unread:
            _LOG.warning(
                "Nothing in this run of %r reads %s, so %s no effect.",
                *(self.flat()["model"], ", ".join(unread), "they have" if unread[1:] else "it has"),
            )


def differences(method: Method) -> Flat:
    """The settings in which a built-in method has been changed from its defaults."""
    if (name := methods.name_of(method)) is None:
        return {}
    given, usual = (Settings.of(each, {}).flat() for each in (method, methods.named(name)))
    return {key: value for key, value in given.items() if value != usual[key]}
