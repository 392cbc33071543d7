"""What a method is given to train on, and what it hands the trainer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from gwm_jax.blocks import in_single_precision, jit_for_one_use
from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.models.network import Network
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import Pool, pools

_ARRAYS = [
    "frames",
    "source",
    "target",
    "action",
    "continues",
    "reward",
    "terminal",
    "episode",
    "scene",
]
# So that a preprocessed copy goes to the devices as it is.
jax.tree_util.register_dataclass(
    Dataset,
    _ARRAYS,
    [each.name for each in dataclasses.fields(Dataset) if each.name not in _ARRAYS],
)


class Round(NamedTuple):
    """The data as it stands at some point of training, and the rows that each seed may see."""

    data: Dataset
    train: Sequence[np.ndarray]


class Batch(NamedTuple):
    """B transitions, as a `Network` takes them, and a key for any noise."""

    obs: jax.Array
    action: jax.Array
    next_obs: jax.Array
    key: jax.Array


class Training(NamedTuple):
    """Every member's initial variables, and the phases that they go through.

    The lowest loss at the end of the phase named "main" (or else the last) chooses among restarts.
    """

    variables: Variables
    phases: Sequence[Phase]


@dataclasses.dataclass(frozen=True)
class Problem:
    """The data, the rows of it that each seed may train on, and who trains."""

    members: Members
    split: str  # what is held out whole
    at: Callable[[int], Round]  # collects up to that round; fixed data has only round 0
    rounds: int = 1
    capacity: int = 0  # with several rounds, the most frames that any will have
    is_known: bool = False  # every round exists already, so one may be read ahead
    findings: Any = None  # those of `Method.prepare`

    @property
    def data(self) -> Dataset:
        """All the transitions, held-out ones included."""
        return self.at(0).data

    @property
    def train(self) -> Sequence[np.ndarray]:
        """For each seed, the rows of `data` that it may learn from."""
        return self.at(0).train

    def initial_variables(self, network: Network) -> Variables:
        """Fresh variables, as NumPy arrays with a leading axis of members."""
        data = self.data
        obs = data.read(data.source[:1])

        @jit_for_one_use
        @in_single_precision
        def initialise(key_data: jax.Array) -> Variables:
            key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
            return dict(network.init(key, obs, data.action[:1]))

        each = [jax.device_get(initialise(key)) for key in self.members.keys(stream=0)]
        variables = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
        swept = self.members.stack(jax.tree.map(np.float32, self.members.swept))
        return variables | ({"swept": swept} if swept else {})

    def phase(
        self,
        loss: Callable[[Variables, Batch], jax.Array],
        optimizer: optax.GradientTransformation,
        steps: int,
        batch_size: int = 64,
    ) -> Phase:
        """A main phase that lowers the mean of `loss(variables, batch)` on random training rows.

        It holds each distinct observation in memory, and trains every parameter.
        """
        table, rows = preprocessed_copy(self.data), self.members.stack(pools(self.train))

        def on_rows(
            variables: Variables, key: jax.Array, inputs: Inputs[Dataset, Pool], _: jax.Array
        ) -> Outcome:
            (which, noise), data = jax.random.split(key), inputs.shared
            rows = inputs.own.draw(which, batch_size)
            obs, next_obs = data.frames[data.source[rows]], data.frames[data.target[rows]]
            return Outcome(loss(variables, Batch(obs, data.action[rows], next_obs, noise)).mean())  # type: ignore[arg-type]

        return Phase(
            name="main",
            steps=steps,
            optimizer=optimizer,
            inputs=lambda *_: Inputs(table, rows),
            sample=lambda key, _: key,
            loss=on_rows,
        )
