"""All that the rigid-body model settles without a gradient: its bodies, and their free motion."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import scipy.spatial

from gwm_jax.blocks import in_blocks
from gwm_jax.data import scaling
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.scoring import take
from gwm_jax.methods.rigid import drives, pose_columns, sprites
from gwm_jax.methods.rigid.bodies import CLEAR, Bodies, Body, Poses
from gwm_jax.methods.rigid.gaps import POSTS
from gwm_jax.methods.rigid.network import Camera
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.training.phase import Variables

MAX_BODIES = 6
MAX_SWAPS = 24  # permutations of bodies that are alike
_LARGEST_SIDE = 96
_FRAMES = 384
_STRETCHES = 120  # on which free motion is fitted
_STRETCH = 20  # rows
_FEWEST_MOVES = 50
_POST_GRID = 48


class Identified(NamedTuple):
    bodies: Bodies
    constants: Variables  # of a `RigidNetwork`, but for its `posts`


def camera(observations: ObservationFormat, bodies: Bodies) -> Camera | None:
    if not observations.is_image:
        return None
    height, width, channels = observations.image_shape
    block = math.ceil(max(height, width) / _LARGEST_SIDE)
    shape = math.ceil(height / block), math.ceil(width / block), channels
    looks = tuple(Body(body.kind, body.order, extent=body.extent) for body in bodies.each)
    return Camera(Bodies(looks), shape, Preprocess((block, block)))


def identify(data: Dataset, named_columns: str) -> Identified:
    """From all of `data`, which must hold training rows alone."""
    found, constants = _bodies(data, named_columns)
    if len(found) > MAX_BODIES or len(found.swaps) > MAX_SWAPS:
        raise InputError(
            f"The log shows {len(found)} bodies. The limit is {MAX_BODIES}, with 4 alike."
        )
    firsts = spread(np.arange(0, len(data), _STRETCH), _STRETCHES)
    rows = (firsts[:, None] + np.arange(_STRETCH)).ravel()
    moves = moves_of(data, rows[rows < len(data)], found, constants)[1]
    if len(moves.pose) < _FEWEST_MOVES:
        raise InputError(
            f"Only {len(moves.pose)} of the sampled training steps show all {len(found)} bodies; "
            f"the model needs {_FEWEST_MOVES}. Collect more, with every body in view."
        )
    table = float(np.ptp(moves.pose[..., :2], axis=(0, 1)).max()) / 2 or 1.0
    bodies, free = drives.find(drives.measured(found, moves, table / 2), moves)
    contact = _contact_distance(bodies, moves) or table / 4
    if data.observations.is_image:
        low, high = np.full(2, -0.5), np.array(data.observations.image_shape[1::-1]) - 0.5
    else:
        places = moves.pose[:, bodies.is_yielding, :2]
        low, high = np.quantile(places, [0.01, 0.99], axis=(0, 1))
    fitted = {
        "pose": np.append((low + high) / 2, 0),
        "halves": (high - low) / 2,
        "contact": contact,
        **free._asdict(),
    }
    return Identified(
        bodies, constants | {name: np.array(x, np.float32) for name, x in fitted.items()}
    )


def posts(bodies: Bodies, pose: np.ndarray, constants: Variables) -> np.ndarray:
    """Where something may stand, (POSTS, 3): the widest discs that no body's centre entered."""
    places = pose[:, bodies.is_yielding, :2].reshape(-1, 2) - constants["pose"][:2]
    low, high = places.min(axis=0), places.max(axis=0)
    grid = low + (high - low) * np.indices((_POST_GRID,) * 2).reshape(2, -1).T / (_POST_GRID - 1)
    room = np.minimum(
        scipy.spatial.KDTree(places).query(grid)[0], np.minimum(grid - low, high - grid).min(axis=1)
    )
    found = []
    for _ in range(POSTS):
        best = room.argmax()
        found.append([*grid[best], room[best] - constants["contact"] / 2])
        room = np.minimum(room, np.linalg.norm(grid - grid[best], axis=1) - room[best])
    return np.array(found, np.float32)


def moves_of(
    data: Dataset, rows: np.ndarray, bodies: Bodies, constants: Variables
) -> tuple[np.ndarray, drives.Moves]:
    """Those of `rows` in which every body is seen, and what the bodies do in them."""
    frames, at = np.unique([data.source[rows], data.target[rows]], return_inverse=True)
    z = in_blocks(_reader(data.observations, bodies, constants), frames, read=data.read)
    before, after = (take(z, own) for own in at.reshape(2, -1))
    step = np.asarray(bodies.difference(bodies.matched(after, before.pose).pose, before.pose))
    last = bodies.matched(jax.tree.map(lambda leaf: np.roll(leaf, 1, axis=0), before), before.pose)
    last_step = np.asarray(bodies.difference(before.pose, last.pose))
    action = data.action[rows]
    duration = np.ones(len(rows)) if data.actions.dt is None else action[:, -1]
    follows = np.append(False, (np.diff(rows) == 1) & data.continues[rows[:-1]])
    is_seen = (np.minimum(before.seen, after.seen) > CLEAR).all(axis=1)
    # A step is left out if the one before it is in the log, but could not be measured.
    is_kept = is_seen & (np.roll(is_seen, 1) | ~follows)
    follows &= np.roll(is_kept, 1)
    width = data.actions.width
    moves = drives.Moves(
        pose=before.pose,
        step=step,
        effort=np.eye(width)[action] if data.actions.is_discrete else action[:, :width],
        duration=duration,
        earlier=np.where(follows, np.cumsum(is_kept) - 2, -1),
        last_step=last_step * (follows / np.roll(duration, 1))[:, None, None],
    )
    return rows[is_kept], drives.Moves(*(column[is_kept] for column in moves))


def _bodies(data: Dataset, named_columns: str) -> tuple[Bodies, Variables]:
    if (reader := camera(data.observations, Bodies(()))) is None:
        rows = spread(np.arange(len(data)))
        ends = (data.read(own[rows]).astype(float) for own in (data.source, data.target))
        return Bodies(pose_columns.find(*ends, named_columns)), {}  # type: ignore[call-arg,arg-type]
    frames = data.read(spread(data.states(), data.affordable(_FRAMES)))
    frames, rescale = scaling.within_unit_range(np.asarray(reader.preprocess(frames)))  # type: ignore[arg-type]
    found = sprites.find(frames)
    constants = {f"sprite_{kind}": sprite for kind, sprite in enumerate(found.sprites)}
    return Bodies(found.bodies), {
        "camera": constants | {"background": found.background, "rescale": rescale}
    }


def _reader(
    observations: ObservationFormat, bodies: Bodies, constants: Variables
) -> Callable[[np.ndarray], Poses]:
    """From observations to their poses."""
    if (reader := camera(observations, bodies)) is not None:
        return functools.partial(_localise, reader, constants["camera"])

    def read(obs: np.ndarray) -> Poses:
        pose = pose_columns.read(obs.astype(np.float32), bodies.each)
        return Poses.at_rest(pose, np.ones(pose.shape[:2]))  # type: ignore[arg-type]

    return read


@functools.partial(jax.jit, static_argnums=0)
def _localise(reader: Camera, constants: Variables, obs: jax.Array) -> Poses:
    return reader.apply({"constants": constants}, obs)  # type: ignore[return-value]


def _contact_distance(bodies: Bodies, moves: drives.Moves) -> float:
    """From a pushed body to its nearest neighbour, weighted by how much its step changes."""
    if len(bodies) == 1:
        return 0.0
    gaps = np.linalg.norm(moves.pose[:, :, None, :2] - moves.pose[:, None, :, :2], axis=-1)
    nearest = np.sort(gaps, axis=-1)[..., 1]
    is_passive = bodies.is_yielding & ~bodies.is_driven
    is_pushed = is_passive if is_passive.any() else bodies.is_yielding
    weight = np.asarray(bodies.squares(moves.step - moves.last_step)) ** 0.5 * is_pushed
    return float(np.sum(weight * nearest) / (weight.sum() or 1))
