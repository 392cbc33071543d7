"""`save`: one model as a folder that opens as a run does."""

import os
import tempfile
from pathlib import Path

from gwm_jax.errors import InputError
from gwm_jax.files import PARTIAL_SUFFIX
from gwm_jax.models.world_model import WorldModel, abstract
from gwm_jax.runs import folder, weights
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings
from gwm_jax.training import trees


def save(model: WorldModel, path: str | os.PathLike[str]) -> None:
    """Writes one model into a new folder, for `gwm.load`, `gwm evaluate` and `--start`.

    Raises:
        InputError: if the folder holds anything, or the weights are not finite.

    Example:
        >>> import gwm_jax as gwm
        >>> gwm.save(gwm.train(gwm.World("passage"), steps=50).model(), "saved")
        >>> str(gwm.load("saved").group)
        'S1'
    """
    path = Path(path)
    if not isinstance(model, WorldModel) or model.origin is None:
        raise InputError(
            f"model is a {type(model).__name__}; pass one from run.model(), gwm.load or "
            "learner.model(state)."
        )
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already, and is left as it is. Choose a new folder.")
    one = abstract(model.network, model.observations, model.actions).variables
    if difference := trees.first_difference(model.variables, one):
        raise InputError(
            f"The model's {difference.name} is {difference.there}, and should be "
            f"{difference.here}. Save one seed at a time."
        )
    weights.require_finite(model, "The model")
    origin, own = model.origin, OwnParts.of(model.origin.method)
    settings = Settings.of(origin.method, {**origin.split, "stack": model.observations.stack})
    record = folder.Record(
        config=settings.flat(),
        request={},
        recipe=[],
        metrics={},
        observations=model.observations,
        actions=model.actions,
        data=origin.data,
        rows=origin.rows,
        plugins=own.descriptions(),
        code=own.fingerprints(),
    )
    about = {
        "seeds": settings.members.seed_numbers,
        "status": ["ok"],
        "actions": model.actions.labels,
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", path.parent) as scratch:
            (whole := Path(scratch) / "model").mkdir()
            folder.write_json(whole / "config.json", record.to_json())
            weights.save(whole, record, [model])
            folder.write_json(whole / folder.SAVED, about)
            whole.rename(path)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another.") from error
