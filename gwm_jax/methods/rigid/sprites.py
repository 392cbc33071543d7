"""The bodies that move over a still background: how many, their looks, and their symmetry."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.optimize

from gwm_jax.errors import InputError
from gwm_jax.methods.rigid.bodies import DISC, Body

OVERSAMPLING = 2  # a sprite's texels to a pixel
_FAINTEST = 0.06  # the least contrast of the foreground, as a share of the pixels' range
_NOISES = 6  # and so many times their noise
_BACKGROUND_FRAMES = 63
_LEAST_AREA = 2.5  # pixels
_APART = 0.03  # the share of frames that must show every body whole, and apart from the others
_FEWEST_VIEWS = 5
_MOST_VIEWS = 64
_AREA = 0.25  # how much a body's log area may vary between views
_GYRATION = 0.1  # its log radius of gyration
_COLOUR = 0.1  # its mean colour
_ANGLES = 360  # at which views are aligned
_ROUNDS = 3  # of that
_MOST_ORDER = 8
# Squared differences between two sprites, over the squared contrast of one.
_ALIKE = 0.015
_SYMMETRIC = 0.12  # of the largest that any turn makes
_MASK_TRUST = 0.1  # a background must vary by this much to overrule the masks on opacity


class Sprites(NamedTuple):
    """The bodies, largest first, and for each kind its colours times opacity, then its opacity."""

    bodies: tuple[Body, ...]
    sprites: list[np.ndarray]  # (side, side, C + 1), centred on the centroid
    background: np.ndarray  # (H, W, C)


class _View(NamedTuple):
    """One patch of foreground in one frame."""

    frame: int
    centre: np.ndarray  # row and column
    traits: np.ndarray  # which no rigid motion changes, each over its tolerance
    cover: np.ndarray  # (H, W) the share of each pixel that it covers
    reach: float


def find(frames: np.ndarray) -> Sprites:
    """From frames (N, H, W, C) with values from 0 to 1, drawn from all over a log."""
    background = np.median(_unlike(frames), axis=0)
    contrast = np.abs(frames - background).max(axis=-1)
    threshold = max(_FAINTEST, _NOISES * np.median(contrast))
    views = [_views(n, frames[n], contrast[n], threshold) for n in range(len(frames))]
    tracks = sorted(_tracks(views), key=lambda track: -np.median([v.traits[0] for v in track]))
    bodies: list[Body] = []
    kinds: list[tuple[Body, np.ndarray]] = []
    shade = np.median(background, axis=(0, 1))
    for track in tracks:
        sprite = _sprite(track[:_MOST_VIEWS], frames, background)
        alike = (body for body, known in kinds if _are_alike(sprite, known, shade))
        if (body := next(alike, None)) is None:
            order = _order(_contrast(sprite, shade))
            body = Body(len(kinds), order, extent=len(sprite) // (2 * OVERSAMPLING))
            kinds.append((body, _symmetrised(sprite, order)))
        bodies.append(body)
    return Sprites(tuple(bodies), [sprite for _, sprite in kinds], background)


def _unlike(frames: np.ndarray) -> np.ndarray:
    """Those that differ most from each other, or a body that mostly rests would be background."""
    flat = (frames - frames.mean(axis=0)).reshape(len(frames), -1)
    products, nearest, chosen = flat @ flat.T, np.full(len(frames), np.inf), [0]
    while len(chosen) < min(_BACKGROUND_FRAMES, len(frames)):
        last = chosen[-1]
        nearest = np.minimum(
            nearest, products.diagonal() + products[last, last] - 2 * products[last]
        )
        chosen.append(int(nearest.argmax()))
    return frames[chosen]


def _views(number: int, frame: np.ndarray, contrast: np.ndarray, threshold: float) -> list[_View]:
    """The frame's patches, or none if one of them is cut by its edge."""
    labels, _ = scipy.ndimage.label(contrast > threshold, np.ones((3, 3)))
    if labels[[0, -1]].any() or labels[:, [0, -1]].any():
        return []
    share = contrast / np.maximum(scipy.ndimage.maximum_filter(contrast, 3), threshold)
    views = []
    for label in range(1, labels.max() + 1):
        mask = scipy.ndimage.binary_fill_holes(labels == label)
        # Only at its rim does a faint pixel mean partial cover; inside, it is texture.
        cover = np.where(scipy.ndimage.binary_erosion(mask, np.ones((3, 3))), 1, share * mask)
        if (area := cover.sum()) < _LEAST_AREA:
            continue
        at, weights = np.argwhere(mask), cover[mask]
        centre = weights @ at / area
        squares = np.square(at - centre).sum(axis=1)
        gyration = math.sqrt(weights @ squares / area + 1)
        colour = np.average(frame[mask], axis=0, weights=weights**4)
        traits = [math.log(area) / _AREA, math.log(gyration) / _GYRATION, *colour / _COLOUR]
        views.append(_View(number, centre, np.array(traits), cover, math.sqrt(squares.max())))
    return views


def _tracks(views: list[list[_View]]) -> list[list[_View]]:
    """Each body's views, from the frames with the most patches that agree with each other."""
    enough = max(_FEWEST_VIEWS, _APART * len(views))
    counts = Counter(map(len, views))
    for count in sorted((n for n in counts if n and counts[n] >= enough), reverse=True):
        frames = [own for own in views if len(own) == count]
        best = max((_agreeing(frames, model) for model in frames[:16]), key=len)
        if len(best) >= max(enough, len(frames) / 3):
            return [list(track) for track in zip(*best, strict=True)]
    raise InputError(
        "The frames show no rigid bodies. The model needs a still background and a view from "
        f"above, with every body whole and apart from the others in {_APART:.0%} of the frames. "
        "For a moving camera or an arm, use --model=group."
    )


def _agreeing(frames: list[list[_View]], model: list[_View]) -> list[list[_View]]:
    """The frames whose patches are like those of `model`, each in that order."""
    wanted, kept = np.array([view.traits for view in model]), []
    for own in frames:
        gaps = np.abs(wanted[:, None] - [view.traits for view in own]).max(axis=-1)
        rows, columns = scipy.optimize.linear_sum_assignment(gaps)
        if gaps[rows, columns].max() < 1:
            kept.append([own[at] for at in columns])
    return kept


def _sprite(track: list[_View], frames: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Turns the views onto each other, and fits frame = colour + (1 − opacity)·background."""
    extent = math.ceil(np.median([view.reach for view in track]) + 1)
    layers = []
    for view in track:
        is_near = scipy.ndimage.binary_dilation(view.cover > 0)[..., None]
        alone = np.where(is_near, frames[view.frame], background)
        layers.append(np.dstack([alone, background, view.cover]))
    channels, shade = frames.shape[-1], np.median(background, axis=(0, 1))

    def on_plain(x: np.ndarray) -> np.ndarray:
        colour, behind, cover = np.split(x, [channels, 2 * channels], axis=-1)
        return colour - (1 - cover) * behind - cover * shade

    pairs = list(zip(layers, track, strict=True))
    rings = np.stack([_rings(on_plain(x), view.centre, extent) for x, view in pairs])
    mean, cycles = rings[0], np.arange(rings.shape[1])[:, None]
    for _ in range(_ROUNDS):
        turns = np.array([_overlap(own, mean).argmax() for own in rings]) * math.tau / _ANGLES
        mean = np.mean(rings * np.exp(1j * cycles * turns[:, None, None]), axis=0)
    axis = np.arange(-extent * OVERSAMPLING, extent * OVERSAMPLING + 1) / OVERSAMPLING
    texels = axis + 1j * axis[:, None]
    upright = [
        _sampled(x, view.centre, texels * np.exp(1j * turn), 3)
        for (x, view), turn in zip(pairs, turns, strict=True)
    ]
    colour, behind, cover = np.split(np.stack(upright), [channels, 2 * channels], axis=-1)
    varied, trust = behind - behind.mean(axis=0), _MASK_TRUST**2
    evidence, spread = (
        np.mean(varied * x, axis=0).sum(-1, keepdims=True) for x in (colour, varied)
    )
    clear = np.clip((evidence + trust * (1 - cover.mean(axis=0))) / (spread + trust), 0, 1)
    sprite = np.dstack([np.mean(colour - clear * behind, axis=0), 1 - clear])
    return (sprite * (np.abs(texels) < extent)[..., None]).astype(np.float32)


def _sampled(image: np.ndarray, centre: np.ndarray, at: np.ndarray, order: int = 1) -> np.ndarray:
    """`image` (H, W, C) at the offsets column + i·row from `centre`."""
    where = [centre[0] + at.imag, centre[1] + at.real]
    planes = np.moveaxis(image, -1, 0)
    return np.stack(
        [scipy.ndimage.map_coordinates(x, where, order=order, mode="nearest") for x in planes], -1
    )


def _rings(image: np.ndarray, centre: np.ndarray, reach: float) -> np.ndarray:
    """The Fourier coefficients (cycles, rings × C) of circles round `centre`, weighted by area."""
    radii = np.linspace(0, reach, 16)[1:]
    at = np.exp(1j * math.tau * np.arange(_ANGLES) / _ANGLES)[:, None] * radii
    values = _sampled(image, centre, at) * np.sqrt(radii)[:, None]
    return np.fft.rfft(values.reshape(_ANGLES, -1), axis=0)


def _overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The inner product of two sets of rings, with `b` turned by each of the angles."""
    return np.fft.irfft(np.sum(a * b.conj(), axis=1), _ANGLES)


def _contrast(sprite: np.ndarray, shade: np.ndarray, reach: int = 0) -> np.ndarray:
    """The rings of a sprite's difference from a plain background."""
    middle = len(sprite) // 2
    plain = sprite[..., :-1] - sprite[..., -1:] * shade
    return _rings(plain, np.array([middle, middle]), reach or middle)


def _order(rings: np.ndarray) -> int:
    overlap = _overlap(rings, rings)
    change = 2 * (1 - overlap / overlap[0])
    if change.max() < _ALIKE:
        return DISC
    orders = range(1, _MOST_ORDER + 1)
    return max(n for n in orders if change[_ANGLES // n % _ANGLES] < _SYMMETRIC * change.max())


def _are_alike(a: np.ndarray, b: np.ndarray, shade: np.ndarray) -> bool:
    x, y = (_contrast(each, shade, max(len(a), len(b)) // 2) for each in (a, b))
    own = (_overlap(x, x)[0] + _overlap(y, y)[0]) / 2
    return bool(2 * (1 - _overlap(x, y).max() / own) < _ALIKE)


def _symmetrised(sprite: np.ndarray, order: int) -> np.ndarray:
    count = order or 2 * _MOST_ORDER
    turned = [scipy.ndimage.rotate(sprite, 360 * n / count, reshape=False) for n in range(count)]
    return np.mean(turned, axis=0)
