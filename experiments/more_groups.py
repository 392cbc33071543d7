"""The groups that the paper left out, each in its own world beside R^d of equal dimension."""

from pathlib import Path

import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness

# The world, its latent and the seeds.
WORKS = [
    ("gimbal", "SO3", 8),
    ("vehicle", "SE2", 8),
    ("drone", "SE3", 4),
    ("zoom", "Scale", 4),
    ("viewport", "Aff1", 4),
    ("passage", "C7", 8),
    ("polygon", "D8", 8),
    ("Pendulum-v1", "S1xR1", 4),
]
_TRIALS, _AWAY, _LIMIT = 20, 10, 30


def pendulum(folder: Path, **options: object) -> harness.Row:
    """Gymnasium's Pendulum, with its true angle and speed added for the probes."""
    data = gwm.World("Pendulum-v1", transitions=2000 if harness.QUICK.value else None).collect()
    state, next_state = (
        np.column_stack([np.arctan2(obs[:, 1], obs[:, 0]), obs[:, 2]])
        for obs in (data.obs, data.next_obs)
    )
    arrays = {name: getattr(data, name) for name in ("obs", "action", "next_obs", "episode")}
    return harness.trained(
        folder, gwm.Transitions(**arrays, state=state, next_state=next_state), **options
    )


def parking(_: Path, run: Path, seeds: int) -> harness.Row:
    """The planner drives the vehicle to a pose that is 10 random actions away."""
    world, rng = gwm.World("vehicle"), np.random.default_rng(0)
    data, successes = world.collect(), []
    for seed in range(seeds):
        policy, arrivals = gwm.planner(gwm.load(run, seed), data), []
        for trial in range(1 if harness.QUICK.value else _TRIALS):
            with world.make() as env:
                start = env.reset(seed=10_000 + trial)[1]["state"]
                for action in rng.uniform(-1, 1, (_AWAY, 2)):
                    goal_obs, *_, goal = env.step(action)
                obs, misses = env.reset(options={"state": start})[0], []
                for key in jax.random.split(jax.random.key(trial), _LIMIT):
                    obs, *_, info = env.step(np.asarray(policy(key, obs, goal_obs)))
                    misses.append(info["state"] - goal["state"])
            arrivals.append(any(map(_is_parked, misses)))
        successes.append(100 * float(np.mean(arrivals)))
    return {"success": successes}


def _is_parked(miss: np.ndarray) -> bool:
    """Within half of the longest step, and 10°."""
    return bool(np.hypot(*miss[:2]) < 0.15 and np.cos(miss[2]) > np.cos(np.radians(10)))


def main() -> None:
    results = harness.Results("more_groups")
    for name, latent, seeds in WORKS:
        for model in ("group", "flat"):
            make = (pendulum,) if name == "Pendulum-v1" else (harness.trained, gwm.World(name))
            results.add(f"rank_{name}_{model}", *make, latent=latent, model=model, seeds=seeds)
    learned = {"read_rings": False}
    results.add("rank_Pendulum-v1_learned", pendulum, latent="S1xR1", seeds=4, config=learned)
    if vehicle := results.rows.get("rank_vehicle_group"):
        run = results.folder / "rank_vehicle_group"
        results.add("plan_vehicle", parking, run, len(vehicle["seeds"]))
    results.publish(
        {
            "seeds": lambda row: len(row["seeds"]),
            "candidates": lambda row: row["test"]["candidates"],
            "H@1": harness.score("hits_at_1"),
            "no change": harness.score("hits_at_1", "no_change"),
            "heading error (°)": lambda row: harness.spread(row["probes"].get("heading_error")),
        },
        "rank",
    )
    results.publish({"success (%)": lambda row: harness.spread(row["success"])}, "plan")


if __name__ == "__main__":
    harness.launch(main)
