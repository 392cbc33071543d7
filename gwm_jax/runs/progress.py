"""What a caller is told while a run trains, and the same for TensorBoard."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from gwm_jax.errors import needs_extra
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.members import Members


@dataclasses.dataclass(frozen=True, eq=False)
class Progress:
    """The state of a run after a chunk of updates. A member is one restart of one seed.

    Attributes:
        phase: the name of the phase that is running.
        step: the updates made in it.
        update: the updates made in all.
        losses: the chunk's mean of "total" and of each term, (members,).

    Example:
        >>> import gwm_jax as gwm
        >>> seen = []
        >>> run = gwm.train(gwm.World("passage"), steps=50, callback=seen.append)
        >>> seen[-1].phase, seen[-1].step, seen[-1].losses["total"].shape
        ('main', 50, (1,))
    """

    phase: str
    step: int
    update: int
    losses: dict[str, np.ndarray]
    _models: Callable[[], Sequence[WorldModel]] = dataclasses.field(repr=False)

    def models(self) -> Sequence[WorldModel]:
        """Each member's model as it then stood."""
        return self._models()


@contextlib.contextmanager
def tensorboard_writer(folder: Path, members: Members) -> Iterator[Callable[[Progress], None]]:
    """A callback that writes each loss as the scalar PHASE/TERM/MEMBER."""
    writer = summary_writer()(str(folder.absolute()))
    names = [
        "".join(f"{name}_{value:g}/" for name, value in swept.items())
        + f"seed_{seed}"
        + f"_restart_{n}" * (members.restarts > 1)
        for seed, swept in zip(members.seed_numbers, members.swept, strict=True)
        for n in range(members.restarts)
    ]

    def write(now: Progress) -> None:
        for term, values in now.losses.items():
            for name, value in zip(names, values, strict=True):
                writer.add_scalar(f"{now.phase}/{term}/{name}", value, now.update)

    with contextlib.closing(writer):
        yield write


def summary_writer() -> type:
    with needs_extra("tensorboard", "Writing for TensorBoard"):
        from tensorboardX import SummaryWriter
    return SummaryWriter
