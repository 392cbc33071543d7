"""Whether a scene model foresees the rare moves that matter, which a mean error would hide."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.evaluation import probes
from gwm_jax.evaluation.geometry import spread, true_state
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.methods.scene import rule_phase
from gwm_jax.methods.scene.space import Scene
from gwm_jax.models.world_model import WorldModel

_EVENTS = {
    "blocked": "blocked moves",
    "rewritten": "changes of the scene",
    "ending": "endings",
    "success": "rewards",
}
_ROWS = 1000
_BLOCKED = 0.5  # of the mean free step, by which one must fall short
_FEWEST = 10  # events, on which it is judged
_FORESEEN = 0.5  # the least F1 score


def measure(trained: Trained) -> Metrics:
    """Each seed's "probes", and its "events": how many happened, were foreseen, and were both."""
    data, state, each, probed = trained.data, true_state(trained.given), [], []
    for model, rows in zip(trained.models, trained.scored, strict=True):
        usual = model.variables["constants"]["rewards"][0]
        labels = np.array([rule_phase.is_ending(data), rule_phase.is_success(data, usual)])
        rows = np.union1d(spread(rows, _ROWS), spread(rows[labels[:, rows].any(axis=0)], _ROWS))

        def read(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            return data.read(data.source[rows]), data.action[rows], data.read(data.target[rows])

        poses, free, short, happened, foreseen = in_blocks(
            functools.partial(_outcomes, model), rows, read=read
        )
        is_blocked = short > _BLOCKED * free[free > 0].mean()
        happened = np.column_stack([is_blocked[:, 0], happened, *labels[:, rows]])
        foreseen = np.column_stack([is_blocked[:, 1], foreseen])
        each.append([x.sum(axis=0).tolist() for x in (happened, foreseen, happened & foreseen)])
        if state is not None:
            names = probes.column_names(trained.given, state.shape[1])
            probed.append(probes.probe(model.group.poses, poses, state, rows, names))
    events = dict(zip(_EVENTS, np.transpose(each, (2, 0, 1)).tolist(), strict=True))
    return {"events": events} | ({"probes": probes.by_seed(probed)} if probed else {})


@jax.jit
def _outcomes(model: WorldModel, given: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    obs, action, next_obs = given
    z: Scene = model.call("encode", obs)
    true = rule_phase.between(model.network, z, model.call("encode", next_obs))  # type: ignore[arg-type]
    effect = model.call("effect", z, action)
    short = jnp.linalg.norm(jnp.stack([true.step, effect.step], 1) - effect.free[:, None], axis=-1)
    is_rewritten = is_expected = jnp.zeros(len(obs), bool)
    if true.tiles.size:
        before, is_shown = true.view[..., :-1].argmax(axis=-1), true.tiles >= 0
        is_rewritten, is_expected = (
            jnp.any(is_shown & (after != before), axis=1)
            for after in (true.tiles, effect.tiles.argmax(axis=-1))
        )
    foreseen = jnp.column_stack([is_expected, effect.ending > 0, effect.success > 0])
    return z.pose, jnp.linalg.norm(effect.free, axis=1), short, is_rewritten, foreseen


def defects(events: Metrics, seed: int) -> Iterator[str]:
    for name, words in _EVENTS.items():
        happened, foreseen, both = events[name][seed]
        if happened >= _FEWEST and 2 * both < _FORESEEN * (happened + foreseen):
            yield f"It foresees {both} of {happened} {words}, and {foreseen - both} false ones"


def notes(events: Metrics) -> Iterator[str]:
    for name, words in _EVENTS.items():
        happened, foreseen, both = np.mean(events[name], axis=0)
        if happened:
            yield (
                f"Of {happened:.0f} scored {words}, it foresees {both:.0f}, with "
                f"{foreseen - both:.0f} false alarms."
            )
