"""A pose for each scan: registration along each run, and then between passes.

Lengths are in median ranges.
"""

import dataclasses
import math

import numpy as np
import scipy.spatial

from gwm_jax.groups import SE2
from gwm_jax.mapping import consensus, solver
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.scans.registration import FITS, Fit, conflicts, register
from gwm_jax.mapping.scans.scanner import Scanner, Surfaces
from gwm_jax.mapping.solver import Edges

_SE2 = Algebra(SE2())
_CONFLICT = 0.03  # the most `Fit.conflict` of two scans of one place
_USUAL_CONFLICT = 0.006  # and its deviation, between runs that are rightly placed
_RETRIES = 12  # starts for a move that does not fit
_RETRY_SPREAD = 0.2  # their deviation, in median ranges and radians
_KEYFRAME_SPACING = 0.15  # the least travel between two, likewise
_MOST_KEYFRAMES = 4000
_EARLIER = 3  # keyframes of its own pass that each is registered to
_OTHER_PASS = 10  # keyframes, from which two are on different passes
_SEARCHES = (2.0, 4.0, 4.0, 4.0)  # each one's doubt, in the map's own deviations
_BASIN = 0.25  # from this near, registration finds its way and no search is needed
_GUESSES = 8  # maps that are drawn in each search
_TRIES = 2500  # pairs that are registered in each
_NEAR = 1.0  # the farthest apart that two scans are worth registering
_AGREES = 6.0  # deviations, between two loops that bear each other out
_SAME_PLACE = 0.25  # by which a run's loops may differ, in median ranges and radians
_HARMONICS = 12  # of a scan's outline, that describe it


def chain(scanner: Scanner, scans: Surfaces, ends: np.ndarray, expected: np.ndarray) -> Edges:
    """The moves with these `ends` (2, N), each registered from its `expected` pose (N, 3)."""
    source, target = ends
    fit = register(scanner, scans, source, target, expected[:, None])
    poor = np.flatnonzero(fit.merit < FITS)
    nudges = np.random.default_rng(0).normal(0, _RETRY_SPREAD, (len(poor), _RETRIES, 3))
    again = register(scanner, scans, source[poor], target[poor], expected[poor, None] + nudges)
    is_mended = again.merit > FITS
    for column, better in zip(fit, again, strict=True):
        column[poor[is_mended]] = better[is_mended]
    return _edges(source, target, fit)._replace(is_sure=np.ones(len(expected), bool))


def closed(
    scanner: Scanner, scans: Surfaces, run: np.ndarray, reckoned: np.ndarray, moves: Edges
) -> tuple[np.ndarray, np.ndarray, Edges]:
    """The poses (S, 3) of scans in order of time, whether each (S,) is placed, and the loops.

    `reckoned` (S, 3) are their poses within each `run` (S,), by the registered `moves`.
    """
    key = _keyframes(run, reckoned)
    keyframes = _Keyframes(scanner, Surfaces(*(x[key] for x in scans)), run[key], reckoned[key])
    edges = solver.joined(_spans(key, run, reckoned, moves), keyframes.along_passes())
    poses, is_placed = solver.refine(SE2(), reckoned[key], edges).poses, np.ones(len(key), bool)
    if run.max():
        poses, is_placed, alike = keyframes.joined(poses)
        edges = solver.joined(edges, alike)
        poses = solver.refine(SE2(), poses, edges).poses
    rng = np.random.default_rng(0)
    for doubt in _SEARCHES:
        guesses = solver.draw(
            SE2(), poses, edges, rng.normal(0, doubt, (len(edges.source), 3, _GUESSES))
        )
        if (
            np.std(np.array(guesses)[:, is_placed, :2], axis=0).max()
            < _BASIN * doubt / _SEARCHES[-1]
        ):
            break
        found = keyframes.borne_out(keyframes.nearby(guesses, is_placed, 1, rng))
        # A loop that mends a long drift begins far from the poses, so at first it is believed.
        believed = found._replace(is_sure=np.ones(len(found.source), bool))
        poses = solver.refine(SE2(), poses, solver.joined(edges, believed), rounds=2).poses
        edges = solver.joined(edges, found)
        poses = solver.refine(SE2(), poses, edges).poses
    edges = solver.joined(edges, keyframes.nearby([poses], is_placed, _EARLIER, rng))
    poses, _, trust = solver.refine(SE2(), poses, edges)
    loops = edges._among((trust > 1 / 2) & keyframes.is_other_pass(edges.source, edges.target))
    loops = loops._replace(source=key[loops.source], target=key[loops.target])
    latest = np.searchsorted(key, np.arange(len(run)), "right") - 1
    return _between_keyframes(key, poses, run, reckoned), is_placed[latest], loops


def _between_keyframes(
    key: np.ndarray, poses: np.ndarray, run: np.ndarray, reckoned: np.ndarray
) -> np.ndarray:
    """(S, 3) from the keyframes' poses (K, 3): a blend of the ways from the last and the next."""
    steps = np.arange(len(run))
    last = np.searchsorted(key, steps, "right") - 1
    following = np.minimum(last + 1, len(key) - 1)
    following = np.where(run[key[following]] == run, following, last)
    early, late = (
        _SE2.compose(poses[k], _SE2.between(reckoned[key[k]], reckoned)) for k in (last, following)
    )
    share = (steps - key[last]) / np.maximum(key[following] - key[last], 1)
    return _SE2.move(early, share[:, None] * _SE2.step(early, late))


@dataclasses.dataclass(frozen=True)
class _Keyframes:
    scanner: Scanner
    scans: Surfaces
    run: np.ndarray  # (K,)
    reckoned: np.ndarray  # (K, 3)

    def is_other_pass(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return (self.run[i] != self.run[j]) | (np.abs(i - j) > _OTHER_PASS)

    def registered(self, i: np.ndarray, j: np.ndarray, start: np.ndarray) -> Edges:
        """Those of these pairs that fit, each once."""
        fit = register(self.scanner, self.scans, i, j, start[:, None])
        order = np.argsort(-fit.merit, stable=True)
        order = order[((fit.merit > FITS) & (fit.conflict < _CONFLICT))[order]]
        first = np.unique(np.sort([i, j], axis=0)[:, order], axis=1, return_index=True)[1]
        return _edges(i, j, fit)._among(order[first])

    def along_passes(self) -> Edges:
        i = np.repeat(np.arange(len(self.run)), _EARLIER)
        j = np.minimum(i + 1 + np.arange(len(i)) % _EARLIER, len(self.run) - 1)
        i, j = (ends[(self.run[i] == self.run[j]) & (i < j)] for ends in (i, j))
        return self.registered(i, j, _SE2.between(self.reckoned[i], self.reckoned[j]))

    def nearby(
        self, guesses: list[np.ndarray], is_placed: np.ndarray, count: int, rng: np.random.Generator
    ) -> Edges:
        """Loops to so many scans of other passes that, by a guess (K, 3), saw the same walls."""
        placed, proposed = np.flatnonzero(is_placed), []
        middle = self.scans.point.mean(axis=1)
        for poses in guesses:
            place = poses[:, :2] @ [1, 1j]
            seen = place + np.exp(1j * poses[:, 2]) * middle / np.maximum(np.abs(middle), 1)
            points = np.column_stack([place, seen])[placed].view(float) / math.sqrt(2)
            some = min(2 * _OTHER_PASS + 1 + count, len(points))
            apart, nearest = scipy.spatial.KDTree(points).query(points, [*range(1, some + 1)])
            is_worth = self.is_other_pass(placed[:, None], placed[nearest]) & (apart < _NEAR)
            own, column = np.nonzero(is_worth & (is_worth.cumsum(axis=1) <= count))
            kept = rng.permutation(len(own))[: _TRIES * count**2 // len(guesses)]
            i, j = placed[own[kept]], placed[nearest[own, column][kept]]
            proposed.append((i, j, _SE2.between(poses[i], poses[j])))
        return self.registered(*map(np.concatenate, zip(*proposed, strict=True)))

    def borne_out(self, loops: Edges) -> Edges:
        return loops._among(consensus.disagreement(SE2(), self.reckoned, loops) < _AGREES)

    def conflicts(self, poses: np.ndarray, mapped: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """(Q,) how far each scan and the nearest on the map saw through each other's walls."""
        nearest = mapped[scipy.spatial.KDTree(poses[mapped, :2]).query(poses[asked, :2])[1]]
        pose = _SE2.between(poses[nearest], poses[asked])
        return conflicts(self.scanner, self.scans, nearest, asked, pose) / _USUAL_CONFLICT

    def joined(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, Edges]:
        """Separate runs in one frame, by scans whose outlines are alike whichever way they face."""
        ranges = np.sqrt(np.abs(self.scans.point))
        turn = round(math.tau / abs(self.scanner.spacing))
        spectra = np.fft.rfft(ranges, turn)
        outline = np.hstack([np.abs(spectra[:, :_HARMONICS]) / math.sqrt(turn), np.sort(ranges)])
        apart = scipy.spatial.distance.cdist(outline, outline, "sqeuclidean")
        apart[self.run[:, None] == self.run] = np.inf
        i, j = np.repeat(np.arange(len(apart)), _EARLIER), np.argsort(apart)[:, :_EARLIER].ravel()
        shift = np.fft.irfft(spectra[i] * spectra[j].conj(), turn).argmax(axis=1)
        loops = self.registered(i, j, np.outer(shift * self.scanner.spacing, [0, 0, 1]))
        votes = loops._replace(
            whitening=np.tile(np.eye(3) / _SAME_PLACE, (len(loops.source), 1, 1))
        )
        poses, is_placed = consensus.aligned(SE2(), poses, self.run, votes, self.conflicts)
        return poses, is_placed, loops._among(solver.errors(SE2(), poses, votes) < 2)


def _edges(source: np.ndarray, target: np.ndarray, fit: Fit) -> Edges:
    whitening = np.linalg.cholesky(fit.information, upper=True)
    return Edges(source, target, fit.pose, whitening, np.zeros(len(source), bool))


def _keyframes(run: np.ndarray, reckoned: np.ndarray) -> np.ndarray:
    """Evenly spaced along the way, and the first of each run."""
    begins = np.diff(run, prepend=-1) != 0
    lengths = np.linalg.norm(_SE2.step(np.roll(reckoned, 1, axis=0), reckoned), axis=1)
    travel = np.cumsum(lengths * ~begins)
    stage = travel // max(_KEYFRAME_SPACING, travel[-1] / _MOST_KEYFRAMES)
    return np.flatnonzero(begins | (np.diff(stage, prepend=0) != 0))


def _spans(key: np.ndarray, run: np.ndarray, reckoned: np.ndarray, moves: Edges) -> Edges:
    """From each keyframe to the next, as unsure as all the moves between them."""
    covariance = np.zeros((len(run), 3, 3))
    covariance[moves.target] = np.linalg.inv(moves.whitening.mT @ moves.whitening)
    i = np.flatnonzero(np.diff(run[key]) == 0)
    summed = np.diff(np.cumsum(covariance, axis=0)[key], axis=0)[i]
    whitening = np.linalg.inv(np.linalg.cholesky(summed))
    measured = _SE2.between(reckoned[key[i]], reckoned[key[i + 1]])
    return Edges(i, i + 1, measured, whitening, np.ones(len(i), bool))
