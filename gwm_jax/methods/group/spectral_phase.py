"""Spectral initialisation: what the group model takes from the data before its main phase."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax import losses
from gwm_jax.data import scaling
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat
from gwm_jax.errors import InputError
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import choice
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.linear.circles import action_gain
from gwm_jax.mapping.modes import EXACT
from gwm_jax.mapping.slips import Slips
from gwm_jax.methods.group import spectral_init, walls
from gwm_jax.methods.group.network import GroupNetwork
from gwm_jax.methods.group.spectral_init import Initialisation
from gwm_jax.nets.encoders import ScanEncoder
from gwm_jax.training.members import Members
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import Pool, pools

_LOG = logging.getLogger(__name__)
_BATCH = 128
_LAST_RATE = 0.05  # of the first
_DECAY = 0.1  # of the weights


class Findings(NamedTuple):
    """What the first seed's training rows show. Training takes it up, to solve nothing twice."""

    table: Dataset | None = None  # preprocessed, if it fits in memory; with any slips as moves
    rows: np.ndarray | None = None
    mapped: Mapped | None = None
    slips: Slips | None = None
    original: Dataset | None = None  # the data that the `table` was made from


class Targets(NamedTuple):
    """One seed's map, as a training step reads it."""

    frames: Pool  # those that have a place
    point: np.ndarray  # (F, size)
    is_placed: np.ndarray  # (F,)
    is_fitted: np.ndarray  # (size,)
    is_robust: np.ndarray  # some places may be far off

    def error(self, space: LatentGroup, point: jax.Array, frames: jax.Array) -> jax.Array:
        """The mean distance of points (B, size) from the places of their frames (B,)."""
        is_known = self.is_fitted & jnp.asarray(self.is_placed)[frames, None]
        target = jnp.where(is_known, jnp.asarray(self.point)[frames], jax.lax.stop_gradient(point))
        return jnp.mean(losses.anchor(space, point, target, robust=self.is_robust))


def targets(
    network: GroupNetwork,
    table: Dataset,
    train: Sequence[np.ndarray],
    initials: Sequence[Initialisation],
) -> list[Targets]:
    is_embedded, exp = network.space == network.group.embedded(), jax.jit(network.space.exp)
    known = [
        np.intersect1d(table.states(rows), np.flatnonzero(found.is_placed))
        for rows, found in zip(train, initials, strict=True)
    ]
    return [
        Targets(
            pool,
            np.asarray(exp(found.place)),
            found.is_placed,
            found.is_fitted if is_embedded else _angles(network, found),
            np.array(found.is_closed and not found.is_exact),
        )
        for pool, found in zip(pools(known), initials, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class SpectralInit:
    """Finds the poses by linear algebra, and fits the encoder to them for some `steps`.

    Attributes:
        steps: 0 leaves everything to a random start.
        learning_rate: that of those steps, or 0 for the main phase's.
        constant_turns: keep a turn as it was found, even if it is inexact.
        read_rings: read an angle off observations that hold its cosine and sine.
        loop_closure: lay out positions too, and circles that are no linear function of features.
        unrolls: give the map to a plain latent as well, with each angle as a number.
    """

    steps: int = 200
    learning_rate: float = 0.0
    constant_turns: bool = False
    read_rings: bool = False
    loop_closure: bool = False
    unrolls: bool = False

    def initialisations(
        self,
        network: GroupNetwork,
        table: Dataset,
        train: Sequence[np.ndarray],
        moves: np.ndarray,
        found: Findings,
    ) -> list[Initialisation]:
        """Each seed's, from its training rows alone."""
        group, wanted = network.group, len(spectral_init.circle_steps(network.group))
        blank = spectral_init.blank(group, table, moves)
        if not self.steps:
            return [blank] * len(train)

        closes = self.loop_closure and network.space == group.embedded()

        def find(rows: np.ndarray) -> Initialisation:
            mapped = None
            if closes:
                is_solved = found.mapped and np.array_equal(rows, found.rows)  # type: ignore[arg-type]
                mapped = (
                    found.mapped
                    if is_solved
                    else choice.of_rows(table, rows, group, original=found.original)
                )
            given = rows, moves, self.read_rings
            if mapped and (closed := spectral_init.by_map(mapped, group, *given, self.unrolls)):
                fits = closed.attempts and len(closed.attempts.start) <= network.map_size
                return closed if fits else closed._replace(attempts=None)
            return spectral_init.by_linear_search(group, table, *given) if wanted else blank

        distinct = {rows.tobytes(): rows for rows in train}  # a sweep's seeds share their splits
        solved = {key: find(rows) for key, rows in distinct.items()}
        initials = [solved[rows.tobytes()] for rows in train]
        searched = [each for each in initials if not each.is_closed]
        counts = [each.is_found.sum() + each.readout.any(axis=0).sum() // 2 for each in searched]
        if short := sum(count < wanted for count in counts):
            _LOG.warning(
                "For %d of %d seeds the data shows fewer circles than the latent's %d. The rest "
                "start at random; check the latent, or add --restarts.",
                *(short, len(initials), wanted),
            )
        return initials

    def variables(
        self, network: GroupNetwork, table: Dataset, rows: np.ndarray, found: Initialisation
    ) -> Variables:
        """One seed's values for those of the network's variables that the data settles."""
        turns = (found.steps[:, found.is_found] != 0).any(axis=1)
        limits = {
            "moves": found.moves,
            # Unless every action turns, a turn is most readable if it leaves the rest alone.
            "rests": np.outer(turns & ~turns.all(), ~found.is_found),
            # InfoNCE gains by stretching a turn, so one that the data has pinned down is kept.
            "learns": ~(
                (found.residual < EXACT)
                | (found.is_found & found.steps.any(axis=0) & self.constant_turns)
            ),
        }
        is_rolled = isinstance(network.encoder, ScanEncoder) and network.encoder.is_all_round
        rescale = scaling.alike if is_rolled else scaling.centred
        values = {"rescale_obs": rescale(table, rows), "limits": limits}
        params: Variables = {"gains": found.steps}
        values |= _map_constants(network, found)
        if self.read_rings:
            # The network reads the rescaled vector.
            centre, gain = (values["rescale_obs"][name] for name in ("centre", "gain"))
            weights = found.readout[:-1] / np.where(gain > 0, gain, np.inf)[:, None]
            bias = found.readout[-1] + centre @ found.readout[:-1]
            params["readout"] = {"weights": weights, "bias": bias}
        if not table.actions.is_discrete:
            gain = action_gain(table.actions.amounts(table.action[rows]))
            values["rescale_action"] = {"centre": 0 * gain, "gain": gain}
        return jax.tree.map(
            lambda leaf: leaf.astype(np.float32), {"params": params, "constants": values}
        )

    def phase(
        self,
        network: GroupNetwork,
        optimizer: Optimizer,
        members: Members,
        table: Dataset,
        placed: Sequence[Targets],
    ) -> Phase[Dataset, Targets, tuple[jax.Array, jax.Array]]:
        """Fits the encoder to the map."""

        def loss(
            variables: Variables,
            batch: tuple[jax.Array, jax.Array],
            inputs: Inputs[Dataset, Targets],
            _: jax.Array,
        ) -> Outcome:
            (rows, key), own = batch, inputs.own
            obs = jnp.asarray(inputs.shared.frames[rows])
            point, carried = network.training_points(variables, obs, 0.0, key)
            return Outcome(own.error(network.space, point, rows), {}, carried)

        rate = self.learning_rate or optimizer.learning_rate
        return Phase(
            name="spectral",
            steps=self.steps,
            trains=("encoder", "to_raw"),
            optimizer=optax.adamw(
                optax.cosine_decay_schedule(rate, self.steps, _LAST_RATE), weight_decay=_DECAY
            )
            if self.loop_closure
            else optax.adam(rate),
            inputs=lambda *_: Inputs(table, members.stack(placed)),
            sample=lambda key, x: (x.own.frames.draw(key, _BATCH), jax.random.fold_in(key, 1)),
            loss=loss,
            rate_factor=optimizer.rate_factor,
        )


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


def _angles(network: GroupNetwork, found: Initialisation) -> np.ndarray:
    """The coordinates of a point that the start decides, where each circle is one angle."""
    fitted = np.zeros(network.space.size, bool)
    wraps = [period is not None for period in network.space.periods]
    fitted[wraps] = found.is_found[spectral_init.circle_steps(network.group)]
    return fitted


def _map_constants(network: GroupNetwork, initial: Initialisation) -> Variables:
    """A map's extent and walls. Here a point, its raw form and its features are all the same."""
    space, values = network.space, {}
    if network.has_extent:
        units = {"raw": np.ones(space.raw_size), "features": np.ones(space.feature_size)}
        for unit in units.values():
            unit[np.flatnonzero(initial.is_position)] = max(initial.radius, 1)
        values["extent"] = units
    if network.map_size:
        values["walls"] = walls.constants(network.map_size, space.feature_size, initial)
    return values
