"""A circle for each joint of a slender body in a picture, and lines for a base that slides."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.frames import blocks
from gwm_jax.data.thumbnails import summed
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.linkage import chain
from gwm_jax.mapping.linkage.foreground import Foreground, is_slender, places
from gwm_jax.mapping.pose_graph import PoseGraph

PROPOSER = "linkage"
_SAMPLE = 256  # frames that fix the chain's shape, and that are then placed at once
_SIDE = 96  # pixels, to which larger frames are scaled down
_MOST_LINKS = 4
_WORTH_A_LINK = 0.2  # nats for each point
_MISFIT = 1.0  # nats for each point, beyond what the moving pixels themselves would leave
_IN_VIEW = 0.6  # of the body's usual area
_SLIDES = 0.2  # the base's spread along a line, over a link's length
_STEADY = 0.5  # the mean cosine of a joint's turn in a step
_OFTEN = 4  # the power of how often a pixel is covered, by which the base is first sought there


class _Cloud(NamedTuple):
    """The moving pixels of N frames."""

    points: np.ndarray  # (N, POINTS, 2) drawn evenly from them
    area: np.ndarray  # (N,)

    @classmethod
    def of(cls, shares: np.ndarray) -> Self:
        totals = np.cumsum(shares.reshape(len(shares), -1), axis=1)
        quantiles = (np.arange(chain.POINTS) + 1 / 2) / chain.POINTS
        pixels = [np.searchsorted(each, quantiles * each[-1]) for each in totals]
        return cls(places(*shares.shape[1:])[pixels], totals[:, -1])


def propose(graph: PoseGraph, original: Dataset) -> Iterator[Candidate]:
    """The graph's frames are numbered as the states of the `original`, which has them whole."""
    if graph.is_lattice or not original.observations.is_image or graph.size < _SAMPLE:
        return
    frames = original.states()[graph.frame]
    sample = np.concatenate(list(_pictures(original, frames[:: len(frames) // _SAMPLE][:_SAMPLE])))
    foreground = Foreground.of(sample)
    if not is_slender(shares := foreground.shares(sample)):
        return
    least_area = _IN_VIEW * np.median(shares.sum(axis=(1, 2)))
    if not (fitted := _shortest_chain(shares[shares.sum(axis=(1, 2)) > least_area])):
        return
    clouds = [_Cloud.of(foreground.shares(block)) for block in _pictures(original, frames)]
    points, area = map(np.concatenate, zip(*clouds, strict=True))
    yield _candidate(graph, fitted, _located(fitted, points), area > least_area)


def _pictures(data: Dataset, frames: np.ndarray) -> Iterator[np.ndarray]:
    """In blocks, with square pixels."""
    *sides, _ = data.observations.image_shape
    block = math.ceil(max(sides) / _SIDE)
    for each in map(data.observations.canonical, blocks(data.frames, frames)):
        yield summed(each, block, block)


def _shortest_chain(shares: np.ndarray) -> chain.Linkage | None:
    """Links are added while they help. None if the body in (N, H, W) is no such chain."""
    points = np.resize(_Cloud.of(shares).points, (_SAMPLE, chain.POINTS, 2))
    pixels = places(*shares.shape[1:])
    track = chain.Track.of(pixels, shares.mean(axis=0).ravel() ** _OFTEN)
    best, least = None, math.inf
    for links in range(1, _MOST_LINKS + 1):
        fitted, surprise = chain.fit(points, track, len(pixels), links)
        if not surprise < least - _WORTH_A_LINK:
            break
        best, least = fitted, surprise
    # A spare link can make up for a base that was sought in the wrong place, which is now known.
    while best and (links := len(best.shape.insets) - 1):
        fitted, surprise = chain.fit(points, best.track, len(pixels), links)
        if not surprise < least + _WORTH_A_LINK:
            break
        best, least = fitted, surprise
    return best if least < np.log(np.sum(shares > 0, axis=(1, 2))).mean() + _MISFIT else None


def _located(fitted: chain.Linkage, points: np.ndarray) -> chain.Pose:
    padded = np.resize(points, (math.ceil(len(points) / _SAMPLE), _SAMPLE, *points.shape[1:]))
    each = [chain.located(fitted, block) for block in padded]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(points)].astype(float), *each)


def _candidate(
    graph: PoseGraph, fitted: chain.Linkage, poses: chain.Pose, is_in_view: np.ndarray
) -> Candidate:
    """Each angle is from the link before, as a joint's own is."""
    angles = np.diff(poses.angles, axis=1, prepend=0)
    variances, axes = np.linalg.eigh(fitted.track.covariance)
    slides = np.sqrt(variances) > _SLIDES * np.exp(fitted.shape.log_lengths).mean()
    place = (poses.base - fitted.track.mean) @ axes[:, slides]
    seen = graph.is_move & is_in_view[graph.source] & is_in_view[graph.target]
    turns, steps = (
        np.linalg.lstsq(graph.action[seen], change[seen])[0]
        for change in (wrapped(graph.change(angles)), graph.change(place))
    )
    circles = list(zip(angles.T, turns.T, strict=True))
    found = Candidate.of_parts(PROPOSER, circles, (np.asarray(place, float), steps))
    is_steady = np.cos(graph.change(angles)[seen]).mean(axis=0).min() > _STEADY
    doubt = "" if is_steady else "The joints of the chain in the frames jump from step to step."
    return dataclasses.replace(found, is_placed=is_in_view, is_measured=True, doubt=doubt)
