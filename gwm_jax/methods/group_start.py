"""What the group model takes from the training data before any gradient step."""

import logging
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.config import Config
from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.table import Table
from gwm_jax.discovery import start
from gwm_jax.discovery.circles import action_gain
from gwm_jax.discovery.modes import EXACT
from gwm_jax.errors import InputError
from gwm_jax.methods import scaling
from gwm_jax.methods.base import by_member, rate_factor
from gwm_jax.models.group_network import GroupNetwork
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import pools

_LOG = logging.getLogger(__name__)


def parse_moves(text: str, actions: ActionFormat, step_size: int) -> np.ndarray:
    """(A, step_size) from text such as "0:1,2 1:0": action 0 moves only coordinates 1 and 2."""
    moves = np.ones((actions.width, step_size), bool)
    for entry in filter(None, re.split(r"[\s;]+", text)):
        label, colon, listed = entry.partition(":")
        coordinates = [name for name in listed.split(",") if name]
        if (
            not colon
            or label not in actions.labels
            or set(coordinates) - set(map(str, range(step_size)))
        ):
            raise InputError(
                f"moves has the entry {entry!r}. Write ACTION:COORDINATE,... with an action from "
                f"{', '.join(actions.labels)} and coordinates from 0 to {step_size - 1}."
            )
        moves[actions.labels.index(label)] = np.isin(range(step_size), list(map(int, coordinates)))
    if not moves.any(axis=0).all():
        raise InputError(
            f"moves={text!r} freezes coordinate {np.argmin(moves.any(axis=0))} for every action. "
            "Let one move it, or use a smaller latent."
        )
    return moves


def find_start(
    network: GroupNetwork, config: Config, table: Table, rows: np.ndarray, moves: np.ndarray
) -> start.Start:
    """One seed's spectral start, from its training `rows` alone."""
    if not config.spectral_steps or not start.circle_steps(network.group):
        return start.blank(network.group, table, moves)
    return start.find(network.group, table, rows, network.actions, moves, network.reads_rings)


def announce(network: GroupNetwork, config: Config, starts: list[start.Start]) -> None:
    """Warns if the spectral start left circles to a random start."""
    wanted = len(start.circle_steps(network.group))
    short = sum(
        found.is_found.sum() + found.readout.any(axis=0).sum() // 2 < wanted for found in starts
    )
    if config.spectral_steps and short:
        _LOG.warning(
            "For %d of %d seeds the data shows fewer circles than %s has. The rest start at "
            "random; check the latent, or add --restarts.",
            *(short, len(starts), network.group),
        )


def constants(
    config: Config, data: Indexed, table: Table, rows: np.ndarray, found: start.Start
) -> dict[str, dict[str, np.ndarray]]:
    """One seed's values for the network's "constants" collection."""
    turns = (found.steps != 0).any(axis=1)
    step = {
        "start": found.steps,
        "moves": found.moves,
        # Unless every action turns, a turn is most readable if it leaves the rest alone.
        "rests": np.outer(turns & ~turns.all(), ~found.is_found),
        # InfoNCE gains by stretching a turn, so one that the data has pinned down is kept.
        "learns": ~((found.residual < EXACT) | (found.is_found & config.constant_turns)),
    }
    values = {"rescale_obs": scaling.centred(table, rows), "step": step}
    if config.read_rings:
        # The network reads the rescaled vector.
        centre, gain = (values["rescale_obs"][name] for name in ("centre", "gain"))
        weights = found.readout[:-1] / np.where(gain > 0, gain, np.inf)[:, None]
        bias = found.readout[-1] + centre @ found.readout[:-1]
        values["readout"] = {"weights": weights, "bias": bias}
    if not data.actions.is_discrete:
        gain = action_gain(data.actions.amounts(table.action[rows]))
        values["rescale_action"] = {"centre": 0 * gain, "gain": gain}
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), values)


def fitting_phase(
    network: GroupNetwork,
    config: Config,
    table: Table,
    train: list[np.ndarray],
    starts: list[start.Start],
) -> Phase:
    """Fits the encoder's circles to the phases of the modes."""
    space = network.space
    known = [
        np.intersect1d(table.states(rows), np.flatnonzero(found.is_placed))
        for rows, found in zip(train, starts, strict=True)
    ]
    own = [
        (pool, found.place, found.is_fitted if config.embedded else _angles(network, found))
        for pool, found in zip(pools(known), starts, strict=True)
    ]

    def loss(variables: Variables, rows: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        _, place, is_fitted = inputs.own
        point: Any = network.apply(variables, inputs.shared[rows], 0.0, method="point")
        target = jnp.where(is_fitted, space.exp(place[rows]), jax.lax.stop_gradient(point))
        return Outcome(jnp.mean(space.distance(point, target, "squared")), {})

    return Phase(
        name="spectral",
        steps=config.spectral_steps,
        trains=("encoder", "to_raw"),
        optimizer=optax.adam(config.learning_rate),
        inputs=lambda *_: Inputs(table.frames, by_member(config, own)),
        sample=lambda key, inputs: inputs.own[0].draw(key, 128),
        loss=loss,
        rate_factor=rate_factor(config),
    )


def _angles(network: GroupNetwork, found: start.Start) -> np.ndarray:
    """The coordinates of a point that the start decides, where each circle is one angle."""
    fitted = np.zeros(network.space.size, bool)
    wraps = [period is not None for period in network.space.periods]
    fitted[wraps] = found.is_found[start.circle_steps(network.group)]
    return fitted
