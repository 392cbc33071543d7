"""Objects with poses: K bodies in SE(2), whose dynamics depend on their relative poses."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.policy import Planner
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.evaluation.verdict import TOO_WRONG
from gwm_jax.methods.base import Method, Traits
from gwm_jax.methods.rigid import diagnostics, identification
from gwm_jax.methods.rigid.bodies import Bodies, Poses
from gwm_jax.methods.rigid.contacts import Contacts
from gwm_jax.methods.rigid.drives import Moves
from gwm_jax.methods.rigid.network import RigidNetwork
from gwm_jax.methods.rigid.pushing import Pushing
from gwm_jax.methods.survey import Choice, Prepared, Survey
from gwm_jax.report.summary import mean_and_spread
from gwm_jax.settings import Flat
from gwm_jax.training.devices import over_devices
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Training
from gwm_jax.training.samplers import Pool, pools

if TYPE_CHECKING:
    from gwm_jax.report.picture import Picture

_LOG = logging.getLogger(__name__)
# Each at first and at last. Below the smoothing, in paces, an error counts as its square. Squares
# keep the early model from settling on "nothing ever moves"; at last they would leave a drift.
_SMOOTHING = (1.0, 0.02)
_SOFTNESS = (0.05, 0.0015)  # the distance over which a contact sets in
_MOST_UNEXPLAINED = 0.1  # of the frames' squared difference from their background
_SCENERY_COST = 10.0  # the error, in paces over the log, that a post or a moved wall must save


class _Table(NamedTuple):
    before: Poses
    action: np.ndarray
    after: np.ndarray  # (N, K, 3)

    @classmethod
    def of(cls, network: RigidNetwork, moves: Moves, action: np.ndarray) -> Self:
        push = np.asarray(network.push(jnp.asarray(moves.pose), jnp.asarray(action)))
        last_push = push[moves.earlier] * (moves.earlier >= 0)[:, None, None]
        arrays = moves.pose, moves.last_step, last_push, np.ones(moves.pose.shape[:2])
        before = Poses._make(array.astype(np.float32) for array in arrays)
        return cls(before, action, moves.pose + moves.step)


@dataclasses.dataclass(frozen=True)
class Rigid(Method):
    """Each body's step is linear in the action, and then corrected by learned contacts.

    Training lowers the mean distance, in usual steps, between predicted and measured poses.
    docs/poses.md describes it. `bodies` records what was found.
    """

    traits: ClassVar[Traits] = Traits(reads_sweeps=True)

    bodies: str = ""
    pose_columns: str = ""
    relative: bool = True
    step_width: int = 32
    optimizer: Optimizer = Optimizer(learning_rate=1e-2, warmup=0.02, weight_decay=0.0, clip=0.3)
    steps: int = 12_000
    batch_size: int = 128

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        yield Choice({"queries": 500}, "Each scored frame takes a search for its bodies.")

    def prepare(self, survey: Survey) -> Prepared:
        """The bodies, their looks and their free motion, as the network's constants."""
        if survey.start is not None:
            return Prepared(survey.start.variables["constants"])
        if survey.data.observations.stack > 1 or survey.data.observations.image_part:
            raise InputError(
                "The model 'rigid' takes one frame or one state vector, and infers velocities "
                "itself. Leave out --stack, and choose one part with --columns=obs=NAME."
            )
        rows, choices = survey.common_rows()
        found = identification.identify(survey.data.subset(rows), self.pose_columns)
        _LOG.info(reason := f"Found {len(found.bodies)} bodies.")
        return Prepared(found.constants, [*choices, Choice({"bodies": str(found.bodies)}, reason)])

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> RigidNetwork:
        bodies = Bodies.parse(self.bodies)
        contacts = Contacts(bodies, self.step_width, self.relative)
        return RigidNetwork(bodies, identification.camera(observations, bodies), contacts, actions)

    def training(self, network: RigidNetwork, problem: Problem) -> Training:  # type: ignore[override]
        data, bodies, found = problem.data, network.group, problem.findings
        wanted = np.unique(np.concatenate(problem.train))
        rows, moves = identification.moves_of(data, wanted, bodies, found)
        # A row reads the step before it, which must be one of that seed's too.
        earlier = np.where(moves.earlier >= 0, rows[moves.earlier], rows)
        own = [np.flatnonzero(np.isin(rows, x) & np.isin(earlier, x)) for x in problem.train]
        each = [found | {"posts": identification.posts(bodies, moves.pose[x], found)} for x in own]
        variables = problem.initial_variables(network) | {"constants": problem.members.stack(each)}
        table = _Table.of(network.bind({"constants": each[0]}), moves, data.action[rows])
        inputs = Inputs(table, problem.members.stack(pools(own)))

        def loss(
            variables: Variables, rows: jax.Array, inputs: Inputs[_Table, Pool], done: jax.Array
        ) -> Outcome:
            z, action, after = jax.tree.map(lambda leaf: leaf[over_devices(rows)], inputs.shared)
            softness, smoothing = (
                first * (last / first) ** done for first, last in (_SOFTNESS, _SMOOTHING)
            )
            predicted: Poses = network.apply(variables, z, action, softness, method="predict")  # type: ignore[assignment]
            squares = bodies.squares(bodies.difference(predicted.pose, after))[
                :, bodies.is_yielding
            ]
            error = jnp.mean(jnp.sqrt(squares + smoothing**2) - smoothing)
            # Unchecked, Adam would also walk a wall that nothing touches onto the table.
            fixed = variables["params"]["contacts"]["fixed"]
            claimed = jnp.abs(fixed["strength"]).sum() + jnp.abs(fixed["own_shift"]).sum()
            scenery = _SCENERY_COST * claimed / inputs.own.length
            return Outcome(error + scenery, {"error": error, "scenery": scenery})

        phase = Phase(
            name="main",
            steps=self.steps,
            optimizer=self.optimizer.over(self.steps),
            inputs=lambda *_: inputs,
            sample=lambda key, inputs: inputs.own.draw(key, self.batch_size),
            loss=loss,
            rate_factor=self.optimizer.rate_factor,
        )
        return Training(variables, [phase])

    def planner(self) -> Planner:
        return Pushing()

    def diagnostics(self, trained: Trained) -> Metrics:
        return diagnostics.measure(trained)

    def defects(self, metrics: Metrics, seed: int) -> Iterator[str]:
        """A small body, or one that is seldom pushed, would be lost in the whole scene's error."""
        if (left := _unexplained(metrics, seed)) > _MOST_UNEXPLAINED:
            yield f"Its bodies leave {left:.0%} of what moves in the frames unexplained"
        errors, trivial = (
            np.array(metrics["body_errors"][name][seed], float) for name in ("error", "no_change")
        )
        for body in np.flatnonzero(~(errors <= TOO_WRONG * trivial) & (trivial != 0)):
            if np.isnan(share := errors[body] / trivial[body]):
                yield "No scored step shows every body"
                return
            yield f"Its error for body {body} is {share:.0%} of that of “no change”"

    def remedy(self, metrics: Metrics, seed: int, usual: str | None) -> str | None:
        if _unexplained(metrics, seed) > _MOST_UNEXPLAINED:
            return (
                "check that the camera looks down and stands still, and that the bodies are rigid"
            )
        return usual

    def notes(self, metrics: Metrics) -> Iterator[str]:
        for body, sentence in enumerate(metrics["bodies"]):
            error, trivial = (
                mean_and_spread([seed[body] for seed in metrics["body_errors"][name]], 2)
                for name in ("error", "no_change")
            )
            yield f"{sentence} Its error after a step is {error}; that of “no change” is {trivial}."

    def pictures(self, trained: Trained) -> "Iterable[Picture]":
        from gwm_jax.methods.rigid import pictures  # matplotlib takes a second to import

        return pictures.pictures(trained)

    def unread(self, observations: ObservationFormat) -> set[str]:
        unread = self.optimizer.unread() | {"bodies"}
        return unread | {"pose_columns"} if observations.is_image else unread


def _unexplained(metrics: Metrics, seed: int) -> float:
    shares = metrics["body_errors"].get("unexplained")
    return (shares[seed] or 0.0) if shares else 0.0
