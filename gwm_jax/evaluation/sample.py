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
_FAINTEST = 0.3  # the least contrast that a pixel is taken to have, over the usual one
_BACKGROUND = 0.1  # the share of the variance from which the passes' own medians are worth a try


class View(NamedTuple):
    """The form in which observations (N, D) are fitted: less an offset, and in other colours.

    Each pixel's C channels are reflected and scaled, so that its `contrast` becomes (1, 0, ...).
    """

    offset: np.ndarray  # (N, D)
    contrast: np.ndarray  # (N, D / C, C), or (N, 1, 1) if all are 1

    @classmethod
    def plain(cls, x: np.ndarray) -> Self:
        return cls(np.zeros_like(x), np.ones((len(x), 1, 1), x.dtype))

    def of(self, x: np.ndarray) -> np.ndarray:
        return _recoloured(x - self.offset, self.contrast, -1)

    def undone(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.offset[rows] + _recoloured(y, self.contrast[rows], 1)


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
        if data.observations.is_scan:  # the mark of no return would outweigh every true range
            small = small * (small < small.max())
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
    median, view, channels = np.zeros_like(x), View.plain(x), observations.canonical_shape[-1]
    if observations.is_image:
        view = view._replace(contrast=np.ones_like(x).reshape(len(x), -1, channels))
    for number in np.flatnonzero(np.bincount(passes) >= _ROWS_A_PASS // 2):
        at = passes == number
        view.offset[at] = median[at] = np.median(x[at], axis=0)
        if observations.is_image:
            view.offset[at], view.contrast[at] = _backdrop(x[at], median[at], channels)
    return median, view


def _backdrop(frames: np.ndarray, median: np.ndarray, channels: int) -> View:
    """What lies behind the body that moves in flat frames (N, D), and its contrast with that.

    A slow body leaves a ghost in the median, so each pixel takes its value that is least like the
    body. A frame is then backdrop + (body − backdrop) · cover, and only the cover follows the pose.
    """
    skew = np.mean((frames - median).reshape(-1, channels) ** 3, axis=0)
    sign = np.resize(np.copysign(1, skew), frames.shape[1])
    backdrop = sign * (sign * frames).min(axis=0)
    ink = np.linalg.norm((frames - backdrop).reshape(len(frames), -1, channels), axis=2)
    body = frames.reshape(-1, channels)[ink.argmax()]
    contrast = body - backdrop.reshape(-1, channels)
    is_faint = np.linalg.norm(contrast, axis=1) <= _FAINTEST * ink.max()
    contrast[is_faint] = contrast[ink.max(axis=0).argmax()] if ink.any() else 1
    # A small body fills no pixel, so the cover is scaled to have the same mean in every pass.
    return View(backdrop, contrast * (np.mean(ink / np.linalg.norm(contrast, axis=1)) or 1))


def _recoloured(x: np.ndarray, contrast: np.ndarray, power: int) -> np.ndarray:
    """x (N, D) reflected, and scaled by this power of the contrast's length."""
    pixels = x.reshape(len(x), -1, contrast.shape[-1])
    if contrast.shape[-1] == 1:
        return (pixels * contrast**power).reshape(x.shape)
    length = np.sqrt(np.einsum("npc,npc->np", contrast, contrast))[..., None]
    normal = contrast / length - np.eye(contrast.shape[-1], dtype=x.dtype)[0]
    along, squared = (np.einsum("npc,npc->np", normal, each) for each in (pixels, normal))
    reflected = pixels - normal * (2 * along / np.maximum(squared, 1e-12))[..., None]
    return (reflected * length**power).reshape(x.shape)


def _usual_outcome(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """The frame that most often follows each row's state and action."""
    pair = data.source.astype(np.int64) * data.actions.width + data.action
    alike = np.isin(pair, pair[rows])
    moves, counts = np.unique([pair[alike], data.target[alike]], axis=1, return_counts=True)
    moves = moves[:, np.lexsort((-counts, moves[0]))]
    return moves[1, np.searchsorted(moves[0], pair[rows])]
