"""The rigid-body model on stable-worldmodel's PushT. All but the tabletop need the `bench` extra.

The defaults were tuned on logs of other seeds, 500,000 and 600,000, and planned with the T alone.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness, recorders
from experiments.planning_pixels import PIXELS, Pairs, Protocol

_SEEDS = 3
_FRESH_SEED, _FRESH_STEPS = 100_000, 12_000
_EPISODE, _SETTLING, _STARTS = 100, 5, 250
_TABLE = 512  # its side, in the simulator's pixels
_NEAR_WALL = 100  # of the block's centre; its farthest corner is 81 away
_OUT_OF_VIEW = 264  # from the middle, past which the pusher is all but gone behind the wall
_TIMED_STEPS = 100


class Setup(NamedTuple):
    world: str = "PushT"
    steps: int = 30_000
    relative: bool = True
    obs: str = "pixels"
    is_left_only: bool = False
    trials: int = 100


SETUPS = {
    "30000": Setup(trials=160),  # so that the block must move in over 100
    "3000": Setup(steps=3000),
    "L": Setup("PushL"),
    "small_T": Setup("PushSmallT"),
    "half": Setup(is_left_only=True),
    "3000_absolute": Setup(steps=3000, relative=False),
    "state": Setup(steps=3000, obs="state"),
}


def _log(folder: Path, world: str, steps: int, seed: int, length: int = _EPISODE) -> Path:
    path = folder.parent / "logs" / f"{world}_{steps}_{seed}.h5"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        recorders.record(world, path, steps, PIXELS, seed, length)
    return path


def _data(folder: Path, setup: Setup) -> gwm.Transitions:
    data = gwm.load_data(_log(folder, setup.world, setup.steps, 0), columns={"obs": setup.obs})
    if not setup.is_left_only:
        return data
    is_left = _centres(np.asarray(data.state))[:, 0] < _TABLE / 2
    rows = is_left[data.obs_index] & is_left[data.next_index]
    columns = ("obs_index", "next_index", "action", "episode")
    kept = {name: getattr(data, name)[rows] for name in columns}
    return gwm.Transitions(frames=data.frames, state=data.state, **kept)


def _centres(state: np.ndarray) -> np.ndarray:
    """The T's centroid, which lies 41 pixels down its stem."""
    return state[..., 2:4] + 41 * np.stack([-np.sin(state[..., 4]), np.cos(state[..., 4])], -1)


def trained(folder: Path, setup: Setup) -> harness.Row:
    config = {"relative": setup.relative, "candidates": 100, "queries": 100}
    return harness.trained(folder, _data(folder, setup), model="rigid", seeds=_SEEDS, config=config)


def _models(folder: Path, name: str) -> list[gwm.WorldModel]:
    return [gwm.load(folder.with_name(f"train_{name}"), seed) for seed in range(_SEEDS)]


def scored(folder: Path, name: str, is_anywhere: bool = False) -> harness.Row:
    """The published 25 / 50 or, from one episode's start to another's, 300 steps."""
    setup = SETUPS[name]
    if is_anywhere:
        protocol = Protocol(setup.world, None, 300, obs=setup.obs)
        log = _log(folder, setup.world, _STARTS * _SETTLING, _FRESH_SEED, _SETTLING)
    else:
        protocol = Protocol(setup.world, 25, 50, trials=setup.trials, obs=setup.obs)
        log = _log(folder, setup.world, _FRESH_STEPS, _FRESH_SEED)
    data = _data(folder, setup)
    scores = [
        protocol.score(gwm.planner(model, data), log, seed)
        for seed, model in enumerate(_models(folder, name))
    ]
    return {key: [own[key] for own in scores] for key in scores[0]} | {
        "random": protocol.score(None, log, 0)
    }


def hidden(folder: Path, name: str) -> harness.Row:
    """The percentage of 25 / 50 goals whose frame cannot show where the pusher must be."""
    setup = SETUPS[name]
    protocol = Protocol(setup.world, 25, 50, trials=setup.trials)
    pairs = Pairs(protocol, _log(folder, setup.world, _FRESH_STEPS, _FRESH_SEED))
    pusher = pairs.columns["state"][pairs.rows[:, 1], :2]
    return {"hidden": 100 * np.mean(np.abs(pusher - _TABLE / 2).max(axis=1) > _OUT_OF_VIEW)}


def measured(folder: Path, name: str) -> harness.Row:
    """On a fresh log, in the simulator's pixels and in degrees: the block's angle and steps."""
    setup = SETUPS[name]
    data = gwm.load_data(_log(folder, setup.world, _FRESH_STEPS, _FRESH_SEED))
    whole = np.flatnonzero(np.bincount(np.asarray(data.episode)) == _EPISODE - 1)
    rows = np.flatnonzero(np.isin(np.asarray(data.episode), whole)).reshape(len(whole), -1).T
    frames = np.vstack([data.obs_index[rows], data.next_index[rows[-1:]]])
    state, action = np.asarray(data.state)[frames], data.action[rows]
    obs, centres = np.asarray(data.frames[:])[frames], _centres(state[:-1])
    is_left = centres[..., 0] < _TABLE / 2
    is_open = np.abs(centres - _TABLE / 2).max(axis=-1) < _TABLE / 2 - _NEAR_WALL
    parts = {"left": is_left, "right": ~is_left}
    parts |= {f"{side}_open": is_in & is_open for side, is_in in parts.items()}
    models = _models(folder, name)
    block, alone = np.argmin(models[0].group.is_driven), models[0].encode(obs)  # seeds share that
    turn = np.exp(1j * (np.asarray(alone.pose[..., block, 2]) - state[..., 4]))
    turn = np.degrees(np.angle(turn / turn.mean()))
    row: harness.Row = {key: [] for key in parts}
    row["angle"] = float(np.abs(turn - np.median(turn)).mean())
    row["unseen"] = 100 * float(np.mean(alone.seen[..., block] == 0))
    for model in models:
        z = model.filter(obs, action)
        before, is_seen = (
            jax.tree.map(lambda leaf: leaf[:-1], z),
            np.asarray(z.seen[1:, :, block] > 0),
        )
        error, trivial = (
            np.linalg.norm(
                model.group.difference(guess.pose, z.pose[1:]) * model.group.levers, axis=-1
            )[..., block]
            * (_TABLE / PIXELS)
            for guess in (model.predict(before, action), before)
        )
        for key, is_in in parts.items():
            row[key].append(float(error[is_in & is_seen].mean()))
            row[f"{key}_no_change"] = float(trivial[is_in & is_seen].mean())
    return row


def timed(folder: Path) -> harness.Row:
    """Seconds from the file to one seed's report and planner, compiling all; and for an action."""
    jax.config.update("jax_enable_compilation_cache", False)
    _data(folder, SETUPS["30000"])  # records the file, if no other row has
    start, data = time.perf_counter(), _data(folder, SETUPS["30000"])
    policy = gwm.planner(gwm.train(data, model="rigid", out=folder).model(), data)
    row, frames = {"training": time.perf_counter() - start}, data.frames[np.arange(_TIMED_STEPS)]
    carry, key, seconds = policy.init(frames[-1]), jax.random.key(0), []
    for frame in frames:
        start = time.perf_counter()
        carry, _ = jax.block_until_ready(policy.step(carry, key, frame))
        seconds.append(time.perf_counter() - start)
    return row | {"action": float(np.mean(seconds[1:]))}


def tabletop(folder: Path, **options: Any) -> harness.Row:
    size = {"transitions": 600} if harness.QUICK.value else {}
    return harness.trained(folder, gwm.World("tabletop", **size, **options), seeds=_SEEDS)


def _by_seed(values: list[float], digits: int = 0) -> str:
    return ", ".join(f"{x:.{digits}f}" for x in values)


def _share(row: harness.Row) -> str:
    """The block's or blocks' error in one step, as a share of that of no change."""
    error, trivial = (np.array(row["body_errors"][name]) for name in ("error", "no_change"))
    return _by_seed((error / trivial).max(axis=1), 2)


def main() -> None:
    results = harness.Results("push_t")
    for name, setup in SETUPS.items():
        results.add(f"train_{name}", trained, setup)
        if f"train_{name}" not in results.rows:
            continue
        if not setup.is_left_only:
            results.add(f"score_{name}", scored, name)
            results.add(f"goals_{name}", hidden, name)
        if setup.is_left_only or name == "30000":
            results.add(f"error_{name}", measured, name)
        if name == "30000":
            results.add("score_30000_anywhere", scored, name, is_anywhere=True)
    results.add("train_tabletop_two_blocks", tabletop, blocks="bar+puck")
    results.add("train_tabletop_state", tabletop, pixels=False)
    results.add("time", timed)
    results.publish(
        {
            "verdicts": lambda row: ", ".join(row["verdict"]),
            "5-step MRR": harness.score("mrr_5_steps"),
            "no change": harness.score("mrr_5_steps", "no_change"),
            "candidates": lambda row: row["test"]["candidates"],
            "worst body's error / no change": _share,
        },
        "train",
    )
    results.publish(
        {
            "success (%)": lambda row: _by_seed(row["success"]),
            "where the block must move": lambda row: _by_seed(row["success_moved"]),
            "such trials": lambda row: row["moved"][0],
            "random": lambda row: "{success:.0f}, {success_moved:.0f}".format(**row["random"]),
            "start solved": lambda row: f"{row['solved'][0]:.0f}",
        },
        "score",
    )
    results.publish({"pusher hidden (%)": lambda row: f"{row['hidden']:.1f}"}, "goals")
    sides = ("left", "right", "left_open", "right_open")
    results.publish(
        {
            "angle (°)": lambda row: f"{row['angle']:.2f}",
            "unseen (%)": lambda row: f"{row['unseen']:.1f}",
            **{
                s: lambda row, s=s: f"{_by_seed(row[s], 2)} / {row[f'{s}_no_change']:.2f}"
                for s in sides
            },  # type: ignore[misc]
        },
        "error",
    )
    results.publish(
        {
            "file to planner (s)": lambda row: f"{row['training']:.0f}",
            "action (ms)": lambda row: f"{1e3 * row['action']:.1f}",
        },
        "time",
    )


if __name__ == "__main__":
    harness.launch(main)
