"""Which columns of the true state the latent's factors follow, and how closely."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gwm_jax import metrics
from gwm_jax.data import Transitions
from gwm_jax.data.names import is_angle as is_angle_name
from gwm_jax.data.names import is_place
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread, true_state
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import LatentGroup
from gwm_jax.groups.product import factors_of
from gwm_jax.training.checkpoints import json_numbers

_MOST_MIXED = 4  # circles
_SAMPLE = 1000  # rows on which the mixes are tried
_MIXING_COST = 0.05  # so that a circle alone is preferred to a sum that fits no better
_FOLLOWS = 0.5  # R², or 1 less the error over that of a constant angle
_WHOLE = 0.95  # of a turn or a range
_DEGREES = (180, 360.01)  # the range of a column that may hold an angle in degrees


class _Match(NamedTuple):
    misfit: float  # the error over that of a constant angle
    column: int
    mix: tuple[int, ...]  # how much of each circle
    angle: np.ndarray  # the column in radians


def measure(trained: Trained) -> Metrics:
    """The "probes" of each seed, if the data has a true state."""
    if (state := true_state(trained.given)) is None:
        return {}
    names, each = column_names(trained.given, state.shape[1]), []
    for model, rows in zip(trained.models, map(spread, trained.scored), strict=True):
        z = scoring.encode_frames(model, trained.data, trained.data.source[rows])
        each.append(probe(model.group, z, state, rows, names))
    return {"probes": by_seed(each)}


def by_seed(probes: Sequence[Metrics]) -> Metrics:
    return {
        name: [own[name] if name == "follows" else json_numbers(own[name]) for own in probes]
        for name in probes[0]
        if all(name in own for own in probes)
    }


def column_names(given: Transitions | None, count: int) -> list[str]:
    """As the log had them, if it had a name for each."""
    names = given._reading.roles.get("state", ()) if given is not None and given._reading else ()
    return (
        list(names)
        if len(names) == count
        else [f"{names[0] if len(names) == 1 else 'state'}[{n}]" for n in range(count)]
    )


def probe(
    group: LatentGroup, z: np.ndarray, state: np.ndarray, rows: np.ndarray, names: Sequence[str]
) -> Metrics:
    is_known = np.isfinite(state[rows]).all(axis=1)
    z, rows = z[is_known], rows[is_known]
    if not len(rows):
        return {"follows": []}
    is_circle = np.array([bool(period) for period in group.periods])
    circles = z[:, is_circle] * [math.tau / period for period in group.periods if period]
    matches = _matches(np.nan_to_num(circles), state, rows, names)
    errors = [metrics.angle_error(circles @ match.mix, match.angle) for match in matches]
    probes: Metrics = {"heading_error": np.max(errors)} if errors else {}
    follows = [
        {"factor": _mix_name(match.mix), "column": names[match.column], "degrees": error}
        for match, error in zip(matches, errors, strict=True)
        if match.misfit < 1 - _FOLLOWS and math.isfinite(error)
    ]
    true, rest = state[rows], np.delete(np.arange(len(names)), [match.column for match in matches])
    is_free = ~np.array(group.is_angular, bool)
    is_rotation = ~is_free & ~is_circle

    def fits(is_read: np.ndarray) -> np.ndarray:
        return np.array([metrics.r_squared(z[:, is_read], x[:, None]) for x in true.T])

    if is_rotation.any():
        is_turning = np.nan_to_num(fits(is_rotation)) > _FOLLOWS
        if is_turning.any():
            probes["rotation_r2"] = metrics.r_squared(z[:, is_rotation], true[:, is_turning])
        places = rest[~is_turning[rest]]
    else:
        places = rest
    if is_free.any():
        probes["r2_by_column"] = fits(is_free)
        if len(places):
            probes["position_r2"] = metrics.r_squared(z[:, is_free], true[:, places])
    factors = factors_of(group)
    owner = np.repeat(np.arange(len(factors)), [factor.size for factor in factors])
    for number, factor in enumerate(factors):
        if (is_read := (owner == number) & ~is_circle).any():
            name = str(factor) if len(str(factor)) < 12 else f"factor {number}"
            follows += [
                {"factor": name, "column": names[at], "r2": float(fit)}
                for at, fit in zip(rest.tolist(), fits(is_read)[rest], strict=True)
                if fit > _FOLLOWS
            ]
    return probes | {"follows": follows}


def _matches(
    circles: np.ndarray, state: np.ndarray, rows: np.ndarray, names: Sequence[str]
) -> list[_Match]:
    """For up to as many columns as there are circles, the sum of circles that tracks each best.

    A column is an angle if a circle follows it, or if its name or its wrapping says so.
    """
    count, stride = circles.shape[1], 1 + len(rows) // _SAMPLE
    mixes = [tuple(mix) for mix in np.eye(count, dtype=int).tolist()]
    if count <= _MOST_MIXED:  # the sign of the whole is free, so the first is positive
        mixes = [mix for mix in itertools.product((1, 0, -1), repeat=count) if mix > (0,) * count]
    options = []
    for column, values in enumerate(state.T):
        is_angle = is_angle_name(names[column]) or _wraps(values)
        for angle in () if is_place(names[column]) else _as_angles(values, rows):
            chance = max(metrics.angle_error(0 * angle[::stride], angle[::stride]), 1e-6)
            for mix in mixes:
                error = metrics.angle_error(circles[::stride] @ mix, angle[::stride])
                misfit = (error + 1e-6) / chance + _MIXING_COST * (np.count_nonzero(mix) - 1)
                if is_angle or misfit < 1 - _FOLLOWS:
                    options.append(_Match(misfit, column, mix, angle))
    chosen: list[_Match] = []
    for option in sorted(options, key=lambda each: each.misfit):
        if len(chosen) < count and all(each.column != option.column for each in chosen):
            is_new = np.linalg.matrix_rank([each.mix for each in [*chosen, option]]) > len(chosen)
            chosen += [option] * bool(is_new)
    return sorted(chosen, key=lambda each: each.mix, reverse=True)


def _wraps(values: np.ndarray) -> bool:
    """Whether its range is one turn, or it leaps from one end to the other in a step."""
    values = values[np.isfinite(values)]
    extent, leaps = np.ptp(values), np.abs(np.diff(values))
    is_a_turn = any(_WHOLE * turn < extent <= 1.001 * turn for turn in (math.tau, 360))
    return is_a_turn or bool(np.any(leaps > _WHOLE * extent) and np.median(leaps) < extent / 2)


def _as_angles(values: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Whole numbers count cells round a ring. Others are radians or, by their range, degrees."""
    known = values[np.isfinite(values)]
    extent = np.ptp(known)
    units = [math.tau / (extent + 1) if (known % 1 == 0).all() else 1.0]
    units += [math.pi / 180] * bool(_DEGREES[0] <= extent <= _DEGREES[1])
    return [values[rows] * unit for unit in units]


def _mix_name(mix: tuple[int, ...]) -> str:
    terms = (f"{'+' if share > 0 else '−'} circle {n}" for n, share in enumerate(mix) if share)
    return " ".join(terms).removeprefix("+ ")
