"""The solver beside GTSAM's, on two pose graphs that it ships, and with as many false loops."""

import time
from pathlib import Path
from typing import Any

import gtsam
import numpy as np

import gwm_jax as gwm
from experiments import harness
from experiments.harness import Row

_FILES = {"sphere2500": "sphere2500.txt", "w10000": "w10000.graph"}


def numbers(pose: Any) -> np.ndarray:
    """A pose of GTSAM's, as a point of `SE2` or `SE3`."""
    if isinstance(pose, gtsam.Pose2):
        return np.array([pose.x(), pose.y(), pose.theta()])
    return np.append(pose.translation(), pose.rotation().matrix())


def as_values(poses: np.ndarray) -> Any:
    values = gtsam.Values()
    for key, x in enumerate(poses):
        is_planar = len(x) == 3
        values.insert(
            key,
            gtsam.Pose2(*x) if is_planar else gtsam.Pose3(gtsam.Rot3(x[3:].reshape(3, 3)), x[:3]),
        )
    return values


def dead_reckoning(factors: list[Any]) -> np.ndarray:
    steps = {}
    for factor in factors:
        i, j = factor.keys()
        if abs(i - j) == 1:
            steps[min(i, j)] = factor.measured() if i < j else factor.measured().inverse()
    poses = [type(steps[0])()]
    for number in range(len(steps)):
        poses.append(poses[-1].compose(steps[number]))
    return np.array([numbers(pose) for pose in poses])


def with_false_loops(edges: gwm.mapping.Edges, count: int) -> gwm.mapping.Edges:
    """Each true loop's measurement once more, between two poses at random."""
    false = gwm.mapping.Edges(*(column[~edges.is_sure] for column in edges))
    source, target = np.random.default_rng(0).integers(count, size=(2, len(false.source)))
    false = false._replace(source=source, target=target)
    return gwm.mapping.Edges(*map(np.concatenate, zip(edges, false, strict=True)))


def compared(_: Path, name: str) -> Row:
    is_planar = name == "w10000"
    graph = (gtsam.load2D if is_planar else gtsam.load3D)(gtsam.findExampleDataFile(_FILES[name]))[
        0
    ]
    factors = [graph.at(number) for number in range(graph.size())]
    group = gwm.groups.SE2() if is_planar else gwm.groups.SE3()
    order = [0, 1, 2] if is_planar else [3, 4, 5, 0, 1, 2]  # GTSAM puts a rotation first
    source, target = np.array([factor.keys() for factor in factors]).T
    measured = np.array([numbers(factor.measured()) for factor in factors])
    whitening = np.array([factor.noiseModel().R()[:, order] for factor in factors])
    edges = gwm.mapping.Edges(source, target, measured, whitening, np.abs(source - target) == 1)
    start = dead_reckoning(factors)

    began = time.perf_counter()
    theirs = gtsam.LevenbergMarquardtOptimizer(graph, values := as_values(start)).optimize()
    row = {"start": graph.error(values), "gtsam": graph.error(theirs)}
    row["gtsam_seconds"] = time.perf_counter() - began
    solved = {}
    for kind, given in (("ours", edges), ("despite", with_false_loops(edges, len(start)))):
        began = time.perf_counter()
        solved[kind] = gwm.mapping.solve(group, given, start)
        row[f"{kind}_seconds"] = time.perf_counter() - began
        row[kind] = graph.error(as_values(solved[kind]))
    places = [poses[:, : 2 if is_planar else 3] for poses in solved.values()]
    return row | {"moved": float(np.sqrt(np.mean(np.sum(np.subtract(*places) ** 2, axis=1))))}


def main() -> None:
    results = harness.Results("pose_graphs")
    for name in _FILES:
        results.add(name, compared, name)

    def cost(kind: str) -> Any:
        return lambda row: f"{row[kind]:.1f} in {row[f'{kind}_seconds']:.1f} s"

    results.publish(
        {
            "dead reckoning": lambda row: f"{row['start']:.3g}",
            "GTSAM": cost("gtsam"),
            "ours": cost("ours"),
            "with false loops": cost("despite"),
            "which move the poses by": lambda row: f"{row['moved']:.3f}",
        }
    )


if __name__ == "__main__":
    harness.launch(main)
