"""TwoRoom against CPU time, beside stable-worldmodel's LeWM. Needs the `bench` extra.

Both train on the log of `experiments.planning`, and the package's evaluator scores both.
"""

import contextlib
import io
import operator
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import gwm_jax as gwm
from experiments import harness, planning, timing
from experiments.harness import QUICK, Results, Row
from experiments.planning_pixels import Protocol
from gwm_jax.files import atomic_writer

_WORLD, _MINUTES, _PROBED = "two_room", (3, 10, 30), 2000
# LeWM takes seconds for each plan, so the trials are few and its search is cut to a ninth.
_TASK = Protocol("TwoRoom", 25, 50, is_expert=True, trials=20)
_NEAR = Protocol("TwoRoom", 8, 25, is_expert=True, trials=20)  # seldom behind the wall
_SEARCH = {"num_samples": 100, "n_steps": 10, "topk": 10}


def _success(folder: Path, policy: Any, task: Protocol = _TASK) -> float:
    with contextlib.redirect_stdout(io.StringIO()):  # the solver prints each plan's time
        return task.score(policy, planning.fresh_log(folder.parent, task), 0)["success"]


def ours(folder: Path, **options: Any) -> Row:
    """From the file to the first action, with nothing compiled before."""
    log = planning.collected(folder.parent, _WORLD)
    row = timing.apart(_to_planner, folder, options | ({"steps": 5} if QUICK.value else {}))
    return row | {"success": _success(folder, gwm.planner(gwm.load(folder), log))}


def _to_planner(folder: Path, options: dict[str, Any]) -> Row:
    jax.config.update("jax_enable_compilation_cache", False)
    start, log = time.perf_counter(), gwm.load_data(folder.parent / "logs" / f"{_WORLD}.npz")
    run = gwm.train(log, "auto", out=folder, **options)
    policy, (goal, obs), key = gwm.planner(run.model(), log), log.frames[:2], jax.random.key(0)
    carry = jax.block_until_ready(policy.step(policy.init(goal), key, obs))[0]
    row = {"wall": time.perf_counter() - start, "cpu": time.process_time()}
    rate = timing.calls_per_second(lambda: jax.block_until_ready(policy.step(carry, key, obs)), 1)
    return row | {"updates": run.config["steps"], "action": 1 / rate}


def trained(folder: Path) -> Row:
    """LeWM, kept as it stands after each of `_MINUTES`."""
    from experiments import lewm

    log, row = planning.collected(folder.parent, _WORLD), {}
    marks = [minutes * (0.1 if QUICK.value else 60) for minutes in _MINUTES]
    for minutes, (updates, model) in zip(_MINUTES, lewm.train(log, marks), strict=True):
        with atomic_writer(folder.with_name(f"lewm_{minutes}.npz")) as file:
            np.savez(file, **model.state_dict())
        row[str(minutes)] = updates
    return row


def _stored(folder: Path, minutes: int, log: gwm.Transitions) -> Any:
    import torch

    from experiments import lewm

    model = lewm.network(log)
    with np.load(folder.with_name(f"lewm_{minutes}.npz")) as weights:
        model.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights})
    return model


def _planner(folder: Path, minutes: int, **search: int) -> Any:
    from experiments import lewm

    log = planning.collected(folder.parent, _WORLD)
    return lewm.policy(_stored(folder, minutes, log), log, **search)


def theirs(folder: Path, minutes: int, updates: int) -> Row:
    search = _SEARCH | ({"n_steps": 1} if QUICK.value else {})
    success = _success(folder, _planner(folder, minutes, **search))
    return {"cpu": 60 * minutes, "updates": updates, "success": success}


def their_probe(folder: Path) -> Row:
    """Whether LeWM has begun to learn: a linear fit from its last embedding to the position."""
    from experiments import lewm

    log = planning.collected(folder.parent, _WORLD)
    rows = np.random.default_rng(0).permutation(log.obs_index)[:_PROBED]
    z = np.pad(
        lewm.embedded(_stored(folder, _MINUTES[-1], log), log.frames[rows]),
        ((0, 0), (0, 1)),
        constant_values=1,
    )
    (z, fresh), (place, true) = np.split(z, 2), np.split(np.asarray(log.state)[rows], 2)
    error = fresh @ np.linalg.lstsq(z, place)[0] - true
    return {"r2": float(1 - np.mean(np.square(error)) / true.var(axis=0).mean())}


def their_wiring(folder: Path) -> Row:
    """On near goals: LeWM, the same with its predictor and distances made right, and random."""
    from experiments import lewm

    log = planning.collected(folder.parent, _WORLD)
    rows = np.random.default_rng(0).permutation(len(log))[:_PROBED]
    model = _stored(folder, _MINUTES[-1], log)
    models = {"lewm": model, "supervised": lewm.supervised(model, log, rows)}
    policies = {name: lewm.policy(each, log, **_SEARCH) for name, each in models.items()}
    return {n: _success(folder, p, _NEAR) for n, p in (policies | {"random": None}).items()}


def their_action(folder: Path) -> Row:
    """One plan of the package's default search, shared among the actions that it gives."""
    import gymnasium

    from experiments import lewm

    frames, policy = planning.collected(folder.parent, _WORLD).frames, _planner(folder, _MINUTES[0])
    policy.set_env(gymnasium.make_vec("swm/TwoRoom-v1"))
    seen = {"pixels": frames[None, :1], "goal": frames[None, 1:2], "action": np.zeros((1, 1, 2))}
    start = time.perf_counter()
    policy.get_action(seen)
    return {"action": (time.perf_counter() - start) / (lewm.SKIP * lewm.HORIZON)}


def _figure(rows: dict[str, Row]) -> Figure:
    figure = Figure(figsize=(5.5, 3), layout="constrained")
    axes = figure.subplots()
    for prefix, label in (("score_ours", "gwm_jax"), ("score_lewm", "LeWM")):
        own = sorted((r["cpu"] / 60, r["success"]) for n, r in rows.items() if n.startswith(prefix))
        axes.plot(*np.reshape(own, (-1, 2)).T, "o-", label=label)
    if random := rows.get("score_random"):
        axes.axhline(random["success"], color="0.4", linestyle=":", label="random actions")
    axes.set(xlabel="CPU minutes of training", ylabel="goals reached (%)", ylim=(-4, 104))
    axes.legend(frameon=False)
    return figure


def main() -> None:
    results = Results("peer")
    results.add("score_ours", ours)
    results.add("score_ours_short", ours, steps=200)
    results.add("score_random", lambda folder: {"success": _success(folder, None)})
    results.add("train_lewm", trained)
    if updates := results.rows.get("train_lewm"):
        for minutes in _MINUTES:
            results.add(f"score_lewm_{minutes}", theirs, minutes, updates[str(minutes)])
        results.add("near_goals", their_wiring)
        results.add("score_cem", their_action)
        results.add("probe_lewm", their_probe)
    results.save(_figure(results.rows), "peer")
    units = {"success": 1, "updates": 1, "wall": 1, "cpu": 1, "action": 1000}  # that last in ms
    results.publish(
        {
            key: lambda row, k=key: f"{units[k] * row[k]:.1f}" if k in row else ""  # type: ignore[misc]
            for key in units
        },
        "score",
    )
    results.publish({"position R²": lambda row: f"{row['r2']:.3f}"}, "probe")
    results.publish({n: operator.itemgetter(n) for n in ("lewm", "supervised", "random")}, "near")


if __name__ == "__main__":
    harness.launch(main)
