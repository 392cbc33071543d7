"""A filter over a whole log. What it finds then stands in for the observations.

So every score, picture and planner of a model without memory serves one with it.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset, padded
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.splits import Split
from gwm_jax.data.timeline import Timeline
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import true_state
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.models.belief import Belief
from gwm_jax.models.world_model import WorldModel

SURE = 0.9  # a confidence
_BLOCK = 256  # steps
_TEST_ROWS = 10_000  # that are scored
_TRAIN_ROWS = 4000
_WARM_UP = 50  # steps, or half of a shorter run
_LOST = 1.5  # nats of surprise


def evidence_of(model: WorldModel, data: Dataset, line: Timeline) -> Any:
    return scoring.encode_frames(model, data, line.frame, "evidence")


def along(model: WorldModel, evidence: Any, line: Timeline, has_points: bool = False) -> Belief:
    """(S, ...) the belief at each step. Each run starts from ignorance."""
    action = np.zeros((line.size, *line.action.shape[1:]), line.action.dtype)
    action[line.before + 1] = line.action
    steps, blocks, model = (evidence, action, line.age == 0), [], jax.device_put(model)
    belief = model.call("first_belief", scoring.take(evidence, 0))
    for at in range(0, line.size, _BLOCK):
        block = jax.tree.map(lambda leaf, at=at: padded(leaf[at : at + _BLOCK], _BLOCK), steps)
        belief, each = _scanned(model, belief, block, has_points)
        blocks.append(each)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: line.size], *blocks)


def is_settled(line: Timeline) -> np.ndarray:
    """(S,) whether a belief has had time to narrow."""
    return line.age >= np.minimum((np.bincount(line.run)[line.run] - 1) // 2, _WARM_UP)


def of_states(data: Dataset, line: Timeline, states: np.ndarray) -> Dataset:
    """The timeline's transitions, between its `states` (S, D + V)."""
    frames, frame = np.unique(states.astype(np.float32), axis=0, return_inverse=True)
    source, target = frame.astype(np.int32)[[line.before, line.before + 1]]
    data = dataclasses.replace(
        data.subset(line.rows),
        frames=frames,
        source=source,
        target=target,
        observations=ObservationFormat.of(frames),
    )
    return dataclasses.replace(data, states_recur=data.revisits_states())


def fully_observed(model: WorldModel) -> WorldModel:
    """The same model, if it were shown states."""
    network = model.network.fully_observed()  # type: ignore[attr-defined]
    observations = ObservationFormat((network.states.size,))
    return dataclasses.replace(model, network=network, observations=observations, planner=None)


def as_filtered(trained: Trained, seed: int) -> tuple[Trained, Metrics]:
    """One seed as a model of filtered states, and how well its belief foresaw each view."""
    model, split, given = trained.models[seed], trained.splits[seed], trained.given
    rows = np.union1d(split.train[:_TRAIN_ROWS], split.test[:_TEST_ROWS])
    line = Timeline.of(trained.data, rows)
    evidence = evidence_of(model, trained.data, line)
    beliefs, scored = along(model, evidence, line), np.flatnonzero(is_settled(line)[line.before])
    data, rows = of_states(trained.data, line, beliefs.z).subset(scored), rows[scored]
    is_test, before = np.isin(rows, split.test), line.before[scored]
    own = Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))
    if (state := true_state(given)) is not None and given is not None:
        z = beliefs.z[before]
        states = Transitions(obs=z, next_obs=z, action=given.action[rows], state=state[rows])
        states._reading, given = given._reading, states
    kind = "pairs" if data.states_recur else trained.split
    one = Trained(
        [fully_observed(model)], [trained.seeds[seed]], [own], kind, trained.ranking, data, given
    )._replace(observed=trained.data.subset(rows))
    at, action = before[one.scored[0]], data.action[one.scored[0]]
    pairs = scoring.take(evidence, at), action, scoring.take(evidence, at + 1)
    scores = {
        "information": -beliefs.surprise[at + 1],
        "information_from_one_view": -in_blocks(functools.partial(_surprise, model), *pairs),
        "lost": beliefs.surprise[at + 1] > _LOST,
        "confidence": beliefs.confidence[at + 1],
    }
    return one, {"belief": {name: [float(np.nan_to_num(x).mean())] for name, x in scores.items()}}


def joined(seeds: list[Any]) -> Any:
    """The metrics of several seeds, from each one's own."""
    if isinstance(seeds[0], dict):
        shared = [name for name in seeds[0] if all(name in own for own in seeds)]
        return {name: joined([own[name] for own in seeds]) for name in shared}
    return [x for own in seeds for x in own] if isinstance(seeds[0], list) else min(seeds)


@functools.partial(jax.jit, static_argnums=3)
def _scanned(model: WorldModel, belief: Belief, steps: Any, has_points: bool) -> tuple[Any, Any]:
    def advance(belief: Belief, step: Any) -> tuple[Belief, Belief]:
        evidence, action, begins = step
        belief = jax.lax.cond(
            begins,
            lambda: model.call("first_belief", evidence),
            lambda: model.call("next_belief", belief, action, evidence),
        )
        large: Any = dict.fromkeys(("points", "weights", "deviations", "velocities"))
        brief = belief._replace(**large, last_view=())
        return belief, belief if has_points else brief

    return jax.lax.scan(advance, belief, steps)


@jax.jit
def _surprise(model: WorldModel, before: Any, action: jax.Array, after: Any) -> jax.Array:
    def one(step: Any) -> jax.Array:
        return model.call("next_belief", model.call("first_belief", step[0]), *step[1:]).surprise

    return jax.lax.map(one, (before, action, after))
