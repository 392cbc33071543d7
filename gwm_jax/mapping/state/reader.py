"""Reads the poses, and their rates, off the columns of a state vector.

A rate is known by how it matches a pose's change. A position, or any other vector of the world, is
known by being simpler to predict from the body's frame.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gwm_jax.mapping.state import angles, spellings
from gwm_jax.mapping.state.columns import DEGREE, Columns, Part
from gwm_jax.mapping.state.moves import IS_RATE, Moves, as_rate, surprise

_CLEARLY_SIMPLER = 0.3  # nats a step, by which the body's frame must win
_PERIODIC = 0.02  # nats a step, by which a cosine and a sine must beat a parabola
_SMOOTH = 0.7  # a pose's steps are at most so long, over the spread of its values
_MOST_UNTOLD = 8  # columns among which a body is sought, if none is an angle or a rate
_EULER_NAMES = ("roll|phi", "pitch|theta", "yaw|psi")


class Reading(NamedTuple):
    columns: Columns
    rates: dict[Part, tuple[int, ...]]  # the columns that hold a part's speed

    @property
    def share(self) -> float:
        """Of the columns that are no copies, those that are a pose or a rate."""
        poses = {n for part in self.columns.parts if part.role != "copy" for n in part.columns}
        count = self.columns.width - len(self.columns.each("copy"))
        return len(poses.union(*self.rates.values())) / count

    def in_words(self, names: Sequence[str]) -> str:
        """`names` are those of the columns, if they have any."""
        rates = {Part("vector", own) for own in self.rates.values()}
        clauses = [
            f"{part.role} in {part.named(names)}"
            + (
                f", with its rate in {Part('line', self.rates[part]).named(names)}"
                if part in self.rates
                else ""
            )
            for part in self.columns.parts
            if part not in rates and part.role != "copy"
        ]
        return f"The state has {'; '.join(clauses) or 'no pose'}."


def read(moves: Moves, names: Sequence[str] = ()) -> Reading:
    """`names` are those of the columns, if they have any."""
    columns = Columns(tuple(_copies(moves)), moves.before.shape[1])
    spelt = angles.find(moves.before, moves.after, columns.free)
    rings = [part for part in spelt if part.role == "angle"]
    rotations = [part for part in spelt if part.role != "angle"]
    taken = {column for part in spelt for column in part.columns}
    is_moving = moves.is_moving
    plain = [n for n in columns.free if n not in taken and is_moving[n]]
    rotation, spin = _rotation(moves, rotations, plain, rings, names)
    used = {*(rotation.columns if rotation else ()), *spin}
    rings, plain = (
        [r for r in rings if not used & set(r.columns)],
        [n for n in plain if n not in used],
    )
    rates = _rates(moves, rings, plain)
    rings = [ring for ring in rings if not any(set(ring.columns) == set(p.columns) for p in rates)]
    joints = [*rates, *rings]
    plain = [n for n in plain if (n,) not in rates.values()]

    is_sensor = not (rotation or joints) and len(plain) > _MOST_UNTOLD
    body = [] if is_sensor else _body(moves, rotation, joints, plain, rates)
    columns, joint_rates = columns.adding(*body), dict(rates)
    joints = [part for part in joints if set(part.columns) <= set(columns.free)]
    by_column = {frozenset(part.columns): own for part, own in joint_rates.items()}
    rates = {rotation: spin} if rotation and spin else {}
    for part in body:
        keys = [[n] for n in part.columns] if part.role == "position" else [part.columns]
        if all(frozenset(key) in by_column for key in keys):
            rates[part] = tuple(by_column[frozenset(key)][0] for key in keys)
    if (position := columns.position) in rates:
        columns = columns.adding(Part("vector", rates[position]))  # type: ignore[index]
    for joint in joints:
        part = _as_circle(moves, joint, joint_rates[joint]) if joint.role == "line" else joint
        columns = columns.adding(part)
        rates |= {part: joint_rates[joint]} if joint in joint_rates else {}
    others = [n for n in plain if n in columns.free]
    return Reading(columns.adding(*_vectors(moves, columns, others)), rates)


def _copies(moves: Moves) -> Iterator[Part]:
    first: dict[bytes, int] = {}
    for column, values in enumerate(np.vstack([moves.before, moves.after]).T):
        if np.ptp(values) and (source := first.setdefault(values.tobytes(), column)) != column:
            yield Part("copy", (column, source))


def _rotation(
    moves: Moves, spelt: list[Part], plain: list[int], rings: list[Part], names: Sequence[str]
) -> tuple[Part | None, tuple[int, ...]]:
    """The spelling whose turns best match three columns, in either frame, and those columns."""
    options = [each for part in spelt for each in _conventions(moves, part)]
    named = _named_euler(moves, names) if not options else []
    numbers = sorted([*plain, *(part.columns[0] for part in rings if len(part.columns) == 1)])
    unnamed = [
        Part("euler", order, unit)
        for run in (angles.runs(numbers, 3) if not options and not named else ())
        for order, unit in itertools.product((run, run[::-1]), (1.0, DEGREE))
    ]
    instants, best = moves.instants, (IS_RATE, next(iter([*options, *named]), None), ())
    for part in [*options, *named, *unnamed]:
        speed = moves.speed(part)
        in_world = (spellings.rotation(part, moves.before) @ speed[..., None])[..., 0]
        apart = np.hstack([moves.speed(Part("angle", (n,), part.unit)) for n in part.columns[:3]])
        runs = angles.runs([n for n in plain if n not in part.columns], 3)
        for run, instant in itertools.product(runs, instants):
            rate = instant[:, run]
            match = max(as_rate(speed, rate), as_rate(in_world, rate))
            if match > best[0] and (part not in unnamed or _beats_joints(match, apart, rate)):
                best = match, part, run  # type: ignore[assignment]
    return best[1:]


def _beats_joints(match: float, apart: np.ndarray, rate: np.ndarray) -> bool:
    """Whether Euler angles leave under half as much of a `rate` (N, 3) as their speeds `apart` do.

    Three joints with their rates would pass for Euler angles, and tie while these are small.
    """
    as_joints = max(as_rate(apart, rate), as_rate(apart[:, ::-1], rate))
    return 1 - match < (1 - as_joints) / 2


def _conventions(moves: Moves, part: Part) -> list[Part]:
    """The likeliest first: a body is more often upright than not, so w is large."""
    if part.role == "matrix":
        return [
            part,
            part._replace(columns=tuple(np.reshape(part.columns, (3, 3)).T.ravel().tolist())),
        ]
    orders = [part.columns, (part.columns[3], *part.columns[:3])]
    orders.sort(key=lambda order: -np.abs(moves.after[:, order[0]]).mean())
    return [Part("quaternion", order, unit) for unit in (1.0, -1.0) for order in orders]


def _named_euler(moves: Moves, names: Sequence[str]) -> list[Part]:
    found = [
        [
            n
            for n, name in enumerate(names)
            if re.fullmatch(rf"(.*[^a-z])?({word})(_?(rad|deg))?", name.lower())
        ]
        for word in _EULER_NAMES
    ]
    if not all(found):
        return []
    columns = tuple(each[0] for each in found)
    is_degrees = np.abs(moves.after[:, columns[:2]]).max() > 2 * np.pi
    return [
        Part("euler", columns, unit) for unit in ((DEGREE, 1.0) if is_degrees else (1.0, DEGREE))
    ]


def _rates(moves: Moves, rings: list[Part], plain: list[int]) -> dict[Part, tuple[int, ...]]:
    """Angles and lines, each with the column that matches its speed. The best matches go first.

    Those at a step's end go last, since a logged action would pass there for a velocity's rate.
    """
    poses = [*rings, *(Part("line", (n,)) for n in plain)]
    if not plain:
        return {}
    is_ring = np.array([len(part.columns) == 2 for part in poses])
    rates: dict[Part, tuple[int, ...]] = {}
    used: set[int] = set()
    matches = moves.matches(poses, plain)
    strengths = np.where(is_ring[:, None], np.abs(matches), matches)
    for match, strength in zip(matches, strengths, strict=True):
        is_rate = strength >= IS_RATE
        for row, at in np.argwhere(is_rate)[np.argsort(-strength[is_rate])].tolist():
            part, rate = poses[row], plain[at]
            if rate not in part.columns and not used & {*part.columns, rate}:
                used |= {*part.columns, rate}
                order = -1 if match[row, at] < 0 else 1
                rates[part._replace(columns=part.columns[::order])] = (rate,)
    return dict(sorted(rates.items(), key=lambda item: item[0].columns))


def _body(
    moves: Moves,
    rotation: Part | None,
    joints: list[Part],
    plain: list[int],
    rates: dict[Part, tuple[int, ...]],
) -> list[Part]:
    """A position and the orientation in whose frame it moves most simply, or the rotation alone."""
    steps, rate_of = moves.after - moves.before, {p.columns: own[0] for p, own in rates.items()}
    is_flag = ((moves.after == moves.after.min(0)) | (moves.after == moves.after.max(0))).all(0)
    is_smooth = ~is_flag & (steps.std(axis=0) < _SMOOTH * moves.after.std(axis=0))
    smooth = [n for n in plain if is_smooth[n]]
    headings = [
        Part("heading", part.columns[::order], part.unit * sign)
        for part in joints
        if part.role == "angle"
        for order, sign in (
            [(1, 1), (-1, 1), (1, 2), (-1, 2)] if part.columns[1:] else [(1, 1), (1, -1)]
        )
    ]
    units = (1.0, -1.0, DEGREE, -DEGREE)
    headings += [Part("heading", (n,), unit) for n in smooth for unit in units]
    runs = angles.runs(smooth, 2) + (angles.runs(smooth, 3) if rotation else [])
    best, found = _CLEARLY_SIMPLER, [rotation] if rotation else []
    for run in runs:
        speeds = [rate_of[(n,)] for n in run if (n,) in rate_of]
        position = Part("position", run)
        causes = moves.causes({*run, *speeds, *(rotation.columns if rotation else ())})
        for turn in [rotation] if rotation else headings:
            if set(turn.columns) & set(run):
                continue
            gain = _frame_gain(moves, turn, moves.speed(position), None, causes)
            if len(speeds) == len(run):
                velocity = Part("vector", tuple(speeds))
                gain += _frame_gain(
                    moves, turn, velocity.of(moves.after), velocity.of(moves.before), causes
                )
            if gain > best:
                best, found = gain, [position, turn]
    lines = tuple(part.columns[0] for part in rates if part.role == "line")
    if rotation and lines in runs:  # it may hardly turn
        return [Part("position", lines), rotation]
    if rotation and found[1:] and (run := (*found[0].columns[:2], found[0].columns[1] + 1)) in runs:
        # Height is the same in any frame that stays upright, so it shows only by its rate.
        return [Part("position", run), rotation] if run[2:] in rate_of else found
    return found


def _frame_gain(
    moves: Moves, turn: Part, target: np.ndarray, own: np.ndarray | None, causes: np.ndarray
) -> float:
    """The nats by which vectors (N, K), given their `own` last values, are surer in its frame."""
    matrix = spellings.rotation(turn, moves.before)
    own = np.zeros_like(target) if own is None else own
    padding = (0, 0), (0, matrix.shape[1] - target.shape[1])
    local, own_local = (
        (np.pad(x, padding)[:, None] @ matrix)[:, 0, : x.shape[1]] for x in (target, own)
    )
    facing = matrix.reshape(len(matrix), -1)
    in_world = surprise(target, causes, np.hstack([own, facing]))
    return in_world - surprise(local, causes, np.hstack([own_local, facing]))


def _as_circle(moves: Moves, line: Part, rate: tuple[int, ...]) -> Part:
    """An angle that is logged unwrapped, if its speed changes as a wave of it does."""
    x, causes = line.of(moves.before), moves.causes(line.columns)
    change = moves.speed(Part("line", rate))
    centred = (x - x.mean()) / x.std()
    plain = surprise(change, causes, np.hstack([centred, centred**2])) - _PERIODIC
    waves = {
        unit: surprise(change, causes, np.hstack([np.cos(unit * x), np.sin(unit * x)]))
        for unit in (1.0, DEGREE)
    }
    unit = min(waves, key=waves.__getitem__)
    # Over less than half a turn, a wave is only one more smooth curve.
    is_circle = waves[unit] < plain and unit * np.ptp(x) > np.pi
    return Part("angle", line.columns, unit) if is_circle else line


def _vectors(moves: Moves, columns: Columns, plain: list[int]) -> list[Part]:
    """Neighbouring columns that turn with the world, such as a force. Best ones are taken first."""
    if (turn := columns.orientation) is None:
        return []
    known = {n for part in columns.each("position", "vector", turn.role) for n in part.columns}
    causes, gains = moves.causes({*known, *plain}), {}
    for run in angles.runs(plain, columns.dimensions):
        part = Part("vector", run)
        gains[part] = _frame_gain(moves, turn, part.of(moves.after), part.of(moves.before), causes)
    found: list[Part] = []
    for part in sorted(gains, key=lambda part: -gains[part]):
        if gains[part] > _CLEARLY_SIMPLER and not any(
            set(part.columns) & set(p.columns) for p in found
        ):
            found.append(part)
    return found
