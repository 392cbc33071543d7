"""Some rows of a log, made ready for a regression on their observations."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from gwm_jax.data.dataset import Dataset, first_seen_ids
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.thumbnails import flat_thumbnails
from gwm_jax.evaluation.geometry import spread

_ROWS = 3072  # that are read
_MOST_NUMBERS = 2**23  # in their observations
_ASKED = 512  # rows among them that are scored
_FEWEST_ROWS = 8
_PASSES = 20  # blocks of time, if there are fewer episodes
_ROWS_A_PASS = 16  # that are read, so that half as many are enough for a median
_BACKGROUND = 0.1  # the share of the variance from which the passes' own medians are worth a try


class View(NamedTuple):
    """The form in which observations (N, D) are fitted: less an offset, and in other colours."""

    offset: np.ndarray  # (N, D)
    palette: np.ndarray  # (N, C, C) for C channels

    @classmethod
    def plain(cls, x: np.ndarray, channels: int = 1) -> Self:
        return cls(np.zeros_like(x), np.tile(np.eye(channels, dtype=x.dtype), (len(x), 1, 1)))

    def of(self, x: np.ndarray) -> np.ndarray:
        return _recoloured(x - self.offset, self.palette)

    def undone(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.offset[rows] + _recoloured(y, np.linalg.inv(self.palette[rows]))


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """N rows, with each observation small, flat, less the `centre`, and times the `gain`."""

    rows: np.ndarray
    passes: np.ndarray  # (N,) episodes, or blocks of time
    before: np.ndarray  # (N, D)
    after: np.ndarray  # (N, D)
    hint: np.ndarray  # (N, D) the observation before; or where states recur, the usual outcome
    median: np.ndarray  # (N, D) of its pass
    views: list[View]  # as they are; and perhaps without each pass's background and colours
    centre: np.ndarray  # (D,)
    gain: np.ndarray  # (D,)

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        """None if the log is too short, or nothing in it changes."""
        size, passes = flat_thumbnails(data, data.source[:1]).size, _passes(data)
        rows = _spread_over(passes, max(_FEWEST_ROWS, min(_ROWS, _MOST_NUMBERS // size)))
        earlier = data.source[np.where(data.continues[rows - 1], rows - 1, rows)]
        hint = _usual_outcome(data, rows) if data.is_lattice else earlier
        frames, at = np.unique([data.source[rows], data.target[rows], hint], return_inverse=True)
        small, passes = flat_thumbnails(data, frames), passes[rows]
        centre, is_binary = small.mean(axis=0), np.isin(small, (0, 1)).all(axis=0)
        before, after, hint = (small - centre).astype(np.float32)[at.reshape(3, -1)]
        # What no step changes, such as a goal's place, is nothing that the latent must hold.
        if len(rows) < _FEWEST_ROWS or not (changes := (before != after).any(axis=0)).any():
            return None
        median, own = _by_pass(before, passes, data.observations)
        whole, within = (np.mean((after - x) ** 2, axis=0) for x in (0, median))
        unit = np.where(is_binary, 1 / 2, np.sqrt(np.minimum(whole, within)))
        unit = unit if len(data.observations.shape) == 1 else np.ones_like(unit)
        gain = (changes / np.where(unit > 0, unit, np.inf)).astype(np.float32)
        views = [View.plain(after)]
        if within @ gain**2 < (1 - _BACKGROUND) * (whole @ gain**2):
            views.append(own._replace(offset=own.offset * gain))
        before, after, hint, median = (x * gain for x in (before, after, hint, median))
        return cls(rows, passes, before, after, hint, median, views, centre, gain)

    def split(self, scored: np.ndarray, shares_states: bool) -> tuple[np.ndarray, np.ndarray]:
        """Those of the N that are known, and those that are asked: `scored` ones, if there are any.

        Unless held-out rows share their states with the rest, no pass has some of each.
        """
        every = np.arange(len(self.rows))
        asked = np.flatnonzero(np.isin(self.rows, scored))
        if shares_states:  # a small world holds out too few rows to show a loss
            return every, spread(asked if len(asked) > _ASKED // 8 else every, _ASKED)
        asked = asked if len(asked) else every
        passes = np.unique(self.passes[asked])[: max(1, len(np.unique(self.passes)) // 4)]
        is_asked = np.isin(self.passes, passes)
        known = every if is_asked.all() else every[~is_asked]
        return known, spread(asked[is_asked[asked]], _ASKED)


def _passes(data: Dataset) -> np.ndarray:
    if data.episode is not None and (episode := first_seen_ids(data.episode)).max() >= _PASSES - 1:
        return episode
    return np.arange(len(data)) * _PASSES // len(data)


def _spread_over(passes: np.ndarray, count: int) -> np.ndarray:
    """About `count` rows, from so few passes that each has several."""
    sizes = np.bincount(passes)
    order = np.random.default_rng(0).permutation(len(sizes))
    kept = order[np.cumsum(np.minimum(sizes[order], _ROWS_A_PASS)) <= count]
    return spread(np.flatnonzero(np.isin(passes, kept if len(kept) else order)), count)


def _by_pass(
    x: np.ndarray, passes: np.ndarray, observations: ObservationFormat
) -> tuple[np.ndarray, View]:
    """The median (N, D) of each row's pass, and its own view. A short pass has neither."""
    channels = observations.image_shape[-1] if observations.is_image else 1
    median, view = np.zeros_like(x), View.plain(x, channels)
    for number in np.flatnonzero(np.bincount(passes) >= _ROWS_A_PASS // 2):
        at = passes == number
        view.offset[at] = median[at] = np.median(x[at], axis=0)
        if observations.is_image:
            view.offset[at], view.palette[at] = _backdrop(x[at], median[at], channels)
    return median, view


def _backdrop(frames: np.ndarray, median: np.ndarray, channels: int) -> View:
    """What lies behind the things that move in flat frames (N, D), and a palette for their colour.

    A slow body leaves a ghost in the median, so each pixel takes its value that is least like the
    body. The palette is a reflection, scaled to take the body's colour to (1, 0, ...).
    """
    skew = np.mean((frames - median).reshape(-1, channels) ** 3, axis=0)
    sign = np.resize(np.copysign(1, skew), frames.shape[1])
    backdrop, identity = sign * (sign * frames).min(axis=0), np.eye(channels)
    colour = (frames - backdrop).reshape(-1, channels).mean(axis=0)
    strength = np.linalg.norm(colour) or 1
    normal = colour / strength - identity[0]
    reflection = identity - 2 * np.outer(normal, normal) / (normal @ normal or 1)
    return View(backdrop, reflection / strength)


def _recoloured(x: np.ndarray, palette: np.ndarray) -> np.ndarray:
    if palette.shape[-1] == 1:  # a stack of such small products is slow
        return x * palette[:, 0]
    return (x.reshape(len(x), -1, palette.shape[-1]) @ palette).reshape(x.shape)


def _usual_outcome(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """The frame that most often follows each row's state and action."""
    pair = data.source.astype(np.int64) * data.actions.width + data.action
    alike = np.isin(pair, pair[rows])
    moves, counts = np.unique([pair[alike], data.target[alike]], axis=1, return_counts=True)
    moves = moves[:, np.lexsort((-counts, moves[0]))]
    return moves[1, np.searchsorted(moves[0], pair[rows])]
