"""`run_agent`: train what an agent needs, score it in the real world, and write a report."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from gwm_jax.config import AGENTS, Config
from gwm_jax.control import judging, learners
from gwm_jax.control.planning import plan_over
from gwm_jax.control.subject import Subject, subject_of
from gwm_jax.envs import World, tasks, trials
from gwm_jax.errors import InputError
from gwm_jax.methods.base import members, of_member
from gwm_jax.runs import folder
from gwm_jax.training.loop import fit

_DDQN = {"steps": 8000, "batch_size": 128, "learning_rate": 3e-3, "weight_decay": 0.0, "clip": 10.0}
_CURVE_POINTS = 8
# From pixels, a frame that looks the same after an action would repeat that action for ever.
_NOISE_FROM_PIXELS = 0.05
_SLOW_CURVE_POINTS = 4
_SLOW_CURVE_TRIALS = 3


def run_agent(
    world: World,
    agent: str,
    *,
    seeds: int | None = None,
    holdout: float | None = None,
    model: str | None = None,
    latent: str | None = None,
    steps: int | None = None,
    config: Mapping[str, Any] | None = None,
    run: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Scores an agent in a built-in world, and returns the contents of its metrics.json.

    Args:
        world: supplies the offline data, and the environment in which the agent is scored.
        agent: "planner", "ddqn", "ddqn_flat" or "ddqn_group".
        seeds: how many (default 1). Each has its own split and model.
        holdout: the share of the data that neither model nor agent sees (default 0.2).
        model: the world model's method, as for `train`.
        latent: its latent space.
        steps: the updates of DDQN.
        config: other settings of the world model, by name.
        run: a finished training run, whose models, seeds and splits are used instead.
        out: a folder for the results. The same call resumes it. Without it, nothing is written.
        progress: show progress bars, if standard error is a terminal.

    Raises:
        InputError: for bad settings, or if `out` holds something else.
    """
    if agent not in AGENTS:
        raise InputError(f"There is no agent {agent!r}; choose from {', '.join(AGENTS)}.")
    named = {"seeds": seeds, "holdout": holdout, "model": model, "latent": latent}
    chosen = {**(config or {}), **{name: v for name, v in named.items() if v is not None}}
    learning = Config().replace(_DDQN | ({} if steps is None else {"steps": steps}))
    tasks.require_task(world)
    world = world if agent == "planner" else tasks.with_goal(world)
    path = None if out is None else Path(out)
    make_subject = subject_of(world, agent, chosen, run)
    described = {"agent": agent, "world": repr(world), "steps": learning.steps}
    record = folder.ControlRecord(described | chosen | {"run": run and str(Path(run).resolve())})
    with folder.claim(path, record) if path else contextlib.nullcontext():
        if path and (path / "metrics.json").exists():
            return json.loads((path / "metrics.json").read_text())
        subject = make_subject(path and path / "world_model", progress)
        each = _tasks(world, subject)
        if agent == "planner":
            is_small = subject.config.split == "pairs"
            pairs = zip(subject.models, subject.train, strict=True)
            taught = _Taught(
                [plan_over(m, subject.data, rows, is_small) for m, rows in pairs], 0, {}
            )
        else:
            taught = _learn(world, each[0], subject, learning, progress)
        metrics, episode = _judge(world, each, subject, taught)
        metrics = {"agent": agent, **metrics}
        if path:
            from gwm_jax.report import control_page  # matplotlib takes a second to import

            model_shown = subject.models[0] if subject.models else None
            control_page.write(path, record.settings, metrics, episode, model_shown)
            folder.write_json(path / "metrics.json", metrics)
    return metrics


class _Taught(NamedTuple):
    policies: list[Any]  # by seed
    noise: float
    curve: dict[str, Any]


def _tasks(world: World, subject: Subject) -> list[tasks.Task]:
    """By seed. Where scenes are held out, each seed's trials take place in its own."""
    scene = subject.data.scene
    if subject.config.split != "scenes" or scene is None:
        return [tasks.task(world)] * len(subject.train)
    held_out = [np.setdiff1d(scene, scene[rows]).tolist() for rows in subject.train]
    return [tasks.task(world, own or None) for own in held_out]


def _learn(
    world: World, task: tasks.Task, subject: Subject, config: Config, progress: bool
) -> _Taught:
    """Trains DDQN, and scores it in the world from time to time. No score affects the training."""
    data, is_slow = subject.data, subject.data.observations.is_image
    kept = ("seeds", "first_seed", "encoder", "encoder_width")
    config = config.replace({name: getattr(subject.config, name) for name in kept})
    if subject.models:
        plan, blank = learners.on_latents(config, data, subject.train, subject.models)
    else:
        plan, blank = learners.on_observations(config, data, subject.train)
    noise, points = (_NOISE_FROM_PIXELS, _SLOW_CURVE_POINTS) if is_slow else (0.0, _CURVE_POINTS)
    task = task._replace(trials=task.trials[: _SLOW_CURVE_TRIALS if is_slow else None])
    curve: dict[str, Any] = {"step": [], "return": [], "trials": len(task.trials)}

    def policies(variables: Any) -> list[Any]:
        return [
            jax.device_put(dataclasses.replace(policy, variables=of_member(variables, number)))
            for number, policy in enumerate(blank)
        ]

    def observe(step: int, variables: Any) -> None:
        if step * points >= (len(curve["step"]) + 1) * config.steps:
            actors = [judging.actor(p, 0, data.actions.width, noise) for p in policies(variables)]
            each = [judging.scores(task, trials.play(world, task, actor)) for actor in actors]
            curve["step"].append(step)
            curve["return"].append([scores["return"] for scores in each])

    variables, _ = fit(
        plan.phases, plan.variables, members(config), progress=progress, observe=observe
    )
    return _Taught(policies(variables), noise, {"curve": curve})


def _judge(
    world: World, each: list[tasks.Task], subject: Subject, taught: _Taught
) -> tuple[dict[str, Any], tuple[tasks.Trial, trials.Result]]:
    """The metrics, and the first seed's episode of the longest trial."""
    seeds, count = subject.config.seed_numbers, subject.data.actions.width
    shown = int(np.argmax([trial.shortest for trial in each[0].trials]))
    results = [
        trials.play(world, task, judging.actor(policy, seed, count, taught.noise), shown)
        for seed, task, policy in zip(seeds, each, taught.policies, strict=True)
    ]
    scores = list(map(judging.scores, each, results))
    metrics = {"seeds": seeds, "trials": len(each[0].trials), "step_limit": each[0].limit}
    metrics |= {name: [own[name] for own in scores] for name in scores[0]}
    metrics |= judging.references(world, each, count) | taught.curve
    return metrics, (each[0].trials[shown], results[0][shown])
