"""Which entries of a state vector are the poses of bodies."""

import re

import numpy as np

from gwm_jax.errors import InputError
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.state import angles, spellings
from gwm_jax.mapping.state.columns import DEGREE, Part
from gwm_jax.methods.rigid.bodies import DISC, Body

_SMOOTH = 0.7  # a pose's steps are at most so long, over the spread of its values
_RATE = 0.6  # a column that correlates so well with another's steps is its velocity
_ORDERS = (1, 2, 3, 4, 6)
_TOGETHER = 0.3  # the correlation between the sizes of one body's steps and its turns
_STRAIGHT = 0.5  # the coherence of a vehicle's steps in its own frame
_EXAMPLE = "--config.pose_columns='0,1 2,3,4' for a disc at x,y and a body at x,y,angle"


def find(before: np.ndarray, after: np.ndarray, named: str = "") -> tuple[Body, ...]:
    """The bodies in transitions (N, D), or those whose columns are `named`."""
    spelt = angles.find(before, after, range(before.shape[1]), _ORDERS)
    spelt = [part for part in spelt if part.role == "angle"]
    groups = _parsed(named, before.shape[1]) if named else _grouped(before, after, spelt)
    bodies = []
    for kind, columns in enumerate(groups):
        order, unit = (DISC if len(columns) == 2 else 1), 1.0
        if len(columns) == 3:
            start, end = before[:, columns[2]], after[:, columns[2]]
            is_degrees = np.abs(end - start).mean() > 1
            order, unit = spellings.wrapping(start, end, _ORDERS) or (
                1,
                DEGREE if is_degrees else 1.0,
            )
        elif len(columns) == 4:
            unit = next((part.unit for part in spelt if part.columns == columns[2:]), 1.0)
        bodies.append(Body(kind, order, columns=columns, unit=unit))
    start, end = (read(x, bodies) for x in (before, after))
    return tuple(
        body._replace(unit=body.unit * _handedness(start, end, at, body.order))
        for at, body in enumerate(bodies)
    )


def read(obs: np.ndarray, bodies: "list[Body] | tuple[Body, ...]") -> np.ndarray:
    """The poses (B, K, 3) in vectors (B, D). It takes JAX arrays too."""
    xp, poses = obs.__array_namespace__(), []
    for body in bodies:
        x, y, *turn = (obs[:, column] for column in body.columns)
        angle = xp.atan2(turn[1], turn[0]) if turn[1:] else turn[0] if turn else 0 * x
        poses.append(xp.stack([x, y, body.unit * angle], axis=-1))
    return xp.stack(poses, axis=1)


def _parsed(named: str, width: int) -> list[tuple[int, ...]]:
    if not re.fullmatch(r"(\s*[0-9]+(,[0-9]+){1,3}(\s+|$))+", named):
        raise InputError(f"pose_columns is {named!r}. Give each body's, as in {_EXAMPLE}.")
    groups = [tuple(map(int, body.split(","))) for body in named.split()]
    every = [column for group in groups for column in group]
    if max(every) >= width or len(set(every)) < len(every):
        raise InputError(f"pose_columns is {named!r}; name each of 0 to {width - 1} at most once.")
    return groups


def _grouped(before: np.ndarray, after: np.ndarray, spelt: list[Part]) -> list[tuple[int, ...]]:
    """Positions pair up with their neighbours, and an angle joins the body that it turns with."""
    steps = after - before
    moving = np.flatnonzero(steps.any(axis=0)).tolist()
    turns = sorted(part.columns for part in spelt)
    for part in spelt:
        if len(part.columns) == 1:
            steps[:, part.columns[0]] = wrapped(part.unit * steps[:, part.columns[0]])
    plain = [
        at
        for at in moving
        if not any(at in angle for angle in turns)
        and steps[:, at].std() < _SMOOTH * after[:, at].std()
        and not any(abs(_correlation(after[:, at], steps[:, n])) > _RATE for n in moving if n != at)
    ]

    def together(a: "tuple[int, ...] | list[int]", b: "tuple[int, ...] | list[int]") -> float:
        return _correlation(*(np.sqrt(np.linalg.norm(steps[:, list(x)], axis=1)) for x in (a, b)))

    places: list[tuple[int, ...]] = []
    rest = list(plain)
    while len(rest) >= 2:
        places.append((rest.pop(0), rest.pop(0)))
        # An angle that never wraps looks like a position, but keeps time with the pair before it.
        with_next = together(rest[:1], rest[1:2]) if rest[1:] else 0
        if rest and together(places[-1], rest[:1]) > max(with_next, _TOGETHER):
            turns.append((rest.pop(0),))
    bodies = list(places)
    for angle in turns:
        free = [at for at, body in enumerate(bodies) if len(body) == 2]
        if not free:
            rest += angle
            continue
        # A vehicle turns whether it moves or not; then the order of the columns decides.
        at = max(free, key=lambda n: together(places[n], angle))
        if together(places[at], angle) < _TOGETHER:
            at = min(free, key=lambda n: abs(angle[0] - places[n][1] - 1))
        bodies[at] += angle
    if rest or not bodies:
        found = (
            f"columns {rest} move but fit no body" if bodies else "no pair of them is a position"
        )
        raise InputError(
            f"The observations do not read as poses in a plane: {found}. Name each body's "
            f"columns, as in {_EXAMPLE}, or use --model=group."
        )
    return bodies


def _handedness(start: np.ndarray, end: np.ndarray, body: int, order: int) -> int:
    """−1 if the angle runs from y to x, as with a sine before its cosine or a flipped axis."""
    place = start[..., 0] + 1j * start[..., 1]
    step = end[:, body, 0] + 1j * end[:, body, 1] - place[:, body]
    angle = start[:, body, 2]
    own, mirrored = (abs(np.sum((step * np.exp(-1j * s * angle)) ** 2)) for s in (1, -1))
    if max(own, mirrored) > _STRAIGHT * np.sum(np.abs(step) ** 2) or start.shape[1] == 1:
        return -1 if mirrored > own else 1
    # A body turns away from the side on which its nearest neighbour pushes it.
    arms = np.delete(place, body, axis=1) - place[:, [body]]
    arm = arms[np.arange(len(arms)), np.abs(arms).argmin(axis=1)]
    turn = np.sin(order * (end[:, body, 2] - angle))
    return -1 if np.sum((arm.conj() * step).imag * turn) < 0 else 1


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
