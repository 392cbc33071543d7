"""Which transitions are held out."""

import functools
from typing import NamedTuple

import numpy as np

from gwm_jax.config import Config
from gwm_jax.data.indexed import Indexed, first_seen_ids
from gwm_jax.errors import InputError

_FEW_EPISODES = 10
_TIME_BLOCKS = 20
_REDRAWS = 100


class Split(NamedTuple):
    """Row numbers of transitions, ascending."""

    train: np.ndarray
    test: np.ndarray


def infer_kind(data: Indexed) -> str:
    """The split under which held-out transitions are really new."""
    if data.scene is not None and len(np.unique(data.scene)) > 1:
        return "scenes"
    if _states_mostly_repeat(data):
        return "pairs"
    if data.episode is not None and len(np.unique(data.episode)) >= _FEW_EPISODES:
        return "episodes"
    return "time"


def splits_of(data: Indexed, config: Config) -> list[Split]:
    """The split of each of a run's seeds."""
    growing = bool(config.online_rounds)
    draw = functools.cache(functools.partial(draw_split, data, config.split, growing=growing))
    return [
        draw(
            swept.get("holdout", config.holdout), config.first_seed if config.shared_split else seed
        )
        for seed, swept in zip(config.seed_numbers, config.swept, strict=True)
    ]


def draw_split(
    data: Indexed, kind: str, holdout: float, seed: int, *, growing: bool = False
) -> Split:
    """Holds out the share `holdout` of whole pairs, episodes, scenes or blocks of time.

    A split that hides every use of an action, or every end of an episode, is drawn again.

    With `growing`, each is held out with that probability instead of in that exact share, so that
    none changes sides when more data is appended.
    """
    unit = _units(data, kind)
    rng = np.random.default_rng(seed)
    for _ in range(1 if growing else _REDRAWS):
        draws = rng.random(unit.max() + 1)
        count = max(1, round(holdout * len(draws))) if holdout else 0
        is_held = draws < holdout if growing else np.argsort(np.argsort(draws)) < count
        if _can_be_learned(data, ~is_held[unit]):
            break
    if is_held.all():
        raise InputError(
            f"--holdout={holdout} with --split={kind} leaves none of {len(draws)} to train on. "
            "Lower --holdout, choose another --split, or collect more data."
        )
    return Split(np.flatnonzero(~is_held[unit]), np.flatnonzero(is_held[unit]))


def _can_be_learned(data: Indexed, is_train: np.ndarray) -> bool:
    """Whether training sees every action (and so every object), and some episode's end."""
    has_actions = (
        not data.actions.is_discrete
        or np.bincount(data.action, is_train).astype(bool)[data.action].all()
    )
    ends = data.terminal
    return bool(has_actions and (ends is None or ends[is_train].any() == ends.any()))


def _units(data: Indexed, kind: str) -> np.ndarray:
    if kind == "pairs":
        return data.pairs()
    if kind == "time":
        return np.arange(len(data)) * min(_TIME_BLOCKS, len(data)) // len(data)
    key, labels = ("scene", data.scene) if kind == "scenes" else ("episode", data.episode)
    if labels is None:
        raise InputError(
            f"--split={kind} needs the array '{key}', which the data lacks. "
            "Add it, or use --split=pairs or --split=time."
        )
    return first_seen_ids(labels)


def _states_mostly_repeat(data: Indexed) -> bool:
    """Whether most moves touch a state that is left, or entered, more than once."""
    # Standing still is not a return to a state.
    moved = data.source != data.target
    source, target = data.source[moved], data.target[moved]
    size = data.frames.shape[0]
    repeats = (np.bincount(source, minlength=size) > 1) | (np.bincount(target, minlength=size) > 1)
    return not moved.any() or bool(np.mean(repeats[source] | repeats[target]) > 0.5)
