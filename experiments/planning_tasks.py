"""Goals in OGBench's mazes, in grids and in the lidar robot's flat. No trial starts solved."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import gwm_jax as gwm
from experiments.outside_worlds import Source, random_log
from gwm_jax.control import Task, Trial

TRIALS = 100
_EPISODE_STEPS = 50
_ACTION_NOISE, _STITCH_CELLS = 0.5, 4
_METRES, _RADIANS = 0.3, math.radians(20)  # within which the robot has arrived


def _maze(name: str, **options: Any) -> Any:
    import ogbench.locomaze  # noqa: F401  # which registers it

    class Seeded(gymnasium.Wrapper):
        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            np.random.seed(seed)  # noqa: NPY002  # it draws starts, goals and teleports from this
            return self.env.reset(seed=seed, options=options)

    return Seeded(gymnasium.make(f"pointmaze-{name}-v0", **options))


def maze_log(name: str, kind: str, steps: int) -> gwm.Transitions:
    """OGBench's "stitch" or "navigate" data: its own oracle, with noise, heads for random cells."""
    env, rng = _maze(name, terminate_at_goal=False), np.random.default_rng(0)
    maze, length = env.unwrapped, 200 if kind == "stitch" else 1000
    cells = [tuple(cell) for cell in np.argwhere(maze.maze_map == 0)]
    # The cells that are no straight piece of corridor.
    corners = [
        (i, j)
        for i, j in cells
        if (up := maze.maze_map[[i - 1, i + 1], j]).sum() == 1
        or up.sum() + maze.maze_map[i, [j - 1, j + 1]].sum() != 2
    ]

    @functools.cache
    def oracle(here: tuple[int, int], goal: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        return maze.get_oracle_subgoal(maze.ij_to_xy(here), maze.ij_to_xy(goal))

    def pick(options: list[Any]) -> Any:
        return options[rng.integers(len(options))]

    places, actions = [], []
    for episode in range(-(-steps // length)):
        start = pick(cells)
        away = [cell for cell in cells if oracle(start, start)[1][cell] == _STITCH_CELLS]
        goal = pick((away or [start]) if kind == "stitch" else corners)
        task = {"task_info": {"init_ij": start, "goal_ij": goal}}
        places.append([env.reset(seed=episode, options=task)[0]])
        for _ in range(length):
            way = oracle(maze.xy_to_ij(maze.get_xy()), goal)[0] - maze.get_xy()
            way /= np.linalg.norm(way) + 1e-6
            actions.append(np.clip(way + rng.normal(0, _ACTION_NOISE, 2), -1, 1))
            obs, *_, info = env.step(actions[-1])
            places[-1].append(obs)
            if info["success"] and kind == "navigate":
                maze.set_goal(goal := pick(corners))
    walks = np.array(places, np.float32)
    before, after = walks[:, :-1].reshape(-1, 2), walks[:, 1:].reshape(-1, 2)
    return gwm.Transitions(
        obs=before,
        next_obs=after,
        action=np.array(actions, np.float32),
        episode=np.arange(len(actions)) // length,
        state=before,
        next_state=after,
    )


@dataclasses.dataclass(frozen=True)
class Maze(Task):
    """OGBench's five tasks, in turn, by its own rule of success."""

    name: str
    limit = 1000
    width = 20

    def make(self) -> Any:
        return _maze(self.name)

    def trials(self) -> list[Trial]:
        env, tasks = self.make(), [{"task_id": 1 + n % 5} for n in range(TRIALS)]
        return [Trial(env.reset(seed=n, options=t)[1]["goal"], n, t) for n, t in enumerate(tasks)]


class _Observed:
    """A source as an environment."""

    def __init__(self, source: Source) -> None:
        self.source, self.action_space, self.close = (
            source,
            source.env.action_space,
            source.env.close,
        )
        self._following: dict[tuple[bytes, int], tuple[np.ndarray, bool]] = {}

    def reset(self, seed: int, options: None = None) -> tuple[np.ndarray, dict[str, Any]]:
        return self.source.see(self.source.env, self.source.reset(self.source.env, seed)), {}

    def step(self, action: int) -> tuple[Any, ...]:
        obs, *rest = self.source.env.step(int(action))
        return self.source.see(self.source.env, obs), *rest

    def reachable(self, seed: int) -> list[tuple[np.ndarray, bool, list[int]]]:
        """Each state from this start, nearest first: whether it ends, and the actions to it."""
        start = self.reset(seed)[0]
        queue, seen = [(start, False, list[int]())], {start.tobytes()}
        for obs, has_ended, path in queue:
            for action in range(0 if has_ended else self.action_space.n):
                if (move := (obs.tobytes(), action)) not in self._following:
                    self.reset(seed)
                    after, _, ends, *_ = [self.step(each) for each in (*path, action)][-1]
                    self._following[move] = after, ends
                if (name := self._following[move][0].tobytes()) not in seen:
                    seen.add(name)
                    queue.append((*self._following[move], [*path, action]))
        return queue


@dataclasses.dataclass(frozen=True)
class Grid(Task):
    """Any state that can be reached from the start, by a search of the simulator itself."""

    source: Callable[[], Source]
    width = 20

    def make(self) -> _Observed:
        return _Observed(self.source())

    def trials(self) -> list[Trial]:
        env, rng, trials = self.make(), np.random.default_rng(0), []
        for seed in range(TRIALS):
            states = env.reachable(seed)
            goal, _, path = states[rng.integers(1, len(states))]
            trials.append(Trial(goal, seed, shortest=len(path)))
        return trials

    def log(self, steps: int) -> gwm.Transitions:
        """Random episodes that start in any reachable state, with any door open or thing moved."""
        env, rng = self.make(), np.random.default_rng(1)

        def reset(_: object, seed: int) -> None:
            paths = [path for _, has_ended, path in env.reachable(seed) if not has_ended]
            env.reset(seed)
            for action in paths[rng.integers(len(paths))]:
                env.step(action)

        return random_log(env.source._replace(reset=reset), steps, _EPISODE_STEPS, seed=1)

    def is_solved(self, trial: Trial, obs: np.ndarray, terminated: bool, info: Any) -> bool:
        return np.array_equal(obs, trial.goal_obs)


class _Room(gymnasium.Env[np.ndarray, Any]):
    """7 by 5 cells between walls. The actions turn left, turn right and go forward."""

    sizes = 7, 5, 4
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        self.state = np.random.default_rng(seed).integers(self.sizes)
        return self.seen(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        ahead = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)][self.state[2]]) * (action == 2)
        place = np.clip(self.state[:2] + ahead, 0, (6, 4))
        self.state = np.append(place, (self.state[2] + (1, -1, 0)[action]) % 4)
        return self.seen(), 0.0, False, False, {}

    def seen(self) -> np.ndarray:
        return np.concatenate([np.eye(n)[x] for n, x in zip(self.sizes, self.state, strict=True)])


def room_source() -> Source:
    return Source(_Room(), lambda _, obs: obs, lambda env, _: env.state)


def room_log(_: int) -> gwm.Transitions:
    """Two thirds of the room's state-action pairs, at random."""
    env, rng, rows = _Room(), np.random.default_rng(0), []
    for *state, action in np.ndindex(*env.sizes, 3):
        env.state = np.array(state)
        rows.append((env.seen(), action, env.step(action)[0]))
    kept = rng.permutation(len(rows))[: 2 * len(rows) // 3]
    obs, action, after = (np.array(column)[kept] for column in zip(*rows, strict=True))
    return gwm.Transitions(obs=obs, action=action, next_obs=after)


@dataclasses.dataclass(frozen=True)
class Flat(Task):
    """A pose with an inner wall between it and the start, given as one noisy scan."""

    layout: int
    limit = 200
    width = 50

    def make(self) -> Any:
        return gwm.World("lidar", plan=self.layout, jitter=0.4).make()

    def trials(self) -> list[Trial]:
        env, trials, seeds = self.make(), list[Trial](), iter(range(10**6))
        inner = env.walls[4:10]  # after the outline, and before the cupboards
        while len(trials) < TRIALS:
            start = env.reset(seed=(seed := next(seeds)))[1]["state"]
            scan, info = env.reset(seed=next(seeds))
            a, b = complex(*start[:2]), complex(*info["state"][:2])
            near, far = ((inner - a) / (b - a)).T
            at = (far.real * near.imag - near.real * far.imag) / (near.imag - far.imag)
            if np.any((near.imag * far.imag < 0) & (at > 0) & (at < 1)):
                trials.append(Trial(scan, seed, goal=info["state"]))
        return trials

    def is_solved(self, trial: Trial, obs: np.ndarray, terminated: bool, info: Any) -> bool:
        x, y, turn = info["state"] - trial.goal
        return math.hypot(x, y) < _METRES and abs(math.remainder(turn, math.tau)) < _RADIANS
