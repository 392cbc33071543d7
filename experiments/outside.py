"""Other projects' worlds from a random log and `latent="auto"`. Needs the `bench` extra.

Each row has 4 seeds and gives the worst. Poses are scored on fresh episodes. Beside each row, a
plain latent with as many trained coordinates gets the same layout.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gwm_jax as gwm
from experiments import harness
from experiments import outside_worlds as logs

_SEEDS, _QUICK_STEPS = 4, 2000
_LAYOUTS = (21, 22, 23, 24, 25)  # the defaults were tuned on 0 to 15


class World(NamedTuple):
    collect: Callable[..., gwm.Transitions]  # of steps, a seed and any layout
    steps: int
    circles: int
    angles: tuple[int, ...] = ()  # columns of the true state
    positions: tuple[int, ...] = ()
    layouts: tuple[int | None, ...] = (None,)
    is_trained: bool = True
    fresh_steps: int = 2000


def _grid(name: str, pixels: bool, layouts: tuple[int, ...] = _LAYOUTS) -> World:
    collect = functools.partial(logs.minigrid, f"MiniGrid-{name}-v0", pixels=pixels)
    return World(collect, 50_000, 1, (0,), (1, 2), layouts)


def _classic(name: str) -> Callable[..., gwm.Transitions]:
    return functools.partial(logs.gymnasium_vectors, name)


WORLDS = {
    "four_rooms": _grid("FourRooms", False),
    "four_rooms_pixels": _grid("FourRooms", True),
    "multi_room": _grid("MultiRoom-N4-S5", False),
    "multi_room_pixels": _grid("MultiRoom-N4-S5", True),
    "lava_gap": _grid("LavaGapS7", False),
    "lava_gap_pixels": _grid("LavaGapS7", True),
    "lidar": World(logs.lidar, 50_000, 1, (2,), (0, 1), _LAYOUTS, fresh_steps=10_000),
    "acrobot": World(_classic("Acrobot-v1"), 30_000, 2, (0, 1)),
    "reacher": World(logs.reacher, 30_000, 2, (0, 1)),
    # Its wrist has stops, so it is no circle.
    "reacher_pixels": World(functools.partial(logs.recorded, "Reacher"), 30_000, 1, (0,), (1,)),
    "door_key": _grid("DoorKey-6x6", False),
    "taxi": World(logs.taxi, 50_000, 0, (), (0, 1)),
    "two_room": World(functools.partial(logs.recorded, "TwoRoom"), 30_000, 0, is_trained=False),
    "point_maze": World(logs.point_maze, 30_000, 0, is_trained=False),
    "cart_pole": World(_classic("CartPole-v1"), 30_000, 0, is_trained=False),
    "mountain_car": World(_classic("MountainCar-v0"), 30_000, 0, is_trained=False),
    "noise": World(logs.noise, 30_000, 0, is_trained=False),
}


def collected(
    folder: Path, name: str, layout: int | None, is_fresh: bool = False
) -> gwm.Transitions:
    """The log to train on, or other episodes. Each is collected once, into `folder`."""
    world, path = WORLDS[name], folder / f"{name}_{layout}{'_fresh' * is_fresh}.npz"
    steps = world.fresh_steps if is_fresh else _QUICK_STEPS if harness.QUICK.value else world.steps
    options = {} if layout is None else {"layout": layout}
    return harness.cached_log(path, lambda: world.collect(steps, 1 + is_fresh, **options))


def poses(model: gwm.WorldModel, fresh: gwm.Transitions, world: World) -> dict[str, float | None]:
    """The worst angle's error in degrees, and the worst position's R².

    Circles may be added together, as two joints are. A plain latent gets a linear probe.
    """
    z, periods = np.asarray(model.encode(fresh.obs)), model.group.periods
    state = np.asarray(fresh.state)[fresh.obs_index].astype(float)
    circles, free = z[:, [bool(p) for p in periods]], z[:, [not p for p in periods]]
    mixes = itertools.product((-1, 0, 1), repeat=circles.shape[1])
    readings, errors = [circles @ mix for mix in mixes if any(mix)], []
    for angle in state.T[list(world.angles)]:
        inputs = np.column_stack([z, np.ones(len(z))])
        probed = np.angle(inputs @ np.linalg.lstsq(inputs, np.exp(1j * angle))[0])
        errors.append(min(gwm.metrics.angle_error(each, angle) for each in readings or [probed]))
    fits = [gwm.metrics.r_squared(free, state[:, [n]]) if free.size else 0 for n in world.positions]
    return {"degrees": max(errors, default=None), "r2": min(fits, default=None)}


def discovered(folder: Path, name: str, layout: int | None) -> harness.Row:
    data, start = collected(folder.parent / "logs", name, layout), time.perf_counter()
    found: harness.Row = gwm.discover(data) | {"time": time.perf_counter() - start}
    return found | {"is_right": len(found["circles"]) == WORLDS[name].circles}


def trained(folder: Path, name: str, layout: int | None, latent: str) -> harness.Row:
    data, fresh = (collected(folder.parent / "logs", name, layout, n) for n in (False, True))
    plain = {"model": "flat", "config": {"loop_closure": True, "shared_split": True}}
    options, start = {} if latent == "auto" else plain, time.perf_counter()
    metrics = harness.trained(folder, data, latent=latent, seeds=_SEEDS, **options)
    row = {"time": time.perf_counter() - start, "candidates": metrics["test"]["candidates"]}
    models = [gwm.load(folder, seed) for seed in metrics["seeds"]]
    scores = [poses(model, fresh, WORLDS[name]) for model in models]
    return row | {
        "latent": metrics["discovery"]["chosen"] if latent == "auto" else latent,
        "size": models[0].group.embedded().size,
        "verdict": metrics["verdict"],
        **{part: metrics[part]["hits_at_1"] for part in ("test", "no_change")},
        **{key: [each[key] for each in scores] for key in scores[0]},
    }


def _worst(key: str, pick: Callable, digits: int = 1) -> Callable[[harness.Row], str]:
    return lambda row: "" if row[key][0] is None else f"{pick(row[key]):.{digits}f}"


def _pooled(rows: list[harness.Row]) -> harness.Row:
    """One row with all the seeds of these layouts."""
    lists = ("verdict", "test", "no_change", "degrees", "r2")
    return {
        **{key: [each for row in rows for each in row[key]] for key in lists},
        **{key: max(row[key] for row in rows) for key in ("time", "seconds")},
        **{
            key: ", ".join(map(str, sorted({row[key] for row in rows})))
            for key in ("latent", "candidates")
        },
    }


def main() -> None:
    results = harness.Results("outside")
    for name, world in WORLDS.items():
        for layout in world.layouts:
            row = name + f"_{layout}" * (layout is not None)
            results.add(f"discover_{row}", discovered, name, layout)
            if world.is_trained:
                results.add(f"train_{row}_group", trained, name, layout, "auto")
            if group := results.rows.get(f"train_{row}_group"):
                results.add(f"train_{row}_plain", trained, name, layout, f"R{group['size']}")
        for kind in ("group", "plain"):
            names = (f"train_{name}{f'_{n}' * (n is not None)}_{kind}" for n in world.layouts)
            if rows := [results.rows[each] for each in names if each in results.rows]:
                results.rows[f"worst_{name}_{kind}"] = _pooled(rows)
    timed = {"time (s)": lambda row: math.ceil(row["time"])}
    found = {
        "verdict": lambda row: row["verdict"],
        "latent": lambda row: row["latent"],
        "right circles": lambda row: "" if row["verdict"] == "cannot_tell" else row["is_right"],
    }
    results.publish(found | timed, "discover")
    scored = {
        "latent": lambda row: row["latent"],
        "angle error (°)": _worst("degrees", max),
        "position R²": _worst("r2", min, 3),
        "H@1": _worst("test", min),
        "no change": _worst("no_change", max),
        "candidates": lambda row: row["candidates"],
        "good seeds": lambda row: f"{row['verdict'].count('good')} of {len(row['verdict'])}",
    }
    results.publish(scored | timed, "train")
    results.publish(scored | timed, "worst")


if __name__ == "__main__":
    harness.launch(main)
