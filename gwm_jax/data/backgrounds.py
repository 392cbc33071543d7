"""Which episodes take place in the same layout, as a still camera sees them."""

import weakref

import numpy as np
import scipy.sparse.csgraph

from gwm_jax.data.dataset import Dataset, first_seen_ids
from gwm_jax.data.thumbnails import pooled

_FRAMES = 12  # of each episode, that are read
_SIDE = 64  # to which larger frames are scaled down
_TOLERANCE = 0.08  # of the range of the values
_SEVERAL = 2.5  # layouts, if each had an equal share of the rows
_PROBES = 256  # entries that are compared first
_FOUND = weakref.WeakKeyDictionary[Dataset, np.ndarray]()  # the split and a method both ask


def differ(data: Dataset) -> bool:
    """Whether there are several layouts. A few odd episodes count for little."""
    shares = np.bincount(layouts(data)) / len(data)
    return bool(data.continues.any() and 1 / np.sum(shares**2) >= _SEVERAL)


def layouts(data: Dataset) -> np.ndarray:
    """(N,) the log's own `scene` or, if it has none, a number for each layout.

    What lies behind a moving body shows at some time. So two episodes have one layout if, in
    every entry of the frame, the ranges of their values overlap. They also have one if they share
    a frame, since what the body can change, as where a key lies, is no part of a layout.
    """
    if data.scene is not None:
        return first_seen_ids(data.scene)
    if data not in _FOUND:
        _FOUND[data] = _joined_by_frames(data, _by_ranges(data))
    return _FOUND[data]


def _joined_by_frames(data: Dataset, label: np.ndarray) -> np.ndarray:
    count = label.max() + 1
    size = count + data.frames.shape[0]
    ends = np.tile(label, 2), count + np.append(data.source, data.target)
    links = scipy.sparse.coo_array((np.ones(len(ends[0]), bool), ends), (size, size))
    part = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    return first_seen_ids(part[label])


def _by_ranges(data: Dataset) -> np.ndarray:
    episode = np.append(0, np.cumsum(~data.continues[:-1]))
    episode = episode if data.episode is None else first_seen_ids(data.episode)
    rows = np.split(np.argsort(episode, kind="stable"), np.cumsum(np.bincount(episode))[:-1])
    low, high = np.stack([_range(data, own) for own in rows], axis=1)
    # Whole numbers with a small range are symbols, which are the same or not.
    slack = _TOLERANCE * (high.max() - low.min())
    high += min(slack, 0.5) if slack < 2 and not np.any(low % 1) else slack
    probes = np.argsort(-low.var(axis=0))[:_PROBES]
    low_probes, high_probes, leaders, label = low[:, probes], high[:, probes], list[int](), []
    for own in range(len(rows)):
        is_alike = (low_probes[leaders] <= high_probes[own]) & (
            low_probes[own] <= high_probes[leaders]
        )
        same = (
            number
            for number in np.flatnonzero(is_alike.all(axis=1))
            if np.all((low[leaders[number]] <= high[own]) & (low[own] <= high[leaders[number]]))
        )
        label.append(next(same, len(leaders)))
        if label[-1] == len(leaders):
            leaders.append(own)
    return np.array(label)[episode]


def _range(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """(2, D) the least and the most of each entry."""
    states = data.states(rows)
    frames = data.read(states[:: -(-len(states) // _FRAMES)])
    frames = pooled(frames, _SIDE) if data.observations.is_image else frames
    return np.array([frames.min(axis=0).ravel(), frames.max(axis=0).ravel()], np.float32)
