"""Rolling out environments, and joining what they give into data sets."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.transitions import as_pairs

GOAL_KEYS = ("achieved_goal", "desired_goal")  # of a goal-conditioned observation


class Episode(NamedTuple):
    """T steps: T + 1 frames and states, and T of the rest."""

    frames: np.ndarray
    state: np.ndarray | None
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    categories: Mapping[str, Any]  # the arguments of `Transitions` that name them


def play(
    env: Any, actions: Iterable[Any] | Callable[[list[np.ndarray]], Iterable[Any]], **reset: Any
) -> Episode:
    """Resets `env` and takes `actions`, until they or the episode end.

    A function is given the list of frames, which grows between the actions that it yields.
    """
    frame, info = env.reset(**reset)
    frames, states, steps = [np.array(frame)], [info.get("state")], []
    is_batched = hasattr(env, "_take_all") and not callable(actions)
    actions, taken = itertools.tee(actions(frames) if callable(actions) else actions)
    outcomes = env._take_all(list(taken)) if is_batched else map(env.step, taken)
    for action, (frame, reward, terminated, truncated, info) in zip(actions, outcomes, strict=True):
        frames.append(np.array(frame))
        states.append(info.get("state"))
        steps.append((action, np.float32(reward), bool(terminated)))
        if terminated or truncated:
            break
    state = np.stack(states) if _are_alike(states) else None
    action, reward, terminal = map(np.array, zip(*steps, strict=True))
    return Episode(
        np.stack(frames), state, action, reward, terminal, getattr(env, "categories", {})
    )


def random_episode(env: Any, seed: int, number: int, length: int) -> Episode:
    """A random policy's episode, which depends on `seed` and `number` alone.

    It is uniform, unless the world has a `random_action` of its own.
    """
    start_seed, policy_seed = np.random.SeedSequence([seed, number]).generate_state(2).tolist()
    env.action_space.seed(policy_seed)
    if hasattr(env, "random_action"):
        return play(env, (env.random_action() for _ in range(length)), seed=start_seed)
    stored = getattr(env, "stored_action", lambda action: action)
    return play(env, [stored(env.action_space.sample()) for _ in range(length)], seed=start_seed)


def every_pair(env: Any) -> Transitions:
    """One transition for each state and action of a `FiniteEnv`."""
    pairs = list(itertools.product(env.states(), range(env.action_space.n)))
    steps = (play(env, [action], options={"state": state}) for state, action in pairs)
    return as_pairs(join(steps, len(pairs)).replace(episode=None))


def join(episodes: Iterator[Episode], transitions: int) -> Transitions:
    """The first `transitions` steps of `episodes`, in the frames layout."""
    kept: list[Episode] = []
    frames, count, filled = np.empty(0), 0, 0
    for episode in episodes:
        if not kept:
            # Untouched pages cost nothing, and filling in place never holds the frames twice.
            frames = np.empty((2 * transitions, *episode.frames.shape[1:]), episode.frames.dtype)
        length = min(len(episode.action), transitions - count)
        frames[filled : filled + length + 1] = episode.frames[: length + 1]
        state = None if episode.state is None else episode.state[: length + 1]
        steps = {n: getattr(episode, n)[:length] for n in ("action", "reward", "terminal")}
        kept.append(episode._replace(frames=frames[:0], state=state, **steps))
        count, filled = count + length, filled + length + 1
        if count == transitions:
            break
    _, states, actions, rewards, terminals, categories = zip(*kept, strict=True)
    number = np.repeat(np.arange(len(kept)), list(map(len, actions)))
    reward, terminal = np.concatenate(rewards), np.concatenate(terminals)
    has_task = reward.any() or terminal.any()
    return Transitions(
        frames=frames[:filled],
        obs_index=np.arange(count) + number,
        next_index=np.arange(count) + number + 1,
        action=np.concatenate(actions),
        reward=reward if has_task else None,
        terminal=terminal if has_task else None,
        episode=number,
        state=np.concatenate(states) if _are_alike(states, 1) else None,
        **categories[0],
    )


def _are_alike(states: Sequence[np.ndarray | None], axis: int = 0) -> bool:
    """Whether all are known and have one shape, from this axis on."""
    shapes = {None if state is None else np.shape(state)[axis:] for state in states}
    return len(shapes) == 1 and None not in shapes
