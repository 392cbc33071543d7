"""The online loop: collect an episode, train for a while, and repeat."""

import dataclasses
import itertools
from collections.abc import Iterator

from gwm_jax.data import Transitions
from gwm_jax.envs.episodes import Episode, join


@dataclasses.dataclass(frozen=True)
class Online:
    """So many `rounds` of one more episode each, after `warmup` episodes. With 0, data is fixed."""

    rounds: int = 0
    warmup: int = 20

    def buffer(self, stream: Iterator[Episode]) -> "ReplayBuffer":
        return ReplayBuffer(stream, self.warmup)


class ReplayBuffer:
    """Every episode so far. The environment is stepped only when a round asks for more.

    Episodes depend on their number alone, so a resumed run refills the buffer as it was.
    """

    def __init__(self, stream: Iterator[Episode], warmup: int) -> None:
        self._stream, self._warmup = stream, warmup
        self._episodes: list[Episode] = []

    def at(self, round_: int) -> Transitions:
        """The warm-up episodes, and one more for each round up to this one."""
        count = self._warmup + round_ + 1
        self._episodes += itertools.islice(self._stream, max(0, count - len(self._episodes)))
        episodes = self._episodes[:count]
        return join(iter(episodes), sum(len(episode.action) for episode in episodes))
