"""`latent="auto"` on solids that turn in 32-pixel frames, and on the gimbal and the drone.

Each is scored on fresh frames, beside a model with no map that is given the right group.
"""

import itertools
import time
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.spatial
from scipy.spatial.transform import Rotation

import gwm_jax as gwm
from experiments import harness
from experiments.harness import Row

_SIDE = 32  # pixels
RUNS = 280
_STEPS = 50  # of a run
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_HEXAGON = np.exp(2j * np.pi * np.arange(6) / 6).view(float).reshape(6, 2)
# Each one's corners, and the radians for a unit of action about each axis. Tuning saw the first.
SOLIDS = {
    "box": (_CORNERS * [0.7, 0.5, 0.35], 0.3),
    "prism": (np.column_stack([np.tile(0.65 * _HEXAGON, (2, 1)), np.repeat([-0.6, 0.6], 6)]), 0.4),
    "pebble": (np.random.default_rng(3).uniform(-0.55, 0.55, (30, 3)), [0.5, 0.2, 0.35]),
}


def rendered(corners: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Frames (N, side, side, 3) of a convex solid, each of whose faces has a colour."""
    faces = np.unique(scipy.spatial.ConvexHull(corners).equations.round(6), axis=0)
    colours = np.random.default_rng(1).integers(40, 256, (len(faces), 3), np.uint8)
    x, y = (each[..., None] for each in np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2))
    frames = []
    for rotation in rotations:
        across, up, towards = rotation @ faces[:, :3].T
        depth = -(faces[:, 3] + across * x + up * y) / towards
        front, back = np.where(towards > 0, depth, np.inf), np.where(towards < 0, depth, -np.inf)
        frames.append(colours[front.argmin(2)] * (front.min(2) > back.max(2))[..., None])
    return np.array(frames)


def solid_log(name: str, runs: int, seed: int) -> gwm.Transitions:
    (corners, gain), rng = SOLIDS[name], np.random.default_rng(seed)
    action, poses = rng.uniform(-1, 1, (_STEPS, runs, 3)), [Rotation.random(runs, rng)]
    for turn in action * np.array(gain):
        poses.append(poses[-1] * Rotation.from_rotvec(turn))
    state = np.stack([pose.as_matrix() for pose in poses], axis=1).reshape(-1, 3, 3)
    first = np.flatnonzero(np.arange(len(state)) % (_STEPS + 1) < _STEPS)
    return gwm.Transitions(
        frames=rendered(corners, state),
        state=state.reshape(-1, 9),
        obs_index=first,
        next_index=first + 1,
        action=np.concatenate(action.swapaxes(0, 1)),
        episode=np.arange(runs).repeat(_STEPS),
    )


def degrees(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(N,) between rotations (N, 3, 3), in the axes of world and body that fit best."""
    left, _, right = np.linalg.svd(np.einsum("nij,nkl->ikjl", true, found).reshape(9, 9))
    world, body = (scipy.linalg.polar(x.reshape(3, 3))[0] for x in (left[:, 0], right[0]))
    cosine = (np.einsum("nij,nij->n", world @ found @ body.T, true) - 1) / 2
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def learned(folder: Path, name: str, has_map: bool) -> Row:
    if name in SOLIDS:
        data, fresh = solid_log(name, RUNS, 0), solid_log(name, RUNS // 7, 1)
    else:
        data, fresh = (gwm.World(name, seed=seed).collect() for seed in (0, 1))
    latent, start = "SE3" if name == "drone" else "SO3", time.perf_counter()
    found = gwm.discover(data) if has_map else {"latent": latent, "verdict": ""}
    row = {"latent": found["latent"], "found": found["verdict"], "map": time.perf_counter() - start}
    options = (
        {"latent": "auto"} if has_map else {"latent": latent, "config": {"loop_closure": False}}
    )
    metrics = harness.trained(folder, data, seeds=1, **options)
    row |= {"verdict": metrics["verdict"][0], "hits": metrics["test"]["hits_at_1"][0]}
    z, state = (
        np.asarray(gwm.load(folder).encode(fresh.obs)),
        np.asarray(fresh.state)[fresh.obs_index],
    )
    if z.shape[1] < 9:
        return row | {"degrees": [np.nan] * 2}
    side = round(np.sqrt(state.shape[1]))
    missed = degrees(z[:, -9:].reshape(-1, 3, 3), state.reshape(-1, side, side)[:, :3, :3])
    return row | {"degrees": [float(np.median(missed)), float(missed.mean())]}


def main() -> None:
    results = harness.Results("rotations")
    for name in (*SOLIDS, "gimbal", "drone"):
        results.add(name, learned, name, True)
        results.add(f"{name}_without_a_map", learned, name, False)
    results.publish(
        {
            "latent": lambda row: f"{row['found']} {row['latent']}",
            "map (s)": lambda row: f"{row['map']:.0f}",
            "median and mean error (°)": lambda row: "{:.1f}, {:.1f}".format(*row["degrees"]),
            "H@1": lambda row: f"{row['hits']:.1f}",
            "verdict": lambda row: row["verdict"],
        }
    )


if __name__ == "__main__":
    harness.launch(main)
