"""PRAE (van der Pol et al. 2020) and the rotation model of Quessard et al. 2020."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.control.policy import Planner
from gwm_jax.data import scaling
from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.groups import Euclidean, LatentGroup
from gwm_jax.methods.base import Method, Traits, latent_group
from gwm_jax.methods.baselines.prae import PraeNetwork
from gwm_jax.methods.baselines.prae_planner import SoftValueIteration
from gwm_jax.methods.baselines.quessard import QuessardNetwork
from gwm_jax.methods.objective import Weights
from gwm_jax.methods.survey import Choice
from gwm_jax.nets.encoders import ImageSize, Preprocess
from gwm_jax.settings import Flat
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.problem import Problem, Training
from gwm_jax.training.samplers import Pool, pools

_NEGATIVES = 5
_PLAIN_ADAM = {"schedule": "constant", "weight_decay": 0.0, "clip": 0.0}
_Terms = dict[str, jax.Array]


class _Rewarded(NamedTuple):
    table: Dataset
    reward: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Baseline(Method):
    """One phase on a plain latent, with loss terms of its own."""

    traits: ClassVar[Traits] = Traits(reads_sweeps=True)
    _term_names: ClassVar[tuple[str, ...]]

    preset: str = "default"
    latent: str | LatentGroup = ""
    objective: Weights = Weights({})
    image: ImageSize = ImageSize()
    optimizer: Optimizer = Optimizer()
    steps: int = 2000
    batch_size: int = 64

    @abc.abstractmethod
    def _sample(self, key: jax.Array, related: "_Related") -> tuple[jax.Array, jax.Array]: ...

    def _space(self, actions: ActionFormat) -> Euclidean:
        group, name = latent_group(self.latent), type(self).__name__.lower()
        if not group.is_flat or group.step_size != group.size or not actions.is_discrete:
            raise InputError(f"{name} needs discrete actions and a latent such as R4.")
        if self.objective.losses.keys() - self._term_names:
            raise InputError(f"The losses of {name} are {', '.join(self._term_names)}.")
        return Euclidean(group.size)

    def _training(
        self,
        network: PraeNetwork | QuessardNetwork,
        problem: Problem,
        scale: Callable[[Dataset, np.ndarray], Variables],
        related: Callable[[Dataset], tuple[np.ndarray, np.ndarray]],
        terms: Callable[..., _Terms],
    ) -> Training:
        data, members = problem.data, problem.members
        if "reward" in self.objective.losses and data.reward is None:
            raise InputError("The loss 'reward' needs the array 'reward' in the data.")
        table = preprocessed_copy(data, jax.jit(network.preprocess))
        train = [data.distinct(r) if problem.split == "pairs" else r for r in problem.train]
        variables = problem.initial_variables(network)
        variables["constants"] = {"rescale_obs": members.stack([scale(table, r) for r in train])}
        reward = np.zeros(len(data)) if data.reward is None else data.reward
        shared = _Rewarded(table, reward.astype(np.float32))
        own = members.stack(_related(train, *related(table)))

        def loss(
            variables: Variables, batch: tuple[jax.Array, jax.Array], inputs: Inputs, _: jax.Array
        ) -> Outcome:
            values: _Terms = network.apply(variables, *inputs.shared, *batch, method=terms)  # type: ignore[assignment]
            weights = self.objective.weights(variables)
            return Outcome(jnp.asarray(sum(weights[n] * values[n] for n in weights)), values)

        main = Phase(
            name="main",
            steps=self.steps,
            trains=tuple(variables["params"]),
            optimizer=self.optimizer.over(self.steps),
            inputs=lambda *_: Inputs(shared, own),
            sample=lambda key, inputs: self._sample(key, inputs.own),
            loss=loss,
            rate_factor=self.optimizer.rate_factor,
        )
        return Training(variables, [main])

    def unread(self, observations: ObservationFormat) -> set[str]:
        return self.optimizer.unread() | self.image.unread(observations)


@dataclasses.dataclass(frozen=True)
class Prae(_Baseline):
    """ẑ' = z + A(z, a), with negatives from the same episode, and its own planner."""

    _term_names: ClassVar[tuple[str, ...]] = ("transition", "hinge", "reward")

    latent: str | LatentGroup = "R50"
    objective: Weights = Weights({"transition": 1.0, "hinge": 1.0})

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> PraeNetwork:
        preprocess = Preprocess.to_fit(observations, self.image)
        return PraeNetwork(self._space(actions), preprocess, actions.width)

    def training(self, network: PraeNetwork, problem: Problem) -> Training:  # type: ignore[override]
        episode = problem.data.episode
        if episode is None or problem.split == "pairs":
            episode = np.zeros(len(problem.data))
        return self._training(
            network, problem, scaling.centred, lambda _: (episode, episode), _prae_terms
        )

    def planner(self) -> Planner:
        return SoftValueIteration()

    def _sample(self, key: jax.Array, related: "_Related") -> tuple[jax.Array, jax.Array]:
        """Rows (B,), and negatives from their episodes."""
        first, second = jax.random.split(key)
        rows = related.pool.draw(first, self.batch_size)
        return rows, related.draw(second, jnp.tile(rows, (_NEGATIVES, 1)))[0]

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        losses = {**Prae.objective.losses, **({} if data.reward is None else {"reward": 1.0})}
        yield Choice({"losses": losses}, "These are its losses, with one for any rewards.")
        if self.preset == "paper":
            paper = _PLAIN_ADAM | {"steps": 9766, "batch_size": 1024, "learning_rate": 1e-3}
            yield Choice(paper, "The settings are the paper's.")


@dataclasses.dataclass(frozen=True)
class Quessard(_Baseline):
    """A rotation of a sphere for each action, learned by decoding walks of `horizon` steps."""

    _term_names: ClassVar[tuple[str, ...]] = ("reconstruction", "entanglement")

    latent: str | LatentGroup = "R4"
    objective: Weights = Weights({"reconstruction": 1.0})
    horizon: int = 5

    def network(self, observations: ObservationFormat, actions: ActionFormat) -> QuessardNetwork:
        preprocess = Preprocess.to_fit(observations, self.image)
        example = observations.canonical(np.zeros((1, *observations.shape), np.float32))
        size = jax.eval_shape(preprocess, example).size
        return QuessardNetwork(self._space(actions), preprocess, actions.width, size)

    def training(self, network: QuessardNetwork, problem: Problem) -> Training:  # type: ignore[override]
        return self._training(
            network, problem, scaling.unit_range, lambda t: (t.source, t.target), _quessard_terms
        )

    def _sample(self, key: jax.Array, related: "_Related") -> tuple[jax.Array, jax.Array]:
        """Rows (horizon, B) that follow each other in the training data, and which are real."""
        first, *rest = jax.random.split(key, self.horizon)
        rows = [related.pool.draw(first, self.batch_size)]
        is_real = [jnp.ones(self.batch_size, bool)]
        for each in rest:
            following, exists = related.draw(each, rows[-1])
            rows.append(following)
            is_real.append(is_real[-1] & exists)
        return jnp.stack(rows), jnp.stack(is_real)

    def defaults(self, data: Dataset, chosen: Flat) -> Iterator[Choice]:
        yield Choice({"losses": Quessard.objective.losses}, "This is its loss.")
        if self.preset == "paper":
            paper = _PLAIN_ADAM | {"steps": 3000, "batch_size": 16}
            yield Choice(paper, "The settings are the paper's.")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Related:
    """Training rows, and for each row of the data the span of them that is related to it."""

    pool: Pool
    first: jax.Array  # (N,)
    count: jax.Array  # (N,)

    def draw(self, key: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A related row for each of `rows`, and whether there was one."""
        offset = jax.random.randint(key, rows.shape, 0, self.count[rows])
        return self.pool.rows[self.first[rows] + offset], self.count[rows] > 0


def _related(train: Sequence[np.ndarray], has: np.ndarray, wants: np.ndarray) -> list[_Related]:
    """Row j is related to row i if has[j] == wants[i]."""
    ordered = [rows[np.argsort(has[rows], kind="stable")] for rows in train]
    result = []
    for pool, rows in zip(pools(ordered), ordered, strict=True):
        first, last = np.searchsorted(has[rows], wants), np.searchsorted(has[rows], wants, "right")
        span = np.array([np.minimum(first, len(rows) - 1), last - first], np.int32)
        result.append(_Related(pool, *span))
    return result


def _prae_terms(
    network: PraeNetwork, table: Dataset, reward: jax.Array, rows: jax.Array, negatives: jax.Array
) -> dict[str, jax.Array]:
    frames = jnp.vstack([table.source[rows], table.target[rows], table.source[negatives]])
    z = network.point(jnp.asarray(table.frames[frames.ravel()])).reshape(*frames.shape, -1)
    predicted, distance = network.predict(z[0], table.action[rows]), network.group.distance
    return {
        "transition": distance(predicted, z[1], "squared").mean(),
        "hinge": jax.nn.relu(1 - distance(z[1], z[2:], "squared") / 2).sum(axis=0).mean(),
        "reward": optax.l2_loss(network.reward(predicted)[:, 0], reward[rows]).mean(),
    }


def _quessard_terms(
    network: QuessardNetwork, table: Dataset, _: jax.Array, rows: jax.Array, is_real: jax.Array
) -> dict[str, jax.Array]:
    frames = jnp.asarray(table.frames[jnp.vstack([table.source[rows[0]], table.target[rows]])])
    z, rotations = [network.point(frames[0])], network.rotations()
    for action in table.action[rows]:
        z.append(jnp.matvec(rotations[action], z[-1]))
    wanted = jnp.clip(network.rescale_obs(frames), 0, 1).reshape(*frames.shape[:2], -1)
    errors = optax.sigmoid_binary_cross_entropy(network.decoder(jnp.stack(z)), wanted).mean(-1)
    squares = jnp.square(network.angles)
    return {
        "reconstruction": (errors[0] + jnp.sum(errors[1:] * is_real, axis=0)).mean() / len(rows),
        "entanglement": jnp.mean(squares.sum(axis=1) - squares.max(axis=1)),
    }
