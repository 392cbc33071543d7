"""Whether the verdict, which never sees the true state, agrees with it.

The thresholds were set on the `tune` worlds, and the `report` worlds test them. Each run has two
seeds, and no memory, as it is graded on single observations.
The outside worlds need the `bench` extra.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gwm_jax as gwm
from experiments import harness, outside_worlds
from experiments.vizdoom_room import OTHER_ROOM

_RIGHT_DEGREES, _RIGHT_R2 = 10, 0.9
_WRONG_DEGREES, _WRONG_R2 = 30, 0.5


class World(NamedTuple):
    collect: Callable[[], gwm.Transitions]
    latent: str
    angles: tuple[int, ...]  # the columns of the true state that are angles
    cases: tuple[str, ...]  # faults, or other latents
    cells: bool = False  # its angles count cells round a ring


def _ours(name: str, **options: Any) -> Callable[[], gwm.Transitions]:
    return lambda: gwm.World(name, **options).collect().replace(reward=None, terminal=None)


def _gym(name: str) -> Callable[[], gwm.Transitions]:
    return functools.partial(outside_worlds.gymnasium_vectors, name, 15_000)


def _grid(name: str) -> Callable[[], gwm.Transitions]:
    return functools.partial(outside_worlds.minigrid, f"MiniGrid-{name}-v0", 20_000)


WORLDS = {
    "tune": {
        "passage": World(_ours("passage", size=11), "S1", (0,), ("R1", "unstarted"), True),
        "torus": World(
            _ours("torus", size=6, transitions=3000),
            "T2",
            (0, 1),
            ("R2", "S1", "shuffled", "unstarted", "little"),
            True,
        ),
        "vehicle": World(_ours("vehicle"), "SE2", (2,), ("S1xR2", "R3", "late", "short", "little")),
        "pendulum": World(_gym("Pendulum-v1"), "S1xR1", (0,), ("R2", "hidden")),
        "pendulum_frames": World(lambda: outside_worlds.pendulum_frames(10_000), "S1xR1", (0,), ()),
        "acrobot": World(_gym("Acrobot-v1"), "T2xR2", (0, 1), ()),
        "mountain_car": World(_gym("MountainCar-v0"), "R2", (), ("R1",)),
        "vizdoom": World(_ours("vizdoom", transitions=20_000), "S1xR2", (2,), ("short",)),
        "four_rooms": World(_grid("FourRooms"), "S1xR2", (0,), ()),
    },
    "report": {
        "minigrid": World(
            _ours("minigrid", size=6, transitions=6000),
            "S1xR2",
            (2,),
            ("SE2", "R3", "S1xR1", "late", "short", "unstarted", "little"),
            True,
        ),
        "gimbal": World(_ours("gimbal"), "SO3", (), ("R3", "shuffled", "little")),
        "other_room": World(_ours("vizdoom", transitions=20_000, **OTHER_ROOM), "S1xR2", (2,), ()),
        "cart_pole": World(_gym("CartPole-v1"), "R4", (), ("hidden", "little")),
        "reacher": World(lambda: outside_worlds.reacher(15_000), "T2xR2", (0, 1), ("little",)),
        "two_room": World(
            lambda: outside_worlds.recorded("TwoRoom", 30_000), "R2", (), ("R1", "late", "little")
        ),
        "empty_8x8": World(_grid("Empty-8x8"), "S1xR2", (0,), ("short",)),
        "door_key": World(_grid("DoorKey-6x6"), "S1xR2", (0,), ()),
    },
}


def _first(data: gwm.Transitions, count: int) -> gwm.Transitions:
    columns = ("action", "obs_index", "next_index", "episode")
    return data.replace(**{name: getattr(data, name)[:count] for name in columns})


def _positions(data: gwm.Transitions) -> gwm.Transitions:
    """Pendulum's cosine and sine, or CartPole's place and angle."""
    return data.replace(
        frames=data.frames[:][:, :2] if data.frames.shape[1] == 3 else data.frames[:][:, ::2]
    )


# What each fault does to the data, and to the settings.
_FAULTS: dict[str, tuple[Callable[[gwm.Transitions], gwm.Transitions], dict[str, Any]]] = {
    "sound": (lambda data: data, {}),
    "shuffled": (lambda d: d.replace(action=np.random.default_rng(0).permutation(d.action)), {}),
    "late": (lambda data: data.replace(action=np.roll(data.action, 1, axis=0)), {}),
    "little": (lambda data: _first(data, len(data) // 50), {}),
    "hidden": (_positions, {}),
    "short": (lambda data: data, {"steps": 20, "config": {"spectral_steps": 5}}),
    "unstarted": (lambda data: data, {"config": {"spectral_steps": 0}}),
}


@functools.lru_cache(maxsize=1)
def _data(folder: Path, name: str, world: World) -> gwm.Transitions:
    if not (path := folder / f"{name}.npz").exists():
        gwm.save_data(world.collect(), path)
    return gwm.load_data(path, assume={"checks": "off"})


def _truth(run: Path, seed: int, data: gwm.Transitions, world: World) -> dict[str, float | None]:
    """The worst angle's error under any mixing of the circles, and the other columns' mean R²."""
    z, periods = gwm.encode(run, data, seed=seed)["z"], gwm.load(run, seed).group.periods
    state = np.asarray(data.state)[data.obs_index].reshape(len(data), -1).astype(float)
    circles = z[:, [bool(p) for p in periods]] * [math.tau / p for p in periods if p]
    mixes = list(itertools.product((-1, 0, 1), repeat=circles.shape[1]))
    errors = []
    for angle in state.T[list(world.angles)]:
        angle = angle * math.tau / (angle.max() + 1) if world.cells else angle
        errors.append(min(gwm.metrics.angle_error(circles @ mix, angle) for mix in mixes))
    free, rest = z[:, [not p for p in periods]], np.delete(state, world.angles, axis=1)
    fits = [gwm.metrics.r_squared(free, true[:, None]) if free.size else 0.0 for true in rest.T]
    return {"degrees": max(errors, default=None), "r2": float(np.mean(fits)) if fits else None}


def _grade(degrees: float | None, r2: float | None) -> str:
    degrees, r2 = 0 if degrees is None else degrees, 1 if r2 is None else r2
    if degrees > _WRONG_DEGREES or r2 < _WRONG_R2:
        return "wrong"
    return "right" if degrees <= _RIGHT_DEGREES and r2 >= _RIGHT_R2 else "between"


def run(folder: Path, name: str, world: World, case: str) -> harness.Row:
    whole = _data(folder.parent, name, world)
    spoil, settings = _FAULTS.get(case, _FAULTS["sound"])
    if not (folder / "metrics.json").exists():
        latent = world.latent if case in _FAULTS else case
        harness.trained(folder, spoil(whole), latent=latent, seeds=2, memory="off", **settings)
    metrics = gwm.evaluate(folder, spoil(whole))
    seen = spoil(whole) if case == "hidden" else whole
    truth = [
        _truth(folder, seed, _first(seen, 10_000) if seen.episode is not None else seen, world)
        for seed in range(2)
    ]
    kept = {key: metrics.get(key) for key in ("verdict", "reasons", "evidence")}
    return kept | {"truth": truth, "grade": [_grade(**each) for each in truth]}


def _both(cell: Callable[[harness.Row, int], object]) -> Callable[[harness.Row], str]:
    return lambda row: ", ".join(str(cell(row, seed)) for seed in range(2))


def main() -> None:
    results = harness.Results("calibration")
    for half, worlds in WORLDS.items():
        for name, world in worlds.items():
            for case in ("sound", *world.cases):
                results.add(f"{half}_{name}_{case}", run, name, world, case)
        columns = {
            "angle error (°)": _both(
                lambda r, n: harness.spread(
                    [x] if (x := r["truth"][n]["degrees"]) is not None else None
                )
            ),
            "R²": _both(
                lambda r, n: harness.spread(
                    [x] if (x := r["truth"][n]["r2"]) is not None else None, 2
                )
            ),
            "by the true state": _both(lambda row, seed: row["grade"][seed]),
            "verdict": _both(lambda row, seed: row["verdict"][seed]),
        }
        results.publish(columns, half)
        rows = [row for key, row in results.rows.items() if key.startswith(half)]
        pairs = (zip(row["grade"], row["verdict"], strict=True) for row in rows)
        for (grade, verdict), count in sorted(collections.Counter(itertools.chain(*pairs)).items()):
            print(f"{half}: {count} {grade} seeds called {verdict}")


if __name__ == "__main__":
    harness.launch(main)
