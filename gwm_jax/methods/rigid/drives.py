"""Which bodies the action drives, and how each moves when nothing touches it."""

from typing import NamedTuple

import numpy as np

from gwm_jax.groups import SE2
from gwm_jax.methods.rigid.bodies import Bodies, Body

_DRIVEN = 0.7  # with the action, at most this share of a driven body's error is left
_SIMPLER = 0.8  # and this share, for its own frame or its position to be worth reading
_COASTS = 0.6  # and this share with inertia
_YIELDS = 0.1  # of its steps' root mean square: the error that something else must explain
_GLITCHES = 0.005  # the share of steps that may be faults of measurement
_ROUNDS = 15


class Moves(NamedTuple):
    """N steps of K bodies. Rows are (x, y, angle), in the world's frame."""

    pose: np.ndarray  # (N, K, 3) before
    step: np.ndarray  # (N, K, 3)
    effort: np.ndarray  # (N, F) the action, as floats or one-hot
    duration: np.ndarray  # (N,) in median steps
    earlier: np.ndarray  # (N,) the row before, or −1
    last_step: np.ndarray  # (N, K, 3) that row's, in a median step's time and this row's order


class Drives(NamedTuple):
    """A free step is push + inertia·(last step, last push). A push is (effort, x, y, 1)·gain."""

    gain: np.ndarray  # (kinds, F + 3, 3)
    inertia: np.ndarray  # (kinds, 2, 3)


class _Fit(NamedTuple):
    gain: np.ndarray
    inertia: np.ndarray
    error: np.ndarray  # (N,) lengths
    drive: str


def measured(bodies: Bodies, moves: Moves, largest: float) -> Bodies:
    """With each kind's radius, at most `largest`, and its pace."""
    each = []
    for body in bodies.each:
        steps = moves.step[:, [other.kind == body.kind for other in bodies.each]]
        shift, turn = np.linalg.norm(steps[..., :2], axis=-1), np.abs(steps[..., 2])
        radius = min(shift.mean() / (turn.mean() + 1e-12), largest) or largest
        pace = np.hypot(shift, radius * turn).mean() or largest
        each.append(body._replace(radius=_rounded(radius), pace=_rounded(pace)))
    return Bodies(tuple(each))


def find(bodies: Bodies, moves: Moves) -> tuple[Bodies, Drives]:
    """The bodies with `drive` and `yields`, and the linear model of their free steps."""
    kinds: dict[int, tuple[Body, _Fit]] = {}
    for at, body in enumerate(bodies.each):
        if body.kind in kinds:
            continue
        best = _fit(moves, at, bodies.levers[at], "none")
        options = [("world", False), ("world", True)] + [("own", False)] * (body.order == 1)
        for drive, reads_position in options:
            fit = _fit(moves, at, bodies.levers[at], drive, reads_position)
            bar = _DRIVEN if best.drive == "none" else _SIMPLER
            best = fit if fit.error.mean() < bar * best.error.mean() else best
        usual = np.minimum(best.error, np.quantile(best.error, 1 - _GLITCHES))
        steps = np.linalg.norm(moves.step[:, at] * bodies.levers[at])
        yields = bool(np.linalg.norm(usual) > _YIELDS * steps)
        kinds[body.kind] = body._replace(drive=best.drive, yields=yields), best
    # Where nothing is seen to yield, the network is still there to learn what little does.
    is_idle = not any(body.yields for body, _ in kinds.values())
    found = (kinds[body.kind][0] for body in bodies.each)
    fits = [fit for _, fit in kinds.values()]
    return (
        Bodies(tuple(body._replace(yields=body.yields or is_idle) for body in found)),
        Drives(
            *(np.array([getattr(f, name) for f in fits], np.float32) for name in Drives._fields)
        ),
    )


def _fit(
    moves: Moves, body: int, lever: np.ndarray, drive: str, reads_position: bool = False
) -> _Fit:
    """Least absolute errors, so that contacts do not bend it. Gain and inertia take turns."""
    pose, rate = moves.pose[:, body], moves.step[:, body] / moves.duration[:, None]
    heading = pose[:, 2] * (drive == "own")
    inputs = np.column_stack([moves.effort, pose[:, :2] * reads_position, np.ones(len(pose))])
    inputs = inputs.astype(float) * (drive != "none")
    weight, inertia = np.ones(len(pose)), np.zeros((2, 3))
    carried = np.zeros_like(rate)
    for _ in range(_ROUNDS):
        gain = _least_squares(inputs, _turned(rate - carried, -heading), weight)
        push = _turned(inputs @ gain, heading)
        last_push = push[moves.earlier] * (moves.earlier >= 0)[:, None]
        past = np.stack([moves.last_step[:, body], last_push], axis=-1)
        for axes in ([0, 1], [2]):  # x and y share theirs, or a turn of the scene would change it
            scale = np.concatenate([past[:, axes], push[:, axes, None]], axis=-1).reshape(-1, 3)
            both = _least_squares(scale, rate[:, axes].reshape(-1, 1), weight.repeat(len(axes)))
            inertia[:, axes] = both[:2]
        carried = np.einsum("nck,kc->nc", past, inertia)
        error = np.linalg.norm((rate - push - carried) * lever, axis=1)
        weight = 1 / np.maximum(error, 0.01 * error.mean() + 1e-12)
    # A body that stops when it is let go still tends to be pushed twice running.
    without = np.linalg.norm((rate - push) * lever, axis=1)
    if error.mean() > _COASTS * without.mean():
        return _Fit(gain, 0 * inertia, without, drive)
    return _Fit(gain, inertia, error, drive)


def _least_squares(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    root = np.sqrt(weight / weight.mean())[:, None]
    size = np.abs(x).max(axis=0) + 1e-12
    return np.linalg.lstsq(x / size * root, y * root, rcond=1e-4)[0] / size[:, None]


def _turned(steps: np.ndarray, angle: np.ndarray) -> np.ndarray:
    return np.column_stack([*SE2.rotate(angle, steps[:, 0], steps[:, 1]), steps[:, 2]])


def _rounded(value: float) -> float:
    """So that a resumed run finds the same settings on another processor."""
    return float(f"{value:.2g}")
