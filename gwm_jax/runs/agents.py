"""`run_agent`: train what an agent needs, score it in the real world, and write a report."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from gwm_jax.control import ddqn, learners, scoring
from gwm_jax.control.batches import stacked
from gwm_jax.control.learned import LearnedPolicy
from gwm_jax.control.policy import Planner, Policy
from gwm_jax.data.dataset import Dataset
from gwm_jax.envs import World, open_tasks, tasks
from gwm_jax.envs import world as worlds
from gwm_jax.envs.task import Task, Trial
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.methods import Method
from gwm_jax.models.world_model import WorldModel
from gwm_jax.nets.encoders import Encoder
from gwm_jax.runs import folder
from gwm_jax.runs.fingerprint import fingerprint
from gwm_jax.runs.offline import Offline, offline_data
from gwm_jax.runs.rounds import Rounds
from gwm_jax.settings import AGENTS, checked
from gwm_jax.training.loop import Chunk, fit
from gwm_jax.training.members import Members, of_member
from gwm_jax.training.phase import Variables

_LOG = logging.getLogger(__name__)
_CURVE_POINTS = 8
# From pixels, a frame that looks the same after an action would repeat that action for ever.
_NOISE_FROM_PIXELS = 0.05
_SLOW_CURVE_POINTS = 4
_SLOW_CURVE_TRIALS = 3
_SHOWN = 3  # episodes in the report


def run_agent(
    world: World,
    agent: str | Planner,
    *,
    seeds: int | None = None,
    holdout: float | None = None,
    model: str | Method | None = None,
    latent: str | None = None,
    steps: int | None = None,
    config: Mapping[str, Any] | None = None,
    run: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    task: Task | None = None,
    goal: str | None = None,
    rounds: int | None = None,
) -> Metrics:
    """Scores an agent in a world, and returns the contents of its metrics.json.

    Args:
        world: supplies the offline data, and the environment in which the agent is scored.
        agent: "planner", "ddqn", "ddqn_flat" or "ddqn_group"; or a `control.Planner`.
        seeds: how many (default 1). Each has its own split and model.
        holdout: the share of the data that neither model nor agent sees (default 0.2).
        model: the world model's method, as for `train`.
        latent: its latent space.
        steps: the updates of DDQN.
        config: other settings of the world model, by name.
        run: a finished training run, whose models, seeds and splits are used instead.
        out: a folder for the results. The same call resumes it. Without it, nothing is written.
        progress: show progress bars, if standard error is a terminal.
        task: a `control.Task`, in place of the world's own.
        goal: for a planner, "rewards" aims it at where the world is best rewarded; see `task_of`.
        rounds: for a planner, how often to collect with it and train on. Each round has as many
            steps as the world's random log.

    Raises:
        InputError: for bad settings, or if `out` holds something else.

    Example:
        >>> import gwm_jax as gwm
        >>> gwm.run_agent(gwm.World("passage"), "planner", config={"steps": 50})["success"]
        [100.0]
    """
    if not isinstance(agent, Planner) and agent not in AGENTS:
        raise InputError(f"There is no agent {agent!r}; choose from {', '.join(AGENTS)}.")
    name = agent if isinstance(agent, str) else type(agent).__name__
    plans = isinstance(agent, Planner) or agent == "planner"
    if plans and steps is not None:
        _LOG.warning("Only DDQN reads steps, so it has no effect. The model's are in config.")
    steps = ddqn.STEPS if steps is None else checked({"steps": steps})["steps"]
    named = {"seeds": seeds, "holdout": holdout, "model": model, "latent": latent}
    chosen = {**(config or {}), **{key: v for key, v in named.items() if v is not None}}
    if goal and (task or not plans):
        raise InputError("goal is for a planner in the world's own task, so leave it out.")
    if rounds is not None and (rounds < 0 or not plans):
        raise InputError("rounds is for a planner, and must be 0 or more.")
    world = world if plans and goal != "rewards" else tasks.with_rewards(world)
    world = world if task or not plans else open_tasks.without_goal(world)
    given = task or (
        tasks.task_of(world, goal=goal or "auto") if plans else tasks.for_learners(world)
    )
    scoring.trials_of(given)
    path = None if out is None else Path(out)
    make_offline = offline_data(world, "planner" if plans else name, chosen, run)
    own = {"agent": agent, "task": task, "model": model}
    code = {
        f"your own {k}": fingerprint(v) for k, v in own.items() if not isinstance(v, str | None)
    }
    described = {"agent": name, "world": repr(world), "steps": steps, **chosen, **code}
    described |= {"model": type(model).__name__} if isinstance(model, Method) else {}
    described |= {"goal": goal} if goal else {}
    described |= {"rounds": rounds} if rounds else {}
    record = folder.ControlRecord(described | {"run": run and str(Path(run).resolve())})
    with folder.claim(path, record) if path else contextlib.nullcontext():
        if path and (path / "metrics.json").exists():
            return folder.read_json(path / "metrics.json")
        offline = make_offline(path and path / "world_model", progress)
        each = (not task and _in_new_scenes(world, offline)) or [given] * len(offline.train)
        if plans:
            policies, using = [], agent if isinstance(agent, Planner) else None
            for seed, trained in enumerate(offline.models):
                plan = functools.partial(_policy, using, each[seed] if rounds else None)
                data = offline.data.subset(offline.train[seed])
                if rounds:
                    online, log = (
                        Rounds(rounds, each[seed], plan, progress),
                        worlds.cached_data(world),
                    )
                    number = offline.settings.members.seed_numbers[seed]
                    trained, data = online.run(trained, log, number, path and path / "rounds")
                policies.append(plan(trained, data))
            taught = _Taught(policies, 0, {})
        else:
            taught = _learn(each[0], offline, steps, progress)
        metrics, episodes = _scores(each, offline.settings.members.seed_numbers, taught)
        metrics = {"agent": name, **metrics}
        if path:
            from gwm_jax.report import control_page  # matplotlib takes a second to import

            first = offline.models[0] if offline.models else None, taught.policies[0]
            control_page.write(path, record.settings, metrics, episodes, offline.data, *first)
            folder.write_json(path / "metrics.json", metrics)
    return metrics


class _Taught(NamedTuple):
    policies: Sequence[Policy]  # by seed
    noise: float
    curve: Metrics


def _policy(using: Planner | None, task: Task | None, model: WorldModel, data: Dataset) -> Policy:
    """A learned one trains for the `task`'s goals too, which the log may never have come near."""
    planner = using or model.planner
    if task and isinstance(planner, LearnedPolicy) and planner.goals is None:
        planner = dataclasses.replace(planner, goals=stacked([t.goal_obs for t in task.trials()]))
    return planner.policy(model, data)


def _in_new_scenes(world: World, offline: Offline) -> list[Task]:
    """Where scenes are held out, a task for each seed in its own."""
    scene = offline.data.scene
    if offline.settings.holdout.kind != "scenes" or scene is None:
        return []
    return [tasks.task_of(world, np.setdiff1d(scene, scene[r]).tolist()) for r in offline.train]


def _learn(task: Task, offline: Offline, steps: int, progress: bool) -> _Taught:
    """Trains DDQN, and scores it in the world from time to time. No score affects the training."""
    data, is_slow, flat = offline.data, offline.data.observations.is_image, offline.settings.flat()
    if not data.actions.is_discrete or data.reward is None:
        raise InputError("DDQN needs a world with discrete actions and rewards. Use a planner.")
    members = Members(flat["seeds"], flat["first_seed"])
    if offline.models:
        learner = learners.on_latents(members, steps, data, offline.train, offline.models)
    else:
        encoder = Encoder(flat.get("encoder", "mlp"), flat.get("encoder_width", Encoder.width))
        learner = learners.on_observations(members, steps, data, offline.train, encoder)
    noise, points = (_NOISE_FROM_PIXELS, _SLOW_CURVE_POINTS) if is_slow else (0.0, _CURVE_POINTS)
    trials = scoring.trials_of(task)[: _SLOW_CURVE_TRIALS if is_slow else None]
    curve: Metrics = {"step": [], "return": [], "trials": len(trials)}

    def policies(variables: Variables) -> list[Policy]:
        return [
            jax.device_put(dataclasses.replace(policy, variables=of_member(variables, number)))
            for number, policy in enumerate(learner.policies)
        ]

    def observe(chunk: Chunk) -> None:
        if (step := chunk.entry["update"]) * points >= (len(curve["step"]) + 1) * steps:
            actors = [scoring.Acting(policy, 0, noise) for policy in policies(chunk.variables())]
            each = [scoring.summary(trials, scoring.play(task, trials, actor)) for actor in actors]
            curve["step"].append(step)
            curve["return"].append([scores["return"] for scores in each])

    variables, _ = fit(learner.training, members, progress=progress, observe=observe)
    return _Taught(policies(variables), noise, {"curve": curve})


def _scores(
    each: Sequence[Task], seeds: Sequence[int], taught: _Taught
) -> tuple[Metrics, list[scoring.Shown]]:
    """The metrics, and some of the first seed's episodes, with the longest trials first."""
    trials = list(map(scoring.trials_of, each))
    shown = np.argsort([-trial.shortest for trial in trials[0]], kind="stable")[:_SHOWN].tolist()
    actors = [
        scoring.Acting(p, n, taught.noise) for p, n in zip(taught.policies, seeds, strict=True)
    ]
    results = [
        scoring.play(task, own, actor, shown)
        for task, own, actor in zip(each, trials, actors, strict=True)
    ]
    scores = list(map(scoring.summary, trials, results))
    metrics = {"seeds": seeds, "trials": len(trials[0]), "step_limit": each[0].limit}
    metrics |= {name: [own[name] for own in scores] for name in scores[0]}
    expected = np.array([actor.expected[: len(trials[0])] for actor in actors])
    if not np.isnan(expected).any():
        metrics["no_way"] = (100 * np.isinf(expected).mean(axis=1)).tolist()
    random = scoring.play(each[0], trials[0], scoring.at_random(0), shown)
    metrics |= _best(each[0], trials) | {"random": scoring.summary(trials[0], random)}
    episodes = [scoring.Shown(trials[0][n], results[0][n], random[n]) for n in shown]
    return metrics | taught.curve, episodes


def _best(task: Task, trials: Sequence[Sequence[Trial]]) -> Metrics:
    """The best return if it is known: a shortest path's, or that of a policy that knows all."""
    if task.oracle:
        results = scoring.play(task, trials[0], scoring.by_oracle(task.oracle))
        scores = scoring.summary(trials[0], results)
        return {"optimal_return": scores["return"], "true_pose": scores}
    shortest = float(np.mean([trial.shortest for own in trials for trial in own]))
    return {"optimal_return": -shortest} if np.isfinite(shortest) else {}
