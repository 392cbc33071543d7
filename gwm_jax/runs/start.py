"""The models that a run goes on from."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np

from gwm_jax.data import Transitions, dataset
from gwm_jax.errors import InputError
from gwm_jax.methods import Method
from gwm_jax.models.world_model import Origin, WorldModel
from gwm_jax.runs import weights
from gwm_jax.runs.fingerprint import fingerprint
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.stored import Run, Stored
from gwm_jax.settings import Flat
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Variables


class Start(NamedTuple):
    """One model for every seed to start from, or one for each."""

    models: list[WorldModel]
    origin: Origin  # the first's

    @classmethod
    def of(cls, given: WorldModel | Run | str | os.PathLike[str], own: OwnParts) -> Self:
        if isinstance(given, str | os.PathLike):
            stored = Stored.open(Path(given), own)
            models, is_swept = stored.models, bool(stored.settings.members.sweep)
        elif isinstance(given, Run):
            models, is_swept = given._models, bool(given.config["sweep"])
        else:
            models, is_swept = [given], False
        if is_swept:
            raise InputError("The start is a sweep. Pass one of its models, as gwm.load gives it.")
        if not isinstance(models[0], WorldModel) or models[0].origin is None:
            raise InputError(f"start is a {type(given).__name__}; pass a model, a run or a folder.")
        for seed, model in enumerate(models):
            weights.require_finite(model, f"Seed {seed} of the start")
        return cls(jax.device_get(models), models[0].origin)

    @property
    def method(self) -> Method:
        return self.origin.method

    def own_parts(self, given: OwnParts) -> OwnParts:
        """Those that it was trained with, and any more losses."""
        own = OwnParts.of(self.method)
        return dataclasses.replace(own, terms={**own.terms, **given.terms})

    def fingerprint(self) -> str:
        return fingerprint([model.variables for model in self.models])

    def variables(self, members: Members) -> Variables:
        """Every member's, along a leading axis."""
        if 1 < len(self.models) < members.seeds:
            raise InputError(f"seeds is {members.seeds}, but the start has {len(self.models)}.")
        seeds = [seed - members.first_seed for seed in members.seed_numbers]
        each = [dict(self.models[seed % len(self.models)].variables) for seed in seeds]
        for variables, swept in zip(each, members.swept, strict=True):
            variables.pop("swept", None)
            variables |= {"swept": jax.tree.map(np.float32, swept)} if swept else {}
        return members.stack(each)

    def holdout(self, given: Transitions, chosen: Flat) -> Flat:
        """Settings by which nothing is held out that these models have been trained on."""
        model, origin = self.models[0], self.origin
        if not 0 < origin.rows <= len(given):
            return {}
        if dataset.fingerprint(given, model.actions, origin.rows) != origin.data:
            return {}
        is_same = all(chosen.get(name, value) == value for name, value in origin.split.items())
        if len(given) == origin.rows and is_same and "holdout" not in chosen.get("sweep", ()):
            return {**origin.split, **({"shared_split": True} if len(self.models) == 1 else {})}
        return {"trained_rows": origin.rows}
