"""Maps of real recordings, with `latent="auto"` and no setting for any one of them.

docs/results/maps.md says where each is published, and how to lay them out in `--recordings`.
"""

import gzip
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from absl import flags

import gwm_jax as gwm
from experiments import harness
from experiments.harness import Row
from gwm_jax.metrics import angle_error

RECORDINGS = flags.DEFINE_string("recordings", "recordings", "The folder that holds them.")
_WITHIN, _COVERED, _SETTLING = 0.3, 1.0, 20  # metres, metres and steps
_AHEAD = 10  # steps of prediction
_BIN = 20  # samples of 10 ms
_RIGHT_DEGREES = 5


def chain(obs: np.ndarray, action: np.ndarray, **more: Any) -> gwm.Transitions:
    return gwm.Transitions(obs=obs[:-1], next_obs=obs[1:], action=action, **more)


def places(poses: Any) -> np.ndarray:
    return np.asarray(poses, float)[..., :2] @ [1, 1j]


def fitted(found: np.ndarray, true: np.ndarray, scales: bool = False) -> np.ndarray:
    """The factor and offset of the best rigid motion of complex places, or of any similarity."""
    factor = np.polyfit(found, true, 1)[0]
    factor = factor if scales else factor / abs(factor)
    return np.array([factor, true.mean() - factor * found.mean()])


def apart(found: np.ndarray, true: np.ndarray, scales: bool = False) -> float:
    missed = np.polyval(fitted(found, true, scales), found) - true
    return float(np.sqrt(np.mean(np.abs(missed) ** 2)))


def timed_map(data: gwm.Transitions) -> tuple[gwm.mapping.Map, Row]:
    start = time.perf_counter()
    found = gwm.build_map(data)
    row = {"latent": str(found.group), "verdict": found.verdict, "score": found.score}
    return found, row | {"time": time.perf_counter() - start}


def laser_log(name: str, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times (T,), poses (T, 3) and ranges (T, B)."""
    with gzip.open(Path(RECORDINGS.value, "lidar", f"{name}_{kind}.gz")) as file:
        records = sorted((float(at), each) for at, each in json.load(file)["map"].items())
    poses = [[each[key] for key in ("x", "y", "theta")] for _, each in records]
    ranges = [each["range"] for _, each in records]
    return np.array([at for at, _ in records]), np.array(poses), np.array(ranges)


def odometry_steps(odometry: np.ndarray) -> np.ndarray:
    group: Any = gwm.groups.SE2()
    return np.asarray(group.compose(group.inverse(odometry[:-1]), odometry[1:]), float)


def building(folder: Path, name: str) -> Row:
    """From a plain CSV: the map of the whole log, and a run that follows its last fifth."""
    (times, odometry, ranges), true = laser_log(name, "gfs"), laser_log(name, "corrected_log")[1]
    group, moves = gwm.groups.SE2(), odometry_steps(odometry)
    header = ",".join(["time", "dx", "dy", "dtheta", *(f"r{n}" for n in range(ranges.shape[1]))])
    table = np.column_stack([times, np.pad(moves, ((0, 1), (0, 0))), ranges])
    np.savetxt(path := folder.with_suffix(".csv"), table, "%.6f", ",", header=header, comments="")
    data = gwm.load_data(path, columns={"action": "dx,dy,dtheta"})
    found, row = timed_map(data)

    def errors(poses: np.ndarray) -> list[float]:
        own = true[: len(poses)]
        turned = poses[:, 2] + np.angle(fitted(places(poses), places(own))[0])
        degrees = np.degrees(np.abs(np.angle(np.exp(1j * (turned - own[:, 2])))).mean())
        return [apart(places(poses), places(own)), float(degrees)]

    row |= {"ours": errors(found.poses), "odometry": errors(odometry)}
    start = time.perf_counter()
    run = gwm.train(data, "auto", out=folder)
    row |= {"run": time.perf_counter() - start, "run_verdict": run.metrics["verdict"][0]}

    model, cut = run.model(), int(0.8 * len(moves))
    known = places(model.filter(ranges[: cut + 1], moves[:cut]))[_SETTLING:]
    onto = fitted(known, places(true[_SETTLING : cut + 1]))
    z, later = np.asarray(model.filter(ranges[cut:], moves[cut:]))[_SETTLING:], cut + _SETTLING
    is_near = np.abs(np.polyval(onto, places(z)) - places(true[later:])) < _WITHIN
    is_covered = np.abs(places(true[later:])[:, None] - places(true[:cut])).min(axis=1) < _COVERED
    row |= {"covered": 100 * is_covered.mean(), "followed": 100 * is_near[is_covered].mean()}
    starts = np.arange(len(z) - _AHEAD)
    ahead = model.rollout(z[starts], moves[later + starts + np.c_[:_AHEAD]])[-1]

    def travel(before: Any, after: Any) -> np.ndarray:
        return places(group.compose(group.inverse(before), after))

    wanted, reckoned = (
        travel(x[later + starts], x[later + starts + _AHEAD]) for x in (true, odometry)
    )
    missed = [np.abs(each - wanted).mean() for each in (travel(z[starts], ahead), reckoned)]
    return row | {"followed_anywhere": 100 * is_near.mean(), "ahead": missed}


def beacon_log() -> tuple[gwm.Transitions, np.ndarray]:
    """And the true places (T,), as complex numbers."""
    with gzip.open(Path(RECORDINGS.value, "uwb", "Data_Indoor_UWB.txt.gz"), "rt") as file:
        lines = [line.split() for line in file]
    wheels, ranges, camera = (
        np.array([line[1:] for line in lines if line[0] == kind], float)
        for kind in ("odom2diff", "range2", "gt2")
    )
    times = wheels[:, 0]
    each = (ranges[ranges[:, 5] == beacon] for beacon in np.unique(ranges[:, 5]))
    obs = np.column_stack([np.interp(times, own[:, 0], own[:, 1]) for own in each])
    true = np.interp(times, camera[:, 0], places(camera[:, 1:]))
    return chain(obs, wheels[:-1, 1:3], dt=np.diff(times)), true


def beacons(_: Path) -> Row:
    data, true = beacon_log()
    (found, row), true = timed_map(data), true[:-1]

    def error(place: np.ndarray, scales: bool) -> float:
        return min(apart(own, true, scales) for own in (place, place.conj()))

    plain = np.linalg.svd(data.obs - data.obs.mean(axis=0), full_matrices=False)[0]
    return row | {"ours": error(places(found.poses), False), "plain": error(places(plain), True)}


def head_cells() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts of spikes (T, C), the head's angle (T,), and its turns (T − 1, 1)."""
    stored = scipy.io.loadmat(Path(RECORDINGS.value, "head_direction", "dataHD.mat"))
    count = min(len(stored["Qrun"]), len(stored["angRun"])) // _BIN
    spikes = stored["Qrun"][: count * _BIN].reshape(count, _BIN, -1).sum(axis=1, dtype=np.float32)
    angle = np.angle(np.exp(1j * stored["angRun"][: count * _BIN, 1]).reshape(count, -1).sum(1))
    return spikes, angle, np.angle(np.exp(1j * np.diff(angle)))[:, None]


def head_direction(_: Path, has_turns: bool) -> Row:
    spikes, angle, turns = head_cells()
    count = len(spikes)
    found, row = timed_map(chain(spikes, turns if has_turns else np.zeros(count - 1, int)))
    roots = np.sqrt(spikes[:-1])
    phase = np.angle(places(np.linalg.svd(roots - roots.mean(axis=0), full_matrices=False)[0]))
    ours, plain = (float(angle_error(x, angle[:-1])) for x in (found.poses[:, 0], phase))
    shuffled = chain(np.random.default_rng(0).permutation(spikes), np.zeros(count - 1, int))
    return row | {"ours": ours, "plain": plain, "shuffled": gwm.discover(shuffled)["verdict"]}


def turntable(_: Path) -> Row:
    stored = scipy.io.loadmat(Path(RECORDINGS.value, "coil", "COIL20.mat"))["X"]
    angle, counts = np.radians(5 * np.arange(71)), dict.fromkeys(("right", "wrong", "plain"), 0)
    for views in stored.reshape(20, 72, 32, 32).swapaxes(2, 3):
        found, flat = gwm.build_map(chain(views, np.zeros(71, int))), views[:-1].reshape(71, -1)
        is_right = (
            str(found.group) == "S1" and angle_error(found.poses[:, 0], angle) <= _RIGHT_DEGREES
        )
        counts["right" if is_right else "wrong"] += found.verdict == "found"
        plain = np.angle(places(np.linalg.svd(flat - flat.mean(axis=0), full_matrices=False)[0]))
        counts["plain"] += bool(angle_error(plain, angle) <= _RIGHT_DEGREES)
    return counts


def main() -> None:
    results = harness.Results("real_logs")
    for name in ("intel", "csail"):
        results.add(f"lidar_{name}", building, name)
    results.add("smooth_uwb", beacons)
    results.add("smooth_head_direction", head_direction, True)
    results.add("smooth_head_direction_without_turns", head_direction, False)
    results.add("coil", turntable)

    def cells(*keys: str) -> dict[str, Any]:
        def cell(value: Any) -> str:
            return (
                value if isinstance(value, str) else ", ".join(f"{x:.3g}" for x in np.ravel(value))
            )

        return {key: lambda row, key=key: cell(row.get(key, "")) for key in keys}

    mapped = "latent", "verdict", "score", "time", "ours"
    followed = "run", "run_verdict", "covered", "followed", "followed_anywhere", "ahead"
    results.publish(cells(*mapped, "odometry", *followed), "lidar")
    results.publish(cells(*mapped, "plain", "shuffled"), "smooth")
    results.publish(cells("right", "wrong", "plain"), "coil")


if __name__ == "__main__":
    harness.launch(main)
