"""Random logs of other projects' worlds, each with its true state. Needs the `bench` extra."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gwm_jax as gwm

_Look = Callable[[Any, Any], np.ndarray]  # from the environment and its observation


def _collect(
    env: Any, steps: int, length: int, see: _Look, state: _Look, seed: int | None = None
) -> gwm.Transitions:
    """Episodes of at most `length` steps. With a `seed`, each has the same layout."""
    frames, states, rows = [], [], []  # type: ignore[var-annotated]
    env.action_space.seed(0)
    for episode in range(steps):
        obs = env.reset(seed=episode if seed is None else seed)[0]
        if seed is not None:  # MiniGrid: start anywhere
            env.unwrapped.np_random = np.random.default_rng(episode)
            env.unwrapped.place_agent()
        frames.append(see(env, obs)), states.append(state(env, obs))  # type: ignore[func-returns-value]
        for _ in range(min(length, steps - len(rows))):
            action = env.action_space.sample()
            obs, _, terminated, truncated, _ = env.step(action)
            rows.append((len(frames) - 1, action, episode))
            frames.append(see(env, obs)), states.append(state(env, obs))  # type: ignore[func-returns-value]
            if terminated or truncated:
                break
        if len(rows) == steps:
            break
    index, action, number = map(np.array, zip(*rows, strict=True))
    return gwm.Transitions(
        frames=np.array(frames),
        state=np.array(states),
        obs_index=index,
        next_index=index + 1,
        action=action,
        episode=number,
    )


def gymnasium_vectors(name: str, steps: int) -> gwm.Transitions:
    """Classic control, whose state Gymnasium keeps."""
    return gwm.World(name, transitions=steps).collect().replace(reward=None, terminal=None)


def pendulum_frames(steps: int) -> gwm.Transitions:
    """32-pixel frames. The state is (angle, speed)."""
    import gymnasium
    from PIL import Image

    env: Any = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    env.unwrapped.screen_dim = 128

    def see(env: Any, _: object) -> np.ndarray:
        env.unwrapped.last_u = None  # or the torque is drawn too
        return np.array(Image.fromarray(env.render()).resize((32, 32), Image.Resampling.BOX))

    return _collect(env, steps, 200, see, lambda env, _: env.unwrapped.state)


def reacher(steps: int) -> gwm.Transitions:
    """Reacher-v5's own observations. The state is both angles, and their speeds."""
    import gymnasium

    def state(env: Any, _: object) -> np.ndarray:
        return np.append(env.unwrapped.data.qpos[:2], env.unwrapped.data.qvel[:2])

    return _collect(gymnasium.make("Reacher-v5"), steps, 50, lambda _, obs: obs, state)


def minigrid(name: str, steps: int, actions: int = 3) -> gwm.Transitions:
    """One layout as a symbolic grid from above. The state is (heading, x, y)."""
    import gymnasium
    from minigrid.wrappers import FullyObsWrapper

    env: Any = FullyObsWrapper(gymnasium.make(name))
    env.action_space = gymnasium.spaces.Discrete(actions)

    def state(env: Any, _: object) -> np.ndarray:
        return np.array([env.unwrapped.agent_dir * math.pi / 2, *env.unwrapped.agent_pos])

    return _collect(env, steps, 100, lambda env, _: env.observation({})["image"], state, seed=0)
