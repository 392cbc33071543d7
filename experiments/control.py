"""Every agent in every world, scored in the real environments."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import gwm_jax as gwm
from experiments import harness
from gwm_jax.report.control_page import draw_curves
from gwm_jax.threads import cores

LEARNERS = ("ddqn", "ddqn_flat", "ddqn_group")


def scored(folder: Path, world: gwm.World, agent: str, **options: Any) -> harness.Row:
    quick: dict[str, Any] = {"seeds": 1, "steps": 8, "config": {"steps": 8}}
    options = {"seeds": 5} | options | (quick if harness.QUICK.value else {})
    return gwm.run_agent(world, agent, out=folder, progress=True, **options)


def _curves(results: harness.Results, name: str) -> None:
    rows = {a: results.rows[f"{name}_{a}"] for a in LEARNERS if f"{name}_{a}" in results.rows}
    if rows:
        figure = Figure(figsize=(6, 3.5), layout="constrained")
        draw_curves(figure.add_subplot(title=name), rows)
        results.save(figure, name)


def _others(row: harness.Row) -> str:
    names = [name for name in ("random", "true_pose") if name in row]
    return "; ".join(f"{n} {row[n]['success']:.0f}% in {row[n]['steps']:.1f}" for n in names)


def main() -> None:
    results, room = harness.Results("control"), gwm.World("vizdoom", workers=cores())
    for name, large in (("torus", 12), ("minigrid", 10)):
        for agent in LEARNERS:
            results.add(f"{name}_{agent}", scored, gwm.World(name), agent)
        _curves(results, name)
        for model in ("group", "flat", "prae", "quessard"):
            world = gwm.World(name, size=large)
            results.add(
                f"{name}_{large}_planner_{model}",
                scored,
                world,
                "planner",
                holdout=0.5,
                model=model,
            )
    for size in range(6, 10):
        world = gwm.World("minigrid", size=size)
        results.add(f"minigrid_{size}_ddqn_group", scored, world, "ddqn_group")
    for agent in LEARNERS:
        results.add(f"vizdoom_{agent}", scored, room, agent, seeds=3)
    models = results.folder / "vizdoom_ddqn_group" / "world_model"
    results.add(
        "vizdoom_planner", scored, room, "planner", seeds=3, run=models if models.exists() else None
    )
    _curves(results, "vizdoom")
    results.publish(
        {
            "success (%)": lambda row: harness.spread(row["success"]),
            "return": lambda row: harness.spread(row["return"], 2),
            "optimal": lambda row: f"{row['optimal_return']:.2f}",
            "steps": lambda row: harness.spread(row["steps"]),
            "other policies: success, steps": _others,
        }
    )


if __name__ == "__main__":
    harness.launch(main)
