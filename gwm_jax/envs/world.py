"""Worlds by name: the built-in ones, and Gymnasium's."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import inspect
import itertools
import logging
import numbers
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from gwm_jax.data import Transitions, load_data, save_data
from gwm_jax.data.limits import MAX_BYTES
from gwm_jax.data.loading import checked
from gwm_jax.data.transitions import as_pairs
from gwm_jax.envs import episodes as rollouts
from gwm_jax.envs.workers import exit_on_sigterm, in_order, kept_open
from gwm_jax.errors import InputError, needs_extra
from gwm_jax.files import cache_folder
from gwm_jax.progress import Bar

_LOG = logging.getLogger(__name__)
# Part of the name of cached data: raise it when a change alters what a seed collects.
_COLLECTOR_VERSION = 1
_STEPS_PER_TASK = 500


@dataclasses.dataclass(frozen=True)
class _Kind:
    env: str  # module.Class in this package, or empty for a Gymnasium id
    settings: Mapping[str, Any]  # its defaults for training
    paper: Mapping[str, Any]  # what the published preset adds
    episode_length: int = 50
    transitions: int | None = None  # None: one for each state and action
    is_slow: bool = False  # worth worker processes
    is_cached: bool = False


# Half of 21,000 episodes leaves 10,000 distinct candidates.
_OBJECT_WORLD: tuple[Any, ...] = ({"model": "howm", "holdout": 0.5}, {}, 10, 210_000)
_BODIES = {"vehicle": "SE2", "gimbal": "SO3", "drone": "SE3", "zoom": "Scale", "viewport": "Aff1"}
_KINDS = {
    "passage": _Kind("rings.Passage", {"latent": "S1"}, {"batch_size": 32}),
    "torus": _Kind("rings.Torus", {"latent": "S1xS1"}, {"batch_size": 32, "moves": "0:0 1:1"}),
    "minigrid": _Kind("grid_room.GridRoom", {"latent": "S1xR2"}, {"moves": "0:1,2 1:0"}),
    "vizdoom": _Kind(
        "doom_room.DoomRoom",
        {"latent": "S1xR2"},
        {"moves": "0:1,2 1:1,2 2:0 3:0"},
        episode_length=250,
        transitions=100_000,
        is_slow=True,
        is_cached=True,
    ),
    "shapes": _Kind("object_library.Shapes", *_OBJECT_WORLD),
    "rush_hour": _Kind("object_library.RushHour", *_OBJECT_WORLD),
    "cubes": _Kind("cubes.Cubes", *_OBJECT_WORLD),
    "tabletop": _Kind("tabletop.Tabletop", {"model": "rigid"}, {}, 100, 10_000),
    "lidar": _Kind("lidar.Lidar", {"latent": "SE2"}, {}, 500, 50_000),
    "polygon": _Kind("rings.Polygon", {}, {}),
    **{
        name: _Kind(f"bodies.{name.title()}", {"latent": latent}, {}, 25, 20_000)
        for name, latent in _BODIES.items()
    },
}
_REGISTERED = _Kind("", {"latent": "auto"}, {}, 200, 20_000, is_slow=True)


class World:
    """A world, and how much of it to collect. Needs the `envs` extra.

    Args:
        name: one of the worlds in docs/reference.md, or a Gymnasium id.
        transitions: the steps of a random policy to collect. By default, a world whose states can
            be listed gives each state-action pair once, ViZDoom 100,000 steps, the object worlds
            210,000 and any other 20,000.
        seed: the same seed gives the same data.
        workers: processes for a slow engine; 0 collects in this one. They are spawned, so a script
            that uses them needs `if __name__ == "__main__"`. They do not change the data.
        **options: for the environment, such as `size`. With a Gymnasium id, `keys` chooses among
            the entries of dictionary observations.
    """

    def __init__(
        self,
        name: str,
        *,
        transitions: int | None = None,
        seed: int = 0,
        workers: int = 0,
        **options: Any,
    ) -> None:
        for what, value, least in (
            ("transitions", transitions, 1),
            ("seed", seed, 0),
            ("workers", workers, 0),
        ):
            if value is not None and value < least:
                raise InputError(f"{what} is {value}; it must be at least {least}.")
        self.name = name.lower() if name.lower() in _KINDS else name
        self.seed, self.workers, self.options = seed, workers, options
        self._kind = _KINDS.get(self.name, _REGISTERED)
        if self._kind is _REGISTERED:
            self.make().close()  # so that a wrong name fails here
        self._is_sized = transitions is not None
        self.transitions = transitions or self._kind.transitions

    def __repr__(self) -> str:
        arguments = {"transitions": self.transitions, "seed": self.seed, **self.options}
        return (
            f"World({self.name!r}, {', '.join(f'{k}={v!r}' for k, v in sorted(arguments.items()))})"
        )

    def replace(self, **options: Any) -> "World":
        """Internal: the same world with these options of its environment changed."""
        how: dict[str, Any] = {
            "transitions": self.transitions if self._is_sized else None,
            "seed": self.seed,
            "workers": self.workers,
        }
        return World(self.name, **(how | self.options | options))

    def make(self) -> Any:
        """A new Gymnasium environment. Close it when done."""
        with needs_extra("envs", f"The world {self.name!r}"):
            if not self._kind.env:
                from gwm_jax.envs import registered

                return registered.make(self.name, self.options, list(_KINDS))
            module, name = self._kind.env.split(".")
            env = getattr(importlib.import_module(f"gwm_jax.envs.{module}"), name)
        known = inspect.signature(env).parameters
        if unknown := sorted(set(self.options) - set(known)):
            raise InputError(
                f"The world {self.name!r} has no option {unknown[0]!r}; it has {', '.join(known)}."
            )
        for option, value in self.options.items():
            usual = known[option].default
            if isinstance(usual, int | float) and not isinstance(value, numbers.Real | np.bool_):
                raise InputError(
                    f"The option {option} is {value!r}; give a number such as {usual}."
                )
        try:
            return env(**self.options)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{self!r} has an option of the wrong kind ({error}).") from error

    def collect(self, *, progress: bool = False) -> Transitions:
        """The data set: pairs for the small worlds, frames for images."""
        with self.make() as env:
            if self.transitions is None:
                return rollouts.every_pair(env)
            space = env.observation_space
            frame = space.sample() if self._kind.env else env.reset(seed=0)[0]
            if self.transitions * frame.nbytes * (1.1 if frame.ndim == 3 else 2) > MAX_BYTES:
                raise InputError(
                    f"{self.transitions} transitions pass the limit of {MAX_BYTES / 2**30:.0f} GiB "
                    "for a data set. Collect fewer."
                )
            if self._kind.env and hasattr(env, "collect"):
                return env.collect(self.transitions, self._kind.episode_length, self.seed)
        bar = Bar(total=self.transitions, desc="collect", disable=not progress or None)
        with bar, contextlib.closing(self._episodes(bar)) as episodes:
            data = rollouts.join(episodes, self.transitions)
        if self._kind is _REGISTERED:
            return checked(data, self.name)
        return data if self._kind.is_slow else as_pairs(data)

    def _episodes(self, bar: Bar | None = None) -> Generator[rollouts.Episode, None, None]:
        """Random episodes, without end."""
        if self.workers and self._kind.is_slow:
            count = -(-min(_STEPS_PER_TASK, self.transitions or 1) // self._kind.episode_length)
            with contextlib.closing(
                in_order(functools.partial(self._batch, count), self.workers)
            ) as batches:
                yield from _counted(itertools.chain.from_iterable(batches), bar)
        else:
            with exit_on_sigterm(), self.make() as env:
                yield from _counted((self._episode(env, n) for n in itertools.count()), bar)

    def _episode(self, env: Any, number: int) -> rollouts.Episode:
        return rollouts.random_episode(env, self.seed, number, self._kind.episode_length)

    def _batch(self, count: int, batch: int) -> list[rollouts.Episode]:
        env = kept_open(self.make)
        return [self._episode(env, batch * count + n) for n in range(count)]


def _counted(episodes: Iterator[rollouts.Episode], bar: Bar | None) -> Iterator[rollouts.Episode]:
    for episode in episodes:
        if bar is not None:
            bar.update(min(len(episode.action), bar.total - bar.n))
        yield episode


def settings(world: World, preset: str) -> dict[str, Any]:
    """The training settings that the world brings."""
    if world.name == "polygon":
        with world.make() as env:
            return {"latent": f"D{env.sizes[0]}"}
    return {**world._kind.settings, **(world._kind.paper if preset == "paper" else {})}


def has_chosen_size(world: World) -> bool:
    """Whether the user said how many transitions to collect."""
    return world._is_sized


def episode_length(world: World) -> int:
    """The most steps in one of the world's random episodes."""
    return world._kind.episode_length


def episode_stream(world: World) -> Generator[rollouts.Episode, None, None]:
    """The world's random episodes, collected one at a time on demand. Close it when done."""
    return world._episodes()


def cached_data(world: World, progress: bool = False) -> Transitions:
    """`world.collect()`, from the cache folder if the engine is slow and has run before."""
    if not world._kind.is_cached:
        return world.collect(progress=progress)
    name = hashlib.sha256(f"{_COLLECTOR_VERSION} {world!r}".encode()).hexdigest()[:16]
    path = cache_folder() / "data" / f"{world.name}-{name}.npz"
    if path.exists():
        _LOG.info("Reusing the data in %s", path)
        return load_data(path, assume={"checks": "off"})
    data = world.collect(progress=progress)
    if not path.exists():
        save_data(data, path)
    _LOG.info("Kept the data for reuse in %s", path)
    return data


def tour(world: World) -> Transitions | None:
    """A scripted episode that shows the world's geometry, if the world has one."""
    with exit_on_sigterm(), world.make() as env:
        if not world._kind.env or not hasattr(env, "tour"):
            return None
        start, actions = env.tour()
        return rollouts.join(
            iter([rollouts.play(env, actions, options={"state": start})]), len(actions)
        )
