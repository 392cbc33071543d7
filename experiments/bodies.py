"""Bodies from their state, with `latent="auto"`: a real drone and pendulum, and five simulators.

The simulators need the `bench` extra. docs/results/bodies.md says where the recordings are.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from scipy.spatial.transform import Rotation

import gwm_jax as gwm
from experiments import body_worlds, harness
from experiments.body_worlds import BODIES
from experiments.harness import Row
from experiments.real_logs import RECORDINGS

SEEDS = flags.DEFINE_integer("body_seeds", 3, "How many seeds each body gets.")
_STEPS = 14_000
_FRESH_STEPS = 3000
_AHEAD = 50  # steps
_PENDULUM_STEP = 0.02  # seconds
_PENDULUM_AHEAD = 25  # steps


def windows(data: gwm.Transitions, length: int, stride: int = 1) -> tuple[np.ndarray, ...]:
    """First observations (B, D), and the actions and observations (T, B, ...) that follow."""
    episode = np.asarray(data.episode)
    starts = np.flatnonzero(episode[: len(data) - length + 1] == episode[length - 1 :])[::stride]
    rows = starts + np.c_[:length]
    return data.obs[starts], data.action[rows], data.next_obs[rows]


def predicted(model: gwm.WorldModel, first: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.asarray(model.decode(model.rollout(model.encode(first), actions)), float)


def trained(folder: Path, data: gwm.Transitions) -> tuple[gwm.Run, Row]:
    start = time.perf_counter()
    run = gwm.train(
        data, "auto", seeds=SEEDS.value, steps=5 if harness.QUICK.value else None, out=folder
    )
    row = {
        name: run.config.get(name)
        for name in ("latent", "pose_columns", "symmetries", "lag", "horizon")
    }
    return run, row | {"verdict": run.metrics["verdict"], "time": time.perf_counter() - start}


def _models(run: gwm.Run) -> list[gwm.WorldModel]:
    return [run.model(seed) for seed in range(len(run.metrics["seeds"]))]


def drone_log(*names: str) -> gwm.Transitions:
    """Windows join end to end, but between flights. A row's motor speeds lead to its state."""
    stored = [np.load(Path(RECORDINGS.value, "drone", f"{name}.npz")) for name in names]
    first, later, motors = (
        np.concatenate([each[key] for each in stored]) for key in ("y0", "y", "u")
    )
    flight = np.cumsum(np.append(0, (first[1:, 0] != later[:-1, -1]).any(axis=1)))
    obs = np.concatenate([first, later[:, :-1]], axis=1)
    flat = (np.concatenate(each) for each in (obs, motors, later))
    return gwm.Transitions(
        **dict(zip(("obs", "action", "next_obs"), flat, strict=True)),
        episode=flight.repeat(later.shape[1]),
    )


def drone(folder: Path) -> Row:
    """The benchmark's four errors after 50 steps, and ASIA's mean absolute error."""
    run, row = trained(folder, drone_log("square", "random", "chirp"))
    first, actions, true = windows(drone_log("melon"), _AHEAD)

    def errors(guess: np.ndarray) -> list[float]:
        last = np.broadcast_to(guess, true.shape)[-1]
        lengths = np.linalg.norm((last - true[-1]).reshape(-1, 4, 3), axis=2).mean(axis=0)
        ours, theirs = (Rotation.from_euler("xyz", x[:, 6:9]) for x in (last, true[-1]))
        lengths[2] = (ours.inv() * theirs).magnitude().mean()
        return [*lengths.tolist(), float(np.abs(guess - true).mean())]

    each = [errors(predicted(model, first, actions)) for model in _models(run)]
    return row | {"ours": each, "no_change": errors(first)}


def pendulum_runs() -> list[np.ndarray]:
    """Each run's angle, speed and torque (T, 3), every 20 ms."""
    runs = []
    for path in sorted(Path(RECORDINGS.value, "pendulum").glob("*.csv.gz")):
        stamps, *columns = np.loadtxt(path, delimiter=",", skiprows=1).T
        times = np.arange(stamps[0], stamps[-1], _PENDULUM_STEP)
        runs.append(np.column_stack([np.interp(times, stamps, column) for column in columns]))
    return runs


def joined(runs: list[np.ndarray]) -> gwm.Transitions:
    before, after = (
        np.concatenate([run[at] for run in runs]) for at in (slice(-1), slice(1, None))
    )
    episode = np.repeat(np.arange(len(runs)), [len(run) - 1 for run in runs])
    return gwm.Transitions(
        obs=before[:, :2], action=before[:, 2:], next_obs=after[:, :2], episode=episode
    )


def pendulum(folder: Path, held: int) -> Row:
    """Degrees after half a second, beside a fit of gravity, damping and the torque's gain."""
    runs = pendulum_runs()
    first, torques, true = windows(joined([runs.pop(held)]), _PENDULUM_AHEAD)
    run, row = trained(folder, data := joined(runs))

    def terms(obs: np.ndarray, torque: np.ndarray) -> np.ndarray:
        return np.column_stack([np.sin(obs[:, 0]), obs[:, 1], torque])

    weights, obs = (
        np.linalg.lstsq(terms(data.obs, data.action), (data.next_obs - data.obs)[:, 1])[0],
        first,
    )
    for torque in torques:
        speed = obs[:, 1] + terms(obs, torque) @ weights
        obs = np.column_stack([obs[:, 0] + _PENDULUM_STEP * (obs[:, 1] + speed) / 2, speed])

    def degrees(guess: np.ndarray) -> float:
        return float(np.degrees(np.abs(guess[:, 0] - true[-1, :, 0]).mean()))

    ours = [degrees(predicted(model, first, torques)[-1]) for model in _models(run)]
    return row | {"ours": ours, "three_terms": degrees(obs), "no_change": degrees(first)}


def simulated(folder: Path, name: str, rows: int) -> Row:
    """Metres after 10 and 50 steps, on fresh episodes, and on those turned and moved."""
    body, logs = BODIES[name], folder.parent / "logs"
    whole, fresh = (
        harness.cached_log(
            logs / f"{name}_{seed}.npz",
            functools.partial(body_worlds.random_log, body, count, seed),
        )
        for seed, count in enumerate((_STEPS, _FRESH_STEPS))
    )
    data = gwm.Transitions(**{key: array[:rows] for key, array in whole.arrays().items()})
    run, row = trained(folder, data)
    first, actions, true = windows(fresh, _AHEAD, 2)

    def metres(predict: Callable[..., np.ndarray], move: Any = np.asarray) -> list[float]:
        missed = (predict(move(first), actions) - move(true))[..., body.place] * body.metres
        return np.linalg.norm(missed[[9, -1]], axis=-1).mean(axis=1).tolist()

    for key, predict in (("ours", predicted), ("mlp", _plain)):
        each = [lambda *given, m=model, f=predict: f(m, *given) for model in _models(run)]
        row[key] = list(map(metres, each))
        row |= {f"{key}_moved": [metres(one, body.moved) for one in each]} if body.moved else {}
    if SEEDS.value > 1:
        steps = len((ensemble := gwm.ensemble(run, data)).floor)  # fewer, if the log is short
        low, _, high = ensemble.interval(first, actions[:steps])
        is_held = (low <= true[:steps]) & (true[:steps] <= high)
        row["held"] = float(100 * is_held[..., (true != first).any(axis=(0, 1))].mean())
    return row | {"no_change": metres(lambda first, _: first)}


def _plain(model: gwm.WorldModel, first: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The MLP on the raw columns, which each run trains beside its own model."""
    canonical = actions.astype(np.int32 if model.actions.is_discrete else np.float32)
    return np.asarray(model.call("rivals", first.astype(np.float32), canonical)["mlp"], float)


def main() -> None:
    results = harness.Results("bodies")
    for name in BODIES:
        results.add(f"simulated_{name}", simulated, name, _STEPS)
        results.add(f"simulated_{name}_tenth", simulated, name, _STEPS // 10)
    if Path(RECORDINGS.value).is_dir():
        results.add("drone", drone)
        for held in range(len(pendulum_runs())):
            results.add(f"pendulum_{held}", pendulum, held)

    def cells(*keys: str) -> dict[str, Any]:
        def cell(value: Any) -> str:
            if np.ndim(value) == 2:
                return "; ".join(map(cell, value))
            return ", ".join(
                x if isinstance(x, str) else f"{x:.3g}" for x in np.ravel(value).tolist()
            )

        return {key: lambda row, key=key: cell(row.get(key, "")) for key in keys}

    found = "latent", "symmetries", "lag", "horizon", "verdict", "time", "ours"
    results.publish(
        cells(*found, "mlp", "no_change", "ours_moved", "mlp_moved", "held"), "simulated"
    )
    results.publish(cells(*found, "no_change"), "drone")
    results.publish(cells(*found, "three_terms", "no_change"), "pendulum")


if __name__ == "__main__":
    harness.launch(main)
