"""Which transitions are held out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gwm_jax.data import backgrounds
from gwm_jax.data.dataset import Dataset, first_seen_ids
from gwm_jax.errors import InputError

_FEW_EPISODES = 10
_TIME_BLOCKS = 20
_REDRAWS = 100


class Split(NamedTuple):
    """Row numbers of transitions, ascending. `copies` were held out, but are trained on too."""

    train: np.ndarray
    test: np.ndarray
    copies: int = 0


def infer_kind(data: Dataset) -> str:
    """The split under which held-out transitions are really new."""
    if data.scene is not None and len(np.unique(data.scene)) > 1:
        return "scenes"
    if data.states_recur:
        return "pairs"
    return runs_kind(data)


def runs_kind(data: Dataset) -> str:
    """The split that keeps long runs of steps whole."""
    has_many = data.episode is not None and len(np.unique(data.episode)) >= _FEW_EPISODES
    return "episodes" if has_many else "tail" if np.sum(~data.continues) < _FEW_EPISODES else "time"


@dataclasses.dataclass(frozen=True)
class Holdout:
    """The `share` of the data to hold out, the `kind` of whole units, and whether seeds agree."""

    share: float = 0.1
    kind: str = "auto"
    is_shared: bool = False
    trained_rows: int = 0  # at the log's start, which an earlier model has learned from

    def splits(
        self, data: Dataset, seeds: Sequence[int], shares: Sequence[float], **options: bool
    ) -> list[Split]:
        """The split of each of a run's seeds, with its own share."""

        @functools.cache
        def draw(share: float, seed: int) -> Split:
            split = draw_split(data, self.kind, share, seed, **options)
            if not self.trained_rows:
                return split
            seen = np.arange(self.trained_rows)
            is_seen = _have_copies(data, split.test, seen)
            return split._replace(
                train=np.union1d(split.train, split.test[is_seen]), test=split.test[~is_seen]
            )

        pairs = zip(seeds, shares, strict=True)
        return [draw(share, seeds[0] if self.is_shared else seed) for seed, share in pairs]


def draw_split(
    data: Dataset,
    kind: str,
    holdout: float,
    seed: int,
    *,
    growing: bool = False,
    keeps_copies: bool = False,
) -> Split:
    """Holds out the share `holdout` of pairs, episodes, scenes, blocks of time or runs' tails.

    A held-out transition with a copy among the training rows is in neither part, unless it
    `keeps_copies`: a filter needs whole runs, and to it the same view need not be the same state.
    A split that hides every use of an action, every ending or every reward is drawn again.

    With `growing`, each is held out with that probability instead of in that exact share, so that
    none changes sides when more data is appended.
    """
    if kind == "tail":
        return _split(data, _in_tails(data, holdout), keeps_copies)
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
    return _split(data, is_held[unit], keeps_copies)


def _in_tails(data: Dataset, share: float) -> np.ndarray:
    """(N,) the last `share` of each run, so that no chain of training rows is cut."""
    run = np.append(0, np.cumsum(~data.continues[:-1]))
    lengths = np.bincount(run)
    left = np.cumsum(lengths)[run] - np.arange(len(data))
    return left <= np.minimum(np.ceil(share * lengths - 1e-9), lengths - 1)[run]


def _split(data: Dataset, is_held: np.ndarray, keeps_copies: bool) -> Split:
    train, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    is_copy = _have_copies(data, held, train[: 0 if keeps_copies else None])
    return Split(train, held[~is_copy], int(is_copy.sum()))


def _have_copies(data: Dataset, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Whether each of `rows` has the same observations and action as one of `among`."""
    ends = data.source.astype(np.int64) * data.frames.shape[0] + data.target
    is_copy = np.isin(ends[rows], ends[among])
    both = np.append(rows[is_copy], among[np.isin(ends[among], ends[rows])])
    if len(both):
        ids = first_seen_ids(
            np.column_stack([data.source[both], data.target[both], data.action[both]])
        )
        is_copy[is_copy] = np.isin(ids[: is_copy.sum()], ids[is_copy.sum() :])
    return is_copy


def _can_be_learned(data: Dataset, is_train: np.ndarray) -> bool:
    """Whether training sees every action (and so every object), an ending and a reward."""
    has_actions = (
        not data.actions.is_discrete
        or np.bincount(data.action, is_train).astype(bool)[data.action].all()
    )
    wins = None if data.reward is None else data.reward > np.median(data.reward)
    events = [each for each in (data.terminal, wins) if each is not None]
    return bool(has_actions and all(each[is_train].any() == each.any() for each in events))


def _units(data: Dataset, kind: str) -> np.ndarray:
    if kind == "pairs":
        return data.pairs()
    if kind == "time":
        return np.arange(len(data)) * min(_TIME_BLOCKS, len(data)) // len(data)
    if kind == "scenes" and len(data.observations.shape) > 1:
        return backgrounds.layouts(data)
    key, labels = ("scene", data.scene) if kind == "scenes" else ("episode", data.episode)
    if labels is None:
        raise InputError(
            f"--split={kind} needs the array '{key}', which the data lacks. "
            "Add it, or use --split=pairs or --split=time."
        )
    return first_seen_ids(labels)
