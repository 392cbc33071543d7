"""Going on from a trained group model, on data whose world may have changed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax import losses
from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import StepCoordinates, spread
from gwm_jax.methods.group import phases, walls
from gwm_jax.methods.group.hyperparameters import Hyperparameters
from gwm_jax.methods.group.loss import Guide
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.training.members import Members, of_member
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Round, Training

_FRAME_WEIGHT = 20.0
_ENCODER_ALONE = 0.3  # the share of the main phase
_SIGNIFICANT = 4.0  # standard errors by which a gain must be off, to be changed


class Frame(NamedTuple):
    """Keeps a latent's origin, axes and scale where an earlier model had them."""

    variables: Variables  # the earlier model's
    stops: np.ndarray  # (A,) the actions whose blocked moves the walls explain

    def guide(
        self, network: GroupNetwork, frames: jax.Array, obs: jax.Array, done: jax.Array
    ) -> Guide:
        earlier: Any = network.apply(self.variables, obs, method="point")

        def terms(z: jax.Array) -> dict[str, losses.Term]:
            return {"frame": losses.Term(lambda *_: drift(network, z, earlier), _FRAME_WEIGHT)}

        return Guide(True, terms)


def drift(network: GroupNetwork, z: jax.Array, earlier: jax.Array) -> jax.Array:
    """How far points (B, size) have moved together, in the ways that no other loss can see.

    Those are a change of the world's frame, one of the body's, and a linear map of the lines. Each
    point is otherwise free, so an error that a changed sensor has made can be mended.
    """
    space, group = network.space, network.group
    none = jnp.zeros(space.step_size)
    _, pull_back = jax.vjp(
        lambda a, b: space.move(space.compose(space.exp(a), earlier), b), none, none
    )
    squares = jnp.sum(jnp.square(jnp.stack(pull_back(space.difference(z, earlier) / len(z)))))
    lines = np.flatnonzero(np.logical_not(group.is_angular))
    now, then = (space.coordinates(each)[:, lines] for each in (z, earlier))
    now, then = (each - each.mean(axis=0) for each in (now, then))
    # The same spread and no turn. A regression on the earlier points would shrink by their errors.
    stretch, turn = now.T @ now - then.T @ then, now.T @ then - then.T @ now
    return squares + jnp.sum(stretch**2 + turn**2) / (len(z) * jnp.sum(then**2) + 1e-6)


def training(
    method: Hyperparameters, network: GroupNetwork, problem: Problem, start: Variables
) -> Training:
    """The gains are fitted again, then the main phase runs, and then any walls and heads."""
    problem, at = phases.tables(method, network, problem)
    (_, train), table = at(0)
    members, starts = problem.members, [of_member(start, n) for n in range(len(problem.members))]
    moves = [
        _Moves.of(network, own, table, spread(rows))
        for own, rows in zip(starts[:: members.restarts], train, strict=True)
    ]
    # A changed sensor leaves the mean turn round a circle as it is, but shrinks any other step.
    is_fitted = np.isin(range(network.group.step_size), StepCoordinates.of(network.group).circles)
    change = members.stack([each.change_of_gains() for each in moves])
    gains = start["params"]["gains"] + change * (is_fitted | problem.data.is_lattice)
    variables = start | {"params": start["params"] | {"gains": gains}}
    frames = [Frame(each.variables, each.stops(network)) for each in moves]
    main = phases.main(method, network, problem, at, frames, None)
    # Where states recur, least squares has found the gains better than gradients would.
    fitted = ("readout",) if problem.data.is_lattice else ("readout", "gains")
    loss = functools.partial(_encoder_first, main.loss)
    main = dataclasses.replace(main, trains=(*phases.TRAINED, *fitted), loss=loss)
    last = functools.partial(at, problem.rounds - 1)
    later = [_walls_phase(network, members, last)] if network.map_size else []
    return Training(variables, [main, *later, *phases.heads(method, network, members, last)])


def _encoder_first(
    loss: Callable[..., Outcome], variables: Variables, batch: Any, inputs: Inputs, done: jax.Array
) -> Outcome:
    """Δ waits while the encoder mends, or it would learn the errors that a changed sensor makes."""
    waiting = jax.tree.map(
        lambda x: jnp.where(done < _ENCODER_ALONE, jax.lax.stop_gradient(x), x),
        {name: variables["params"][name] for name in ("step", "gains")},
    )
    return loss(variables | {"params": variables["params"] | waiting}, batch, inputs, done)


class _Moves(NamedTuple):
    """N transitions as one model sees them, with F features and steps of S coordinates."""

    variables: Variables
    start: np.ndarray  # (N, F)
    landing: np.ndarray  # (N, F) with no wall in the way
    error: np.ndarray  # (N, S) the step from there to where it did land
    action: np.ndarray  # (N, A) as the gains take it
    stays: np.ndarray  # (N,) the observation is as it was

    @classmethod
    def of(
        cls, network: GroupNetwork, variables: Variables, table: Dataset, rows: np.ndarray
    ) -> "_Moves":
        source, target = table.source[rows], table.target[rows]
        measure = functools.partial(_measured, network, jax.device_put(variables))
        arrays = in_blocks(measure, table.frames[source], table.action[rows], table.frames[target])
        return cls(variables, *arrays, source == target)  # type: ignore[call-arg]

    def change_of_gains(self) -> np.ndarray:
        """(A, S) by least squares. A gain that still fits is kept, as it may well be exact."""
        action, error = self.action[~self.stays], self.error[~self.stays]
        inverse = np.linalg.pinv(action.T.astype(float) @ action)
        change = inverse @ action.T @ error
        variance = np.sum((error - action @ change) ** 2, axis=0) / max(1, len(error) - len(change))
        is_off = change**2 > _SIGNIFICANT**2 * np.outer(np.diag(inverse), variance)
        return (change * is_off).astype(np.float32)

    def stops(self, network: GroupNetwork) -> np.ndarray:
        if not network.map_size:
            return np.zeros(self.action.shape[1], bool)
        leaves = walls.leaves_cell(self.variables["constants"]["walls"], self.start, self.landing)
        return self.action.T @ np.where(leaves, 1, -1) > 0


@functools.partial(jax.jit, static_argnums=0)
def _measured(
    network: GroupNetwork, variables: Variables, obs: jax.Array, action: jax.Array, after: jax.Array
) -> tuple[jax.Array, ...]:
    space, bound = network.space, network.bind(variables)
    z = bound.point(obs)
    landing = space.move(z, bound.delta(space.features(z), action)[0])
    error = space.log(space.compose(space.inverse(landing), bound.point(after)))
    amounts = bound.action_vector(action) * (1 if network.actions.dt is None else action[:, -1:])
    return space.features(z), space.features(landing), error, amounts


def _walls_phase(
    network: GroupNetwork, members: Members, last: Callable[[], tuple[Round, Dataset]]
) -> Phase:
    """No update: it records which moves the new data shows to be blocked."""

    def inputs(variables: Variables, _: int) -> Inputs:
        (data, train), table = last()
        tables = []
        for member in range(len(members)):
            own, rows = of_member(variables, member), train[member // members.restarts]
            moves = _Moves.of(network, own, table, spread(data.distinct(rows)))
            tables.append(
                walls.updated(own["constants"]["walls"], moves.start, moves.landing, moves.stays)
            )
        return Inputs((), jax.tree.map(lambda *leaves: np.stack(leaves), *tables))

    def record(variables: Variables, _: object, inputs: Inputs, done: jax.Array) -> Outcome:
        return Outcome(0 * done, {}, {"constants": variables["constants"] | {"walls": inputs.own}})

    return Phase(
        name="walls",
        steps=1,
        trains=("gains",),
        optimizer=optax.set_to_zero(),
        inputs=inputs,
        sample=lambda key, _: key,
        loss=record,
    )
