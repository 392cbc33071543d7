"""Rounds of collecting with the planner, and training on from the last model."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from gwm_jax.control import scoring
from gwm_jax.control.batches import as_parts
from gwm_jax.control.policy import Policy
from gwm_jax.data import Transitions, load_data, save_data
from gwm_jax.data.dataset import Dataset
from gwm_jax.envs import episodes
from gwm_jax.envs.task import Env, Task, Trial
from gwm_jax.envs.workers import exit_on_sigterm
from gwm_jax.evaluation.nearest import as_seen
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs.train import train

_LOG = logging.getLogger(__name__)
_RANDOM = 0.2  # the share of actions that are, so that the model learns what they do
_FIRST_SEED = 2 * 10**6  # of the resets, which no scored trial has
_COLUMNS = ("action", "reward", "terminal")


@dataclasses.dataclass(frozen=True)
class Rounds:
    """`count` times, it heads for the task's goals for as many steps as the first log has."""

    count: int
    task: Task
    plan: Callable[[WorldModel, Dataset], Policy]
    progress: bool

    def run(
        self, model: WorldModel, log: Transitions, seed: int, folder: Path | None
    ) -> tuple[WorldModel, Dataset]:
        """One seed's last model, and all its data. In a `folder`, no round is made twice."""
        steps = len(log)
        for round_ in range(1, self.count + 1):
            path = folder and folder / f"seed_{seed}_round_{round_}"
            if path and path.with_suffix(".npz").exists():
                log = load_data(path.with_suffix(".npz"), assume={"checks": "off"})
            else:
                policy = self.plan(*as_seen(model, log))
                log = _joined(
                    log, self._collect(policy, steps, np.random.default_rng([seed, round_]))
                )
                if path:
                    path.parent.mkdir(exist_ok=True)
                    save_data(log, path.with_suffix(".npz"))
            _LOG.info("Round %d of %d, on %d steps.", round_, self.count, len(log))
            model = train(log, start=model, holdout=0, out=path, progress=self.progress).model()
        return as_seen(model, log)

    def _collect(self, policy: Policy, steps: int, rng: np.random.Generator) -> Transitions:
        trials = scoring.trials_of(self.task)
        with exit_on_sigterm(), self.task.make() as env:
            each = (self._episode(env, policy, trials, rng) for _ in itertools.count())
            return episodes.join(each, steps)

    def _episode(
        self, env: Env, policy: Policy, trials: Sequence[Trial], rng: np.random.Generator
    ) -> episodes.Episode:
        """From a start of its own, and on past any success."""
        trial, seed = trials[int(rng.integers(len(trials)))], _FIRST_SEED + int(rng.integers(2**30))
        stored = getattr(env, "stored_action", lambda action: action)
        env.action_space.seed(seed)

        def actions(frames: list[np.ndarray]) -> Iterator[object]:
            carry, key = (
                policy.init(jax.tree.map(as_parts, scoring.goal_of(trial, policy))),
                jax.random.key(seed),
            )
            for step in range(self.task.limit):
                carry, action = policy.step(
                    carry, jax.random.fold_in(key, step), as_parts(frames[-1])
                )
                random = np.asarray(stored(env.action_space.sample()))
                yield (
                    random
                    if rng.random() < _RANDOM
                    else np.asarray(action, random.dtype).reshape(random.shape)
                )

        return episodes.play(env, actions, seed=seed)


def _joined(old: Transitions, new: Transitions) -> Transitions:
    """With the arrays that the `old` one has, so that it is the start of the whole."""
    first, count = old.replace().arrays(), old.frames.shape[0]
    second = new.arrays() | {
        "obs_index": new.obs_index + count,
        "next_index": new.next_index + count,
    }
    if old.episode is not None:
        second["episode"] = second["episode"] + old.episode.max() + 1
    names = first.keys() & {"frames", "obs_index", "next_index", "episode", *_COLUMNS}
    joined = {
        n: np.concatenate([first[n], second.get(n, np.zeros(len(new), first[n].dtype))])
        for n in names
    }
    return Transitions(**joined, **{n: x for n, x in first.items() if n.endswith("categories")})
