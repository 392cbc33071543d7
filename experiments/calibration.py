"""Whether the verdict, which never sees the true state, agrees with it.

The thresholds were set on the `tune` worlds, and the `report` worlds test them. Each run has two
seeds. The outside worlds need the `bench` extra, and the real logs `--recordings`.
"""

import collections
import itertools
import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness
from experiments.calibration_worlds import FAULTS, WORLDS, World, first_rows
from experiments.harness import Row
from experiments.real_logs import RECORDINGS

_RIGHT_DEGREES = 10
_RIGHT_R2 = 0.9
_WRONG_DEGREES = 30
_WRONG_R2 = 0.5
_GRADED = 5000  # rows
_SETTLING = 20  # steps of a filter


def _latents(model: gwm.WorldModel, data: gwm.Transitions, has_memory: bool) -> tuple[Any, Any]:
    """(N, D) flat, and the rows of `data` that they belong to."""
    if not has_memory:
        z = model.encode(data.obs)
        z = model.group.lift(z) if hasattr(model.group, "lift") else jax.tree.leaves(z)[0]
        return np.asarray(z).reshape(len(data), -1), np.arange(len(data))
    episode = np.zeros(len(data)) if data.episode is None else data.episode
    runs = np.split(np.arange(len(data)), np.flatnonzero(np.diff(episode)) + 1)
    runs = [rows for rows in runs if len(rows) == max(map(len, runs))]
    times = [{} if data.dt is None else {"dt": data.dt[rows[:-1]]} for rows in runs]
    each = (
        model.filter(data.obs[rows], data.action[rows[:-1]], **dt)[_SETTLING:]
        for rows, dt in zip(runs, times, strict=True)
    )
    return np.concatenate(list(each)), np.concatenate([rows[_SETTLING:] for rows in runs])


def _truth(model: gwm.WorldModel, data: gwm.Transitions, world: World, has_memory: bool) -> Row:
    """The worst angle's error under any mixing of the circles, and the other columns' worst R²."""
    z, rows = _latents(model, data, has_memory)
    periods = np.zeros(z.shape[1])
    known = [p or 0 for p in getattr(getattr(model.group, "poses", model.group), "periods", ())]
    periods[: len(known)] = known
    state = np.asarray(data.state)[data.obs_index[rows]].reshape(len(rows), -1).astype(float)
    circles, free = z[:, periods > 0] * math.tau / periods[periods > 0], z[:, periods == 0]
    mixes, errors = list(itertools.product((-1, 0, 1), repeat=circles.shape[1])), []
    for angle in state.T[list(world.angles)]:
        angle = angle * math.tau / (angle.max() + 1) if world.cells else angle
        errors.append(float(min(gwm.metrics.angle_error(circles @ mix, angle) for mix in mixes)))
    rest = np.delete(state, world.angles, axis=1).T
    fits = [float(gwm.metrics.r_squared(free, x[:, None])) if free.size else 0.0 for x in rest]
    return {"degrees": max(errors, default=0.0), "r2": min(fits, default=1.0)}


def _grade(degrees: float, r2: float) -> str:
    if not (degrees <= _WRONG_DEGREES and r2 >= _WRONG_R2):
        return "wrong"
    return "right" if degrees <= _RIGHT_DEGREES and r2 >= _RIGHT_R2 else "between"


def run(folder: Path, name: str, world: World, case: str) -> Row:
    whole = harness.cached_log(folder.parent / "logs" / f"{name}.npz", world.collect)
    fault, row = FAULTS.get(case, FAULTS["sound"]), Row()
    settings: Row = {"latent": world.latent, "memory": world.memory} if world.latent else {}
    settings |= fault.settings if case in FAULTS else {"latent": case, "memory": "off"}
    data, own = fault.spoil(whole), {"encoder": settings.get("encoder")}
    if not (folder / "metrics.json").exists():
        start = time.perf_counter()
        harness.trained(folder, data, seeds=2, **settings)
        row["training"] = time.perf_counter() - start
    metrics, seen = gwm.evaluate(folder, data, **own), data if case == "hidden" else whole
    row["truth"] = [
        _truth(gwm.load(folder, seed, **own), first_rows(seen, _GRADED), world, "belief" in metrics)
        for seed in range(2)
    ]
    row["grade"] = ["wrong" if fault.has_wrong_actions else _grade(**x) for x in row["truth"]]
    return row | {key: metrics[key] for key in ("verdict", "reasons", "evidence")}


def main() -> None:
    results = harness.Results("calibration")

    def figures(part: str, name: str, digits: int) -> Any:
        return lambda row: ", ".join(f"{x.get(name, np.nan):.{digits}f}" for x in row[part])

    columns = {
        "angle error (°)": figures("truth", "degrees", 1),
        "R²": figures("truth", "r2", 2),
        "by the true state": lambda row: ", ".join(row["grade"]),
        "verdict": lambda row: ", ".join(row["verdict"]),
        **{
            name: figures("evidence", name, 2)
            for name in ("foreseen", "reference", "together", "lost")
        },
    }
    for half, worlds in WORLDS.items():
        for name, world in worlds.items():
            if not world.is_real or Path(RECORDINGS.value).is_dir():
                for case in ("sound", *world.cases):
                    results.add(f"{half}_{name}_{case}", run, name, world, case)
        results.publish(columns, half)
        rows = [row for key, row in results.rows.items() if key.startswith(half)]
        pairs = (zip(row["grade"], row["verdict"], strict=True) for row in rows)
        for (grade, verdict), count in sorted(collections.Counter(itertools.chain(*pairs)).items()):
            print(f"{half}: {count} {grade} seeds called {verdict}")


if __name__ == "__main__":
    harness.launch(main)
