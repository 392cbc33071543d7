"""Which loop closures agree with the steps between them and with each other."""

from collections.abc import Callable

import numpy as np
import scipy.spatial

from gwm_jax.errors import InputError
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import solver
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.solver import Edges

_WITNESSES = 4  # other loops that each is compared with
_NEARBY = 4  # steps between their ends and its own
_HYPOTHESES = 8  # places that are tried for a run
_SWEEPS = 2  # in which every run may change its vote
_TOLERANCE = 1e-5  # see `solver.refine`

# From poses (S, size), the states on the map (M,) and some others (Q,), to how far what each of
# those others saw contradicts the map, in deviations.
Conflicts = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def solve(group: LatentGroup, edges: Edges, poses: np.ndarray) -> np.ndarray:
    """The poses that best fit a pose graph, even if half of its loop closures are false.

    Loops that their neighbours bear out are solved first. The rest count if they agree with that.

    Args:
        group: any latent group.
        edges: measurements between poses, which are numbered in order of time.
        poses: (S, size) by dead reckoning along the sure edges. The first stays where it is.

    Example:
        >>> import numpy as np, gwm_jax as gwm
        >>> there_and_back = np.array([[1.0], [-0.8]])
        >>> ends, sure = (np.array([0, 1]), np.array([1, 0])), np.array([True, False])
        >>> edges = gwm.mapping.Edges(*ends, there_and_back, np.ones((2, 1, 1)), sure)
        >>> gwm.mapping.solve(gwm.groups.Euclidean(1), edges, np.array([[0.0], [1.0]])).round(2)
        array([[0. ],
               [0.9]])
    """
    edges, poses = _checked(group, edges, poses)
    algebra, loops = Algebra(group), np.flatnonzero(~edges.is_sure)
    apart = disagreement(group, poses, edges._among(loops))
    is_kept = np.ones(len(edges.source), bool)
    solved = poses
    if np.isfinite(apart).any():
        is_kept[loops] = apart <= solver.WIDTH * np.quantile(apart[np.isfinite(apart)], 1 / 4)
        solved = solver.refine(group, poses, edges._among(is_kept)).poses
        error = solver.errors(group, solved, edges)
        usual = np.median(error[is_kept & ~edges.is_sure])
        is_kept = edges.is_sure | (error <= 2 * solver.WIDTH * usual)
    solved = solver.refine(group, solved, edges._among(is_kept), tolerance=_TOLERANCE).poses
    back = algebra.compose(poses[:1], algebra.inverse(solved[:1]))
    return algebra.compose(np.repeat(back, len(solved), axis=0), solved)


def disagreement(group: LatentGroup, reckoned: np.ndarray, loops: Edges) -> np.ndarray:
    """(E,) in deviations, the least by which each loop misses what a nearby one implies.

    Poses (S, size) by dead reckoning are right over the few steps between the two. A loop with no
    neighbour gets infinity.
    """
    algebra, count = Algebra(group), len(loops.source)
    shift = _shifts(algebra, reckoned[loops.source], loops.measured, reckoned[loops.target])
    ends = np.column_stack([loops.source, loops.target])
    ends, shift = np.vstack([ends, ends[:, ::-1]]), np.vstack([shift, algebra.inverse(shift)])
    apart, witness = scipy.spatial.KDTree(ends).query(ends[:count], _WITNESSES + 1, p=np.inf)
    own, column = np.nonzero((apart > 0) & (apart <= _NEARBY))
    missed = _missed(algebra, reckoned, reckoned, loops._among(own), shift[witness[own, column]])
    least = np.full(count, np.inf)
    np.minimum.at(least, own, missed)
    return least


def aligned(
    group: LatentGroup,
    reckoned: np.ndarray,
    run: np.ndarray,
    loops: Edges,
    conflicts: Conflicts | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Poses (S, size) with each `run` (S,) moved rigidly to where most of its loops put it.

    The map grows from the run with the most loops, and the best supported runs join it first. A
    loop supports a place if it misses by about a deviation or less. Loops alone would merge two
    identical rooms. So where `conflicts` can be measured, a place's merit is the root of its
    support over 1 + their mean square. Also gives whether each pose (S,) was reached.
    """
    algebra, count = Algebra(group), run.max() + 1
    loops = loops._among(run[loops.source] != run[loops.target])
    back = loops._replace(
        source=loops.target, target=loops.source, measured=algebra.inverse(loops.measured)
    )
    loops = solver.joined(loops, back)
    loops = loops._among(np.random.default_rng(0).permutation(len(loops.source)))
    poses, is_placed = reckoned.copy(), np.zeros(count, bool)
    is_placed[
        np.argmax(np.bincount(run[loops.source], minlength=count) + np.bincount(run) / len(run))
    ] = True

    def place(is_moved: np.ndarray, share: float) -> None:
        voting = loops._among(is_placed[run[loops.source]] & is_moved[run[loops.target]])
        mapped = np.flatnonzero((is_placed & ~is_moved)[run])
        asked = np.flatnonzero(np.isin(run, run[voting.target]))

        def merit(shift: np.ndarray, support: np.ndarray) -> np.ndarray:
            if conflicts is None or not len(mapped) * len(asked):
                return support
            tried = poses.copy()
            tried[asked] = algebra.compose(shift[run[asked]], reckoned[asked])
            squares = np.bincount(run[asked], conflicts(tried, mapped, asked) ** 2, count)
            return np.sqrt(support) / (1 + squares / np.bincount(run))

        shift, support = best_shifts(algebra, poses, reckoned, run, voting, merit)
        is_moved = (support > 0) & (support >= share * support.max())
        at = np.flatnonzero(is_moved[run])
        poses[at], is_placed[is_moved] = algebra.compose(shift[run[at]], reckoned[at]), True

    while (is_placed[run[loops.source]] & ~is_placed[run[loops.target]]).any():
        place(~is_placed, 1 / 2)
    for sweep in range(2 * _SWEEPS):  # half at a time, so that two runs never swap places
        place(np.arange(count) % 2 == sweep % 2, 0)
    return poses, is_placed[run]


def best_shifts(
    algebra: Algebra,
    poses: np.ndarray,
    reckoned: np.ndarray,
    run: np.ndarray,
    loops: Edges,
    merit: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda shift, support: support,
) -> tuple[np.ndarray, np.ndarray]:
    """For each run, the shift (R, size) that most loops from `poses` agree on, and their number.

    A `merit` (R,) of the shifts and those numbers may take the numbers' place.
    """
    count = run.max() + 1
    best, most = algebra.identity(count), np.zeros(count)
    loops = loops._among(np.argsort(run[loops.target], stable=True))
    voter = run[loops.target]
    shifts = _shifts(algebra, poses[loops.source], loops.measured, reckoned[loops.target])
    votes, first = np.bincount(voter, minlength=count), np.searchsorted(voter, np.arange(count))
    for number in range(_HYPOTHESES):
        tried = shifts[first[voter] + number % votes[voter]]
        missed = _missed(algebra, poses, reckoned, loops, tried)
        shift = algebra.identity(count)
        shift[voter] = tried
        support = merit(shift, np.bincount(voter, 1 / (1 + missed**2), count))
        is_better = support > most
        best[is_better], most[is_better] = shift[is_better], support[is_better]
    return best, most


def _shifts(
    algebra: Algebra, source: np.ndarray, measured: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """What must multiply each target from the left, for its loop to close."""
    return algebra.compose(algebra.compose(source, measured), algebra.inverse(target))


def _missed(
    algebra: Algebra, sources: np.ndarray, targets: np.ndarray, loops: Edges, shift: np.ndarray
) -> np.ndarray:
    """(E,) each loop's error in deviations, once its target is shifted."""
    expected = algebra.compose(sources[loops.source], loops.measured)
    error = algebra.step(expected, algebra.compose(shift, targets[loops.target]))
    return np.linalg.norm(np.einsum("eij,ej->ei", loops.whitening, error), axis=1)


def _checked(group: LatentGroup, edges: Edges, poses: np.ndarray) -> tuple[Edges, np.ndarray]:
    edges, poses = Edges(*map(np.asarray, edges)), np.asarray(poses, float)
    count, width = len(edges.source), group.step_size
    shapes = (count,), (count,), (count, group.size), (count, width, width), (count,)
    wanted = zip((*Edges._fields, "poses"), (*shapes, (len(poses), group.size)), strict=True)
    for (name, shape), array in zip(wanted, (*edges, poses), strict=True):
        if array.shape != shape or not np.isfinite(array).all():
            raise InputError(
                f"{name} must be finite, of shape {shape}. Its shape is {array.shape}."
            )
    if not np.isin([edges.source, edges.target], np.arange(len(poses))).all():
        raise InputError(f"An edge names a pose outside 0 to {len(poses) - 1}.")
    return edges._replace(is_sure=edges.is_sure.astype(bool)), poses
