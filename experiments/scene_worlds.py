"""Worlds with a new layout in every episode: their logs, their tasks, and heading straight.

TwoRoom needs the `bench` extra.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

import gwm_jax as gwm

TRIALS = 100
_FIRST_TRIAL = 2 * 10**6  # its seed. Tuning saw only those below.
_PIXELS = 64
_ROOM_EPISODE = 60  # steps
_GRID_EPISODE = 300
_WALLS = ("wall.axis", "wall.thickness", "door.number", "door.size", "door.position")
_COLOURS = ("agent.color", "wall.color", "background.color")
_DOOR = 14  # the least half-width of a trial's widest door, in the simulator's 224 pixels
_INNER = (21, 203)  # where the agent can be
_AHEAD = ((1, 0), (0, 1), (-1, 0), (0, -1))


class TwoRoom(gymnasium.Wrapper[Any, Any, Any, Any]):
    """stable-worldmodel's, at 64 pixels. A seed's doors have the colour of its floor."""

    def __init__(self, has_colours: bool = False) -> None:
        from stable_worldmodel.envs.two_room.env import TwoRoomEnv

        super().__init__(TwoRoomEnv())
        self.room: Any = self.env
        self._varied = ("agent.position", "target.position", *_WALLS, *_COLOURS * has_colours)
        self.observation_space = gymnasium.spaces.Box(0, 255, (_PIXELS, _PIXELS, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`options` may give another `layout`'s seed."""
        room, layout = self.room, (options or {}).get("layout", seed)
        vars(room).pop("_wall_and_door_masks", None)
        room.reset(seed=layout, options={"variation": self._varied})
        # It would draw the same walls at every step.
        room._wall_and_door_masks = functools.cache(room._wall_and_door_masks)
        space = room.variation_space
        space["door"]["color"].set_value(space["background"]["color"].value)
        if layout != seed:
            room.variation_space["agent"]["position"].seed(seed)
            room.agent_position[:] = room.agent_position.new(space["agent"]["position"].sample())
        return self.seen(room.agent_position), {"state": room.agent_position.numpy().copy()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        *_, success, _, _ = self.room.step(action)
        place = self.room.agent_position
        return self.seen(place), 0.0, False, False, {"state": place.numpy(), "success": success}

    def seen(self, place: Any) -> np.ndarray:
        frame = self.room._render_frame(place).numpy().transpose(1, 2, 0)
        return np.array(Image.fromarray(frame).resize((_PIXELS,) * 2, Image.Resampling.BILINEAR))

    def layout(self) -> bytes:
        return self.room._wall_and_door_masks()[0].numpy().tobytes()

    def trial(self, seed: int) -> gwm.control.Trial | None:
        """If a door is wide enough, and the goal is in the other room."""
        room, across = self.room, 1 - self.room.wall_axis
        low, high = (
            (room.door_positions + sign * room.door_sizes).clip(*_INNER) for sign in (-1, 1)
        )
        start, goal = (
            x[across] - room.WALL_CENTER for x in (room.agent_position, room.target_position)
        )
        is_clear = abs(goal) > room.wall_thickness / 2 + 7 and start * goal < 0
        is_inside = (room.target_position.clip(*_INNER) == room.target_position).all()
        if not (is_clear and is_inside and (high - low).max() >= _DOOR):
            return None
        return gwm.control.Trial(self.seen(room.target_position), seed)

    def straight(self) -> np.ndarray:
        way = (self.room.target_position - self.room.agent_position).numpy()
        return way / np.abs(way).max()


class Grid(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A MiniGrid world from above. Only DoorKey has the actions that handle things."""

    def __init__(self, name: str, view: str, goal: str = "own") -> None:
        super().__init__(gwm.World(f"MiniGrid-{name}-v0", view=view, max_steps=10**4).make())
        self.room: Any = self.unwrapped
        self.action_space = gymnasium.spaces.Discrete(6 if "DoorKey" in name else 3)
        self._has_own_goal = goal == "own"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """With another `layout`'s seed among the `options`, the agent starts anywhere."""
        obs, info = self.env.reset(seed=(layout := (options or {}).get("layout", seed)))
        self._steps = self._steps_to()
        poses, rng = list(self._steps), np.random.default_rng(seed)
        self.goal = poses[rng.integers(1, len(poses))]
        if self._has_own_goal:
            kinds = np.array([thing and thing.type for thing in self.room.grid.grid])
            self.goal = (*divmod(int(np.argmax(kinds == "goal")), self.room.width)[::-1], 0)
        return (obs, info) if layout == seed else self._placed(poses[rng.integers(len(poses))])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, ended, timed_out, info = self.env.step(action)
        success = float(reward) > 0 if self._has_own_goal else self._pose() == self.goal
        return obs, reward, ended, timed_out, info | {"success": success}

    def layout(self) -> bytes:
        return self.room.grid.encode().tobytes()

    def trial(self, seed: int) -> gwm.control.Trial:
        shortest = math.nan if self._has_own_goal else self._steps[self.goal]
        return gwm.control.Trial(self._placed(self.goal)[0], seed, shortest=shortest)

    def straight(self) -> int:
        """Forward if that comes nearer, and else a turn."""
        *place, heading = self._pose()
        way = np.subtract(self.goal[:2], place)
        ahead = self.room.grid.get(*self.room.front_pos)
        return 2 if way @ _AHEAD[heading] > 0 and not (ahead and ahead.type == "wall") else 1

    def _pose(self) -> tuple[int, ...]:
        return (*map(int, self.room.agent_pos), int(self.room.agent_dir))

    def _placed(self, pose: tuple[int, ...]) -> tuple[Any, dict[str, Any]]:
        self.room.agent_pos, self.room.agent_dir = pose[:2], pose[2]
        obs = self.env.get_wrapper_attr("observation")(None)
        return obs, {"state": self.room.state}

    def _steps_to(self) -> dict[tuple[int, ...], int]:
        """Breadth first, from the agent's pose over empty cells."""
        steps = {(first := self._pose()): 0}
        for x, y, heading in (queue := [first]):
            dx, dy = _AHEAD[heading]
            onward = [(x, y, (heading + 1) % 4), (x, y, (heading - 1) % 4)]
            onward += [(x + dx, y + dy, heading)] * (self.room.grid.get(x + dx, y + dy) is None)
            for pose in onward:
                if pose not in steps:
                    steps[pose] = steps[x, y, heading] + 1
                    queue.append(pose)
        return steps


def random_log(
    env: Any, steps: int, seed: int, layouts: int = 0
) -> tuple[gwm.Transitions, set[bytes]]:
    """And its layouts. By default each episode has its own, and starts where the world puts it."""
    length = _ROOM_EPISODE if isinstance(env, TwoRoom) else _GRID_EPISODE
    frames, states, rows, seen = [], [], list[tuple[Any, ...]](), set()
    env.action_space.seed(seed)
    for episode in itertools.takewhile(lambda _: len(rows) < steps, itertools.count()):
        options = {"layout": 10**5 * (seed + 5) + episode % layouts} if layouts else None
        obs, info = env.reset(seed=10**5 * seed + episode, options=options)
        seen.add(env.layout())
        frames.append(obs)
        states.append(info["state"])
        for _ in range(min(length, steps - len(rows))):
            obs, reward, ended, _, info = env.step(action := env.action_space.sample())
            rows.append((len(frames) - 1, len(frames), action, reward, ended, episode))
            frames.append(obs)
            states.append(info["state"])
            if ended:
                break
    names = "obs_index", "next_index", "action", "reward", "terminal", "episode"
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return gwm.Transitions(frames=np.array(frames), state=np.array(states), **columns), seen


@dataclasses.dataclass
class NewLayouts(gwm.control.Task):
    """Trials in layouts that are not among the `known` ones. `left_out` counts those that were."""

    maker: Any  # of the environment
    known: set[bytes]
    limit: int
    rewarded: np.ndarray | None = None  # the training log's best-rewarded frames, as the goal
    count: int = TRIALS
    left_out: int = 0
    width: int = 10

    def make(self) -> Any:
        return self.maker()

    def trials(self) -> list[gwm.control.Trial]:
        return self._trials

    @functools.cached_property
    def _trials(self) -> list[gwm.control.Trial]:
        trials = list(itertools.islice(self._drawn(), self.count))
        if self.rewarded is None:
            return trials
        return [each._replace(goal_set=self.rewarded, is_rewarded=True) for each in trials]

    def _drawn(self) -> Iterator[gwm.control.Trial]:
        env = self.make()
        for seed in range(_FIRST_TRIAL, _FIRST_TRIAL + 100 * self.count):
            env.reset(seed=seed)
            if env.layout() in self.known:
                self.left_out += 1
            elif trial := env.trial(seed):
                yield trial

    def is_solved(self, trial: Any, obs: Any, terminated: bool, info: dict[str, Any]) -> bool:
        return bool(info["success"])

    def straight(self) -> float:
        """The success in percent of heading straight for the goal, from the true state."""
        env, count = self.make(), 0
        for trial in self.trials():
            env.reset(seed=trial.seed)
            for _ in range(self.limit):
                *_, ended, _, info = env.step(env.straight())
                if ended or info["success"]:
                    break
            count += bool(info["success"])
        return 100 * count / len(self.trials())
