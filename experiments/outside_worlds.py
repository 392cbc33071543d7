"""Random logs of other projects' worlds, each with its true state. Needs the `bench` extra."""

import contextlib
import importlib
import itertools
import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import gwm_jax as gwm
from experiments import recorders

_Look = Callable[[Any, Any], np.ndarray]  # from the environment and its observation


class Source(NamedTuple):
    """An environment, and how to observe and to start it."""

    env: Any
    see: _Look
    state: _Look
    reset: Callable[[Any, int], Any] = lambda env, seed: env.reset(seed=seed)[0]


def random_log(source: Source, steps: int, length: int, seed: int = 0) -> gwm.Transitions:
    """Episodes of at most `length` steps. A frame that recurs with its state is stored once."""
    env, see, state, reset = source
    frames, states, rows, numbers = [], [], [], {}  # type: ignore[var-annotated]

    def stored(obs: Any) -> int:
        frame, true = see(env, obs), np.array(state(env, obs), float)
        if (number := numbers.setdefault(frame.tobytes() + true.tobytes(), len(frames))) == len(
            frames
        ):
            frames.append(frame), states.append(true)  # type: ignore[func-returns-value]
        return number

    env.action_space.seed(seed)
    for episode in range(steps):
        now = stored(reset(env, seed * steps + episode))
        for _ in range(min(length, steps - len(rows))):
            action = env.action_space.sample()
            obs, _, terminated, truncated, _ = env.step(action)
            rows.append((now, now := stored(obs), action, episode))
            if terminated or truncated:
                break
        if len(rows) == steps:
            break
    return _log(frames, states, rows)


def _log(frames: list[Any], states: list[Any], rows: list[Any]) -> gwm.Transitions:
    before, after, action, number = map(np.array, zip(*rows, strict=True))
    return gwm.Transitions(
        frames=np.array(frames),
        state=np.array(states),
        obs_index=before,
        next_index=after,
        action=action,
        episode=number,
    )


def gymnasium_vectors(name: str, steps: int, seed: int = 0) -> gwm.Transitions:
    """Classic control, whose state Gymnasium keeps."""
    return (
        gwm.World(name, transitions=steps, seed=seed).collect().replace(reward=None, terminal=None)
    )


def pendulum_frames(steps: int, seed: int = 0) -> gwm.Transitions:
    return random_log(pendulum_source(), steps, 200, seed)


def pendulum_source() -> Source:
    """32-pixel frames. The state is (angle, speed)."""
    import gymnasium

    env: Any = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    env.unwrapped.screen_dim = 128

    def see(env: Any, _: object) -> np.ndarray:
        env.unwrapped.last_u = None  # or the torque is drawn too
        return np.array(Image.fromarray(env.render()).resize((32, 32), Image.Resampling.BOX))

    return Source(env, see, lambda env, _: env.unwrapped.state)


def acrobot_frames(steps: int, seed: int = 0) -> gwm.Transitions:
    """64-pixel frames. The state is both angles, and their speeds."""
    import gymnasium

    env: Any = gymnasium.make("Acrobot-v1", render_mode="rgb_array")
    env.unwrapped.SCREEN_DIM = 256

    def see(env: Any, _: object) -> np.ndarray:
        return np.array(Image.fromarray(env.render()).reduce(4))

    return random_log(Source(env, see, lambda env, _: env.unwrapped.state), steps, 500, seed)


def cart_pole_frames(steps: int, seed: int = 0) -> gwm.Transitions:
    """dm_control's swing-up at 64 pixels, with each action held for 4 steps.

    The state is the cart's place, and the pole's angle. The rail's ends are out of view.
    """
    os.environ.setdefault("MUJOCO_GL", "egl")
    suite, rng = importlib.import_module("dm_control.suite"), np.random.default_rng(seed)
    env = suite.load("cartpole", "swingup", {"random": seed})
    env.physics.model.vis.quality.shadowsize = 256
    frames, states, rows, length = [], [], [], 250
    for row in range(steps):
        if row % length == 0:
            env.reset()
            frames.append(env.physics.render(64, 64, 0))
            states.append(env.physics.data.qpos.copy())
        action = rng.uniform(-1, 1, 1).astype(np.float32)
        for _ in range(4):
            env.step(action)
        rows.append((len(frames) - 1, len(frames), action, row // length))
        frames.append(env.physics.render(64, 64, 0))
        states.append(env.physics.data.qpos.copy())
    return _log(frames, states, rows)


def reacher(steps: int, seed: int = 0) -> gwm.Transitions:
    """Reacher-v5's own observations. The state is both angles, and their speeds."""
    import gymnasium

    def state(env: Any, _: object) -> np.ndarray:
        return np.append(env.unwrapped.data.qpos[:2], env.unwrapped.data.qvel[:2])

    return random_log(
        Source(gymnasium.make("Reacher-v5"), lambda _, obs: obs, state), steps, 50, seed
    )


def point_maze(steps: int, seed: int = 0) -> gwm.Transitions:
    """OGBench's medium maze, from anywhere. The observation is the position."""
    import gymnasium
    import ogbench.locomaze  # noqa: F401  # which registers it

    def reset(env: Any, seed: int) -> np.ndarray:
        cells = np.random.default_rng(seed).choice(np.argwhere(env.unwrapped.maze_map == 0), 2)
        task = {"init_ij": tuple(cells[0]), "goal_ij": tuple(cells[1])}
        return env.reset(seed=seed, options={"task_info": task})[0]

    env = gymnasium.make("pointmaze-medium-v0", terminate_at_goal=False)
    return random_log(Source(env, lambda _, obs: obs, lambda _, obs: obs, reset), steps, 200, seed)


def taxi(steps: int, seed: int = 0) -> gwm.Transitions:
    return random_log(taxi_source(), steps, 200, seed)


def taxi_source() -> Source:
    """The state's number, one-hot. The true state is the taxi's row and column."""
    import gymnasium

    def state(env: Any, obs: int) -> np.ndarray:
        return np.array(list(env.unwrapped.decode(obs))[:2])

    one_hot = np.eye(500, dtype=np.uint8)
    return Source(gymnasium.make("Taxi-v4"), lambda _, n: one_hot[n], state)


def lake(steps: int, seed: int = 0) -> gwm.Transitions:
    """The slippery 8×8 FrozenLake, one-hot, from any safe cell. The state is (row, column)."""
    import gymnasium

    env: Any = gymnasium.make("FrozenLake8x8-v1")
    is_safe, one_hot = np.isin(env.unwrapped.desc.ravel(), (b"S", b"F")), np.eye(64, dtype=np.uint8)
    env.unwrapped.initial_state_distrib = is_safe / is_safe.sum()
    source = Source(env, lambda _, n: one_hot[n], lambda _, n: np.array(divmod(n, 8)))
    log = random_log(source, steps, 200, seed)
    return log.replace(terminal=~is_safe[log.next_obs.argmax(axis=1)])


def minigrid(
    name: str, steps: int, seed: int = 0, layout: int = 0, pixels: bool = False
) -> gwm.Transitions:
    return random_log(minigrid_source(name, layout, pixels), steps, 100, seed)


def minigrid_source(name: str, layout: int, pixels: bool = False, own_view: bool = False) -> Source:
    """One layout from above, as a symbolic grid or at 8 pixels a cell, or the agent's `own_view`.

    Episodes start anywhere reachable. The state is (heading, x, y). Only DoorKey has shut doors,
    and the actions that handle things.
    """
    import gymnasium
    import scipy.ndimage
    from minigrid.wrappers import FullyObsWrapper

    env: Any = FullyObsWrapper(gymnasium.make(name).unwrapped)
    room, has_key, seen = env.unwrapped, "DoorKey" in name, {}
    env.action_space = gymnasium.spaces.Discrete(6 if has_key else 3)

    def reset(env: Any, seed: int) -> None:
        env.reset(seed=layout)
        for thing in room.grid.grid:
            if thing and thing.type == "door" and not has_key:
                thing.is_open = True
        is_free = [not t or (t.type == "door" and t.is_open) for t in room.grid.grid]
        areas = scipy.ndimage.label(np.reshape(is_free, (room.height, room.width)).T)[0]
        rng = np.random.default_rng(seed)
        room.agent_pos = tuple(rng.choice(np.argwhere(areas == areas[tuple(room.agent_pos)])))
        room.agent_dir = int(rng.integers(4))

    def see(env: Any, _: object) -> np.ndarray:
        key = (*room.agent_pos, room.agent_dir, room.grid.encode().tobytes() if has_key else b"")
        if key not in seen and own_view:
            seen[key] = type(room).gen_obs(room)["image"]
        elif key not in seen:
            seen[key] = room.get_frame(False, 8) if pixels else env.observation({})["image"]
        return seen[key]

    def state(*_: object) -> np.ndarray:
        return np.array([room.agent_dir * math.pi / 2, *room.agent_pos])

    room.gen_obs = lambda: {}  # the agent's own view is slow to make at every step
    env.step = room.step
    return Source(env, see, state, reset)


def lidar(steps: int, seed: int = 0, layout: int = 0, twins: bool = False) -> gwm.Transitions:
    """Our lidar robot with uneven times, written to a CSV and read back.

    It holds each random command for about four steps. The state is (x, y, heading).
    """
    rng, rows = np.random.default_rng(seed), list[np.ndarray]()
    with gwm.World("lidar", plan=layout, jitter=0.4, twins=twins).make() as env:
        env.action_space.seed(seed)
        for episode in range(-(-steps // 500)):
            (obs, info), action = env.reset(seed=seed * steps + episode), env.action_space.sample()
            for _ in range(501):
                action = env.action_space.sample() if rng.random() < 0.25 else action
                rows.append(
                    np.r_[episode, 1000 * episode + info["time"], action, info["state"], obs]
                )
                obs, *_, info = env.step(action)
    names = ["episode", "t", "v", "w", "gt_x", "gt_y", "gt_heading", *(f"r{n}" for n in range(36))]
    columns = {"obs": "r*", "action": "v,w", "time": "t", "state": "gt_*"}
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/log.csv", rows, "%.4f", ",", header=",".join(names), comments="")
        return gwm.load_data(f"{folder}/log.csv", columns=columns)


def my_way_home(steps: int, seed: int = 0) -> gwm.Transitions:
    """ViZDoom's own scenario at 40×30 pixels. The state is (x, y, heading).

    An action is left, right or forward for 4 tics, and is drawn anew on half of the steps.
    """
    import vizdoom

    rng, frames, states, rows = np.random.default_rng(seed), [], [], list[Any]()
    game: Any = vizdoom.DoomGame()
    variable = vizdoom.GameVariable
    game.load_config(str(Path(vizdoom.scenarios_path, "my_way_home.cfg")))
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_available_game_variables([variable.POSITION_X, variable.POSITION_Y, variable.ANGLE])
    game.set_window_visible(False)
    game.set_seed(seed)

    def look() -> None:
        now = game.get_state()
        frames.append(np.array(Image.fromarray(now.screen_buffer).reduce(4)))
        states.append(now.game_variables * [1, 1, math.pi / 180])

    # The engine litters its working directory.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        game.init()
        with contextlib.closing(game):
            for episode in itertools.takewhile(lambda _: len(rows) < steps, itertools.count()):
                game.new_episode()
                look()
                action = rng.integers(3)
                while len(rows) < steps:
                    action = rng.integers(3) if rng.random() < 1 / 2 else action
                    game.make_action([int(n == action) for n in range(5)], 4)
                    if game.is_episode_finished():
                        break
                    look()
                    rows.append((len(frames) - 2, len(frames) - 1, action, episode))
    return _log(frames, states, rows)


def recorded(name: str, steps: int, seed: int = 0) -> gwm.Transitions:
    """stable-worldmodel's TwoRoom or Reacher at 64 pixels, from its own recorder.

    The state is the position, or the shoulder's and wrist's angles.
    """
    with tempfile.TemporaryDirectory() as folder:
        recorders.record(name, Path(folder, "log.h5"), steps, 64, seed * steps)
        columns = {"state": "qpos"} if name == "Reacher" else None
        data = gwm.load_data(Path(folder, "log.h5"), columns=columns)
        return data.replace(frames=data.frames[:], reward=None, terminal=None)


def noise(steps: int, seed: int = 0) -> gwm.Transitions:
    """One episode whose observations and actions are all unrelated."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(steps + 1, 8))
    return gwm.Transitions(obs=obs[:-1], next_obs=obs[1:], action=rng.integers(3, size=steps))
