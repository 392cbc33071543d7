"""Which coordinates the dynamics do not depend on, by comparing predictions on held-out runs.

Each hypothesis hides some views from Δ, and gets a short trial beside one that sees everything. A
body's place and heading on the ground are taken to be symmetries unless they clearly help. Anything
else is taken to matter unless it is of no help at all.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_single_precision, jit_for_one_use
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import draw_split
from gwm_jax.evaluation.geometry import spread
from gwm_jax.methods.body import linear_fit, phases
from gwm_jax.methods.body.network import LAG, STILL, Blanks, Dynamics
from gwm_jax.methods.body.space import AXES, Space
from gwm_jax.training.loop import fit
from gwm_jax.training.members import Members
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Training

_VALIDATION = 0.2  # of the training rows
_FEWEST_ROLLOUTS = 30  # that fit side by side in the validation rows
_WINDOWS = 2048  # among them, that are scored
_CLEARLY_WORSE = 0.12  # the share by which the mean error must rise, without place or heading
_ANY_WORSE = 0.015  # the same for any one part's error, without anything else
_SLIGHT = 1e-3  # of a step, which any fit may leave
_SURE = 2.0  # standard errors, by which a clear rise lies above 0


def find(
    dynamics: Dynamics,
    table: Dataset,
    split: str,
    schedule: tuple[Optimizer, int, int],
    horizon: int,
) -> list[str]:
    """The names of the views that are of no use, and perhaps `LAG`, by training rows alone."""
    train, validation, _ = draw_split(table, split, _VALIDATION, 0)
    moves = linear_fit.moves_of(table, train)
    is_still = ~moves.is_moving & (np.ptp(moves.before, axis=0) > 0)
    names = dynamics.space.view_names + [STILL] * bool(is_still.any())
    names += [LAG] * bool(dynamics.space.lag)
    if not names or not len(validation):
        return []

    @jit_for_one_use
    @in_single_precision
    def initial(constants: Variables, obs: jax.Array) -> tuple[Variables, dict[str, jax.Array]]:
        def touch(own: Dynamics) -> object:
            return own(own.started(own.read(obs[:1])), jnp.asarray(table.action[:1]))

        variables = {**dynamics.init(jax.random.key(0), method=touch), "constants": constants}
        own = dynamics.bind(variables)
        views = own.space.views(own.read(obs), own.units)
        return variables, {name: x.mean(axis=0) for name, x in views.items()}

    hypotheses = [(), *_hypotheses(names)]
    samples = dict(
        zip(hypotheses, linear_fit.samples(dynamics, table, train, hypotheses), strict=True)
    )
    presumed: list[tuple[str, ...]] = [
        (name,) for name in dynamics.space.body_views[:2] if name.isdecimal()
    ]
    presumed += [("heading",), AXES[:2]]
    hypotheses = [
        h for h in hypotheses if h in presumed or not _has_effect(samples[()], samples[h])
    ]
    fits = {hidden: samples[hidden].fitted(dynamics.orders) for hidden in hypotheses}
    variables, usual = jax.device_get(initial(fits[()], moves.before.astype(np.float32)))

    def errors_of(rollouts: phases.Rollouts, variables: Variables, rows: jax.Array) -> jax.Array:
        blanks, own = Blanks(variables["is_shown"], usual), phases.own_variables(variables, "trial")
        return rollouts.errors(dynamics, own, rows, blanks)

    # As a sweep, so that every trial draws the same batches.
    members, horizon = (
        Members(sweep={"hypothesis": range(len(hypotheses))}),
        table.longest_run([train], min(horizon, 1 + len(validation) // _FEWEST_ROLLOUTS)),
    )
    rollouts = phases.Rollouts.of(dynamics, variables, table, train, horizon)
    phase = phases.rollout_phase(
        "trial", dynamics, rollouts, [train] * len(members), members, schedule, errors_of
    )
    each = [
        {
            "params": {"trial": variables["params"]},
            "constants": {"trial": fits[hidden]},
            "is_shown": {name: name not in hidden for name in names},
        }
        for hidden in hypotheses
    ]
    trained, _ = fit(Training(members.stack(each), [phase]), members)

    starts = spread(validation, _WINDOWS)
    score = jax.jit(jax.vmap(in_single_precision(errors_of), (None, 0, None)))
    whole, *others = np.asarray(score(rollouts, trained, starts), float)
    independent, found = min(len(starts), len(validation) / horizon), set[str]()
    weights = phases.weights(dynamics.space)
    for hidden, errors in zip(hypotheses[1:], others, strict=True):
        if hidden in presumed:
            rise = (errors - whole) @ weights
            noise = _SURE * rise.std() / np.sqrt(independent)
            matters = rise.mean() > max(_CLEARLY_WORSE * np.mean(whole @ weights), noise)
        else:
            matters = np.any(errors.mean(axis=0) > (1 + _ANY_WORSE) * whole.mean(axis=0))
        if not matters and not (found & set(AXES) and hidden[0] in AXES):
            found |= set(hidden)
    return [name for name in names if name in found - _turns_that_move(dynamics.space, found)]


def _has_effect(whole: linear_fit.Sample, without: linear_fit.Sample) -> bool:
    """Whether the views, or their products with any input, better a linear fit."""
    views = whole.inputs[:, (whole.inputs != without.inputs).any(axis=0)]
    plain, full = (np.column_stack([x.inputs, np.ones(len(views))]) for x in (without, whole))
    products = (views[:, :, None] * full[:, None]).reshape(len(views), -1)
    simple, *richer = (
        linear_fit.least_squares(x, whole.step)[1]
        for x in (plain, full, np.hstack([full, products]))
    )
    return bool(
        np.any(
            simple > (1 + _ANY_WORSE) * np.min(richer, axis=0) + _SLIGHT * whole.step.std(axis=0)
        )
    )


def _turns_that_move(space: Space, hidden: set[str]) -> set[str]:
    """The views of the orientation that must be seen, as a turn would change a place that is."""
    place = space.columns.position.columns if space.columns.position else ()
    seen = [axis for axis, column in zip(AXES, place, strict=False) if str(column) not in hidden]
    if space.columns.dimensions == 2:
        return {"heading"} if seen else set()
    kept = {*seen, *(set(AXES) - hidden)}
    return set(AXES) if len(kept) > 1 else kept


def _hypotheses(names: list[str]) -> list[tuple[str, ...]]:
    """Each view alone. Two axes tell the third, so those go together: all, or all but one."""
    turns = [AXES, *(tuple(a for a in AXES if a != kept) for kept in AXES[::-1])]
    return [(name,) for name in names if name not in AXES] + turns * (AXES[0] in names)


def in_words(space: Space, symmetries: Sequence[str], names: Sequence[str]) -> str:
    """`names` are those of the columns, if they have any."""
    turns = {"heading": "the heading"} if "heading" in symmetries else {}
    if len(seen := [name for name in AXES if name not in symmetries]) <= 1:
        turns = {"": f"a turn about the world's {seen[0][0]} axis" if seen else "the orientation"}
    starting = {str(part.columns[0]): part for part in space.columns.each("angle")}
    things = [
        starting[name].named(names)
        if name in starting
        else names[int(name)]
        if names
        else f"column {name}"
        for name in symmetries
        if name.isdecimal()
    ]
    things += [
        *turns.values(),
        *["the columns that never change in an episode"] * (STILL in symmetries),
    ]
    if not things:
        return "The dynamics depend on every coordinate."
    listed = " or ".join(filter(None, [", ".join(things[:-1]), things[-1]]))
    return f"The dynamics do not depend on {listed}."
