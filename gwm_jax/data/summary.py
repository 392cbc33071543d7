"""What was read and how, in words: for `gwm inspect`, a run's first lines and its report."""

import numpy as np

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.log import counted
from gwm_jax.data.parts import is_in_memory
from gwm_jax.data.transitions import Transitions

_MOST_NAMES = 8


def facts(data: Transitions) -> list[tuple[str, str]]:
    """Each topic, with what there is to say of it. A topic may come several times."""
    rows = [
        ("Transitions", _counts(data)),
        ("Observations", _observations(data)),
        ("Actions", _actions(data)),
    ]
    if not (reading := data._reading):
        return rows
    rows = [("Layout", reading.layout), ("Roles", _roles(data)), *rows]
    rows += [("Ignored", _listed(reading.ignored, 5 * _MOST_NAMES))] * bool(reading.ignored)
    notes = [("Mended" if note.is_mend else "Noted", note.text) for note in reading.notes]
    return rows + notes + [("Mended", "nothing")] * (not any(n.is_mend for n in reading.notes))


def in_brief(data: Transitions) -> list[str]:
    """The layout and the roles, and the notes that were no warnings."""
    if not (reading := data._reading):
        return []
    notes = [note.text for note in reading.notes if not note.is_mend]
    ignored = f" Ignored: {_listed(reading.ignored)}." * bool(reading.ignored)
    return [f"Read as {reading.layout}: {_roles(data)}.{ignored}", *notes]


def _roles(data: Transitions) -> str:
    roles = data._reading.roles if data._reading else {}
    each = (role if own == (role,) else f"{role} = {_listed(own)}" for role, own in roles.items())
    return "; ".join(each)


def _listed(names: tuple[str, ...] | list[str], most: int = _MOST_NAMES) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 2])}, ..., {names[-1]} ({len(names)} in all)"


def _counts(data: Transitions) -> str:
    if data.episode is None:
        return f"{len(data):,}, with no episodes marked"
    lengths = np.unique(data.episode, return_counts=True)[1]
    span = f"{lengths.min():,}" + f" to {lengths.max():,}" * bool(np.ptp(lengths))
    return f"{len(data):,}, in {counted(len(lengths), 'episode')} of {span} steps"


def _observations(data: Transitions) -> str:
    found = ObservationFormat.infer(data)
    kind = "pictures" if found.is_image else "parts" if found.parts else "vectors"
    details = [f"{kind} of shape {dict(found.parts) or found.shape}", str(data.frames.dtype)]
    details += ["left on disk"] * (not is_in_memory(data.frames))
    if found.categories:
        details.append(f"with {counted(len(found.categories), 'number')} read as categories")
    if found.offset:
        details.append(f"centred on {_listed([f'{value:.10g}' for _, value in found.offset])}")
    return ", ".join(details)


def _actions(data: Transitions) -> str:
    if not ActionFormat.looks_discrete(data):
        text = f"continuous, {counted(int(np.prod(data.action.shape[1:])), 'dimension')}"
        if data.dt is None:
            return text
        least, median, most = np.quantile(data.dt, [0, 0.5, 1]).tolist()
        span = f" ({least:.4g} to {most:.4g})" if least < most else ""
        return f"{text}, as rates over steps of {median:.4g}{span}"
    kinds = np.unique(data.action, axis=0) if data.action.ndim > 1 else np.unique(data.action)
    return f"discrete, {counted(len(kinds), 'kind')}: {_listed(list(map(str, kinds.tolist())))}"
