"""Resets that nothing marks, told from a world's own teleports by when they come.

A time limit comes after a fixed count of steps. Other resets come at lengths that vary less than
chance would have them. A teleport may come at any step.
"""

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions, ambiguity
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.checks.surprise import Surprise, log_odds
from gwm_jax.data.log import Log, counted, preceding

_WHY = "across a reset that no flag marks"
_SHORTEST_LIMIT, _LONGEST_LIMIT = 3, 10_000
_LIMIT_ODDS = 11.0  # log odds; thousands of limits are tried
_LONG = 2.5  # a jump's length, in upper quartiles of the steps'
_APART = 1.5  # the median jump, over nearly all other steps
_REGULAR, _RANDOM = 0.005, 0.05  # the chance that random times would be spaced as evenly
_LEAST_VARIATION = 0.75
_FEWEST_RANDOM = 5
_NEIGHBOURS = 4  # states from which a policy that walks in loops may step home


def check(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    if assumed.checks or assumed.jumps == "real" or not sketch.is_in_order(log):
        return log
    surprise = Surprise(log, sketch, log.is_kept)
    if not surprise.is_usable:
        return log
    is_end = log.is_last | sketch.is_broken(log)
    rows = np.flatnonzero(sketch.sees(log))
    lengths = surprise.sizes(surprise.length, rows)
    limit = _time_limit(log, sketch, surprise, is_end, rows, lengths)
    if limit:
        at_limit = (_position(is_end) % limit == 0) & ~is_end
        log, is_end = log.cut(at_limit, f"{_WHY}, after every {limit} rows"), is_end | at_limit
        rows, lengths = rows[log.is_kept[rows]], lengths[log.is_kept[rows]]
    # A gap in time is no mark: a log that has one may still hide resets.
    marks = is_end & log.is_flagged if log.form == "stream" else is_end
    if (limit or log.episodes != "unlisted" or marks[:-1].any()) and not assumed.jumps:
        return log  # its resets are marked, so any other jump is the world's

    jumps = _jumps(surprise, rows, lengths)
    others = np.delete(lengths, np.searchsorted(rows, jumps))
    if not len(jumps) or not (assumed.jumps or _stand_apart(log, sketch, surprise, jumps, others)):
        return log
    count = counted(len(jumps), "jump")
    if sketch.is_sample:
        return log.noting(f"A sample has {count}.")  # so that every frame is read
    is_jump = np.isin(np.arange(len(log)), _with_near_misses(surprise, rows, jumps))
    gaps = np.diff(np.flatnonzero(is_jump | is_end), prepend=-1)
    kind = assumed.jumps or _kind(gaps[:-1] if len(gaps) > 3 else gaps)  # the last may be cut short
    if kind == "resets":
        return log.cut(is_jump, _WHY)
    if kind == "real" or log.form != "stream":
        advice = "If they are resets, give --assume=jumps=resets."
        return log.noting(f"Kept {count} as the world's own. {advice}")
    raise ambiguity(
        f"It makes {count} that no flag marks, the first after row {log.row[jumps[0]]}.",
        "jumps",
        resets="each begins a new episode",
        real="the world itself jumps",
    )


def _position(is_end: np.ndarray) -> np.ndarray:
    """(N,) each row's number in its episode, from 1."""
    rows = np.arange(len(is_end))
    return rows + 1 - np.maximum.accumulate(rows * preceding(is_end))


def _time_limit(
    log: Log,
    sketch: Sketch,
    surprise: Surprise,
    is_end: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
) -> int | None:
    """The count of rows after which, time and again, the next step is a jump."""
    position, measure = _position(is_end), surprise.best
    # Episodes that the file lists would each hold several.
    longest = min(position.max() // (1 if log.episodes == "unlisted" else 2), _LONGEST_LIMIT)
    if longest < _SHORTEST_LIMIT:
        return None
    limits = np.arange(_SHORTEST_LIMIT, longest + 1)

    def likeliest(is_sign: np.ndarray, hits: float) -> tuple[int, np.ndarray] | None:
        """The limit and its resets, by a sign (len(rows),) that this share of resets shows."""
        total, signs = (np.bincount(position[rows], w, longest + 1) for w in (None, is_sign))
        count, shown = (np.array([x[n::n].sum() for n in limits]) for x in (total, signs))
        chance = measure._replace(hits=hits, false_alarms=(is_sign.sum() + 1) / (len(rows) + 2))
        odds = np.where(shown >= (hits - 0.25) * count, log_odds(chance, shown, count), 0)
        limit = int(limits[odds.argmax()])
        return (
            (limit, rows[(position[rows] % limit == 0) & is_sign])
            if odds.max() >= _LIMIT_ODDS
            else None
        )

    sizes = lengths if measure is surprise.length else surprise.sizes(measure, rows)
    if found := likeliest(sizes > measure.threshold, measure.hits):
        limit, resets = found
        # A policy with a rhythm makes its longest move on the beat, and at no other time.
        action = log.by_row["action"].reshape(len(log), -1)
        is_like = (action == action[resets[0]]).all(axis=1)
        is_scripted = (
            is_like[resets].all() and is_like[rows].mean() < 1.5 / limit and measure.power < 0.7
        )
        if not is_scripted and _are_scattered(log, sketch, surprise, resets):
            return limit
    # In a small world no step is long, but every reset may lead back to the first frame.
    if found := likeliest(sketch.is_same(log.target[rows], log.source[:1]), 1.0):
        limit, resets = found
        is_home = sketch.is_same(log.target[rows], log.source[:1])[position[rows] % limit == 0]
        if is_home.all() and len(np.unique(sketch.digest[log.source[resets]])) > _NEIGHBOURS:
            return limit
    return None


def _jumps(surprise: Surprise, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Those of `rows` that are both long and unforeseen."""
    long = rows[lengths > max(_LONG * surprise.length.usual, surprise.length.threshold / 2)]
    if not len(long) or surprise.length.power < 0.5:
        return long[:0]
    return long[surprise.sizes(surprise.error, long) > surprise.error.threshold]


def _stand_apart(
    log: Log, sketch: Sketch, surprise: Surprise, jumps: np.ndarray, others: np.ndarray
) -> bool:
    """Whether the jumps stand apart from the `others`' lengths, rather than being their tail."""
    typical = np.median(surprise.sizes(surprise.length, jumps))
    is_apart = typical > max(_APART * np.quantile(others, 0.995), 0.3 * surprise.length.unrelated)
    return bool(is_apart) and _are_scattered(log, sketch, surprise, jumps)


def _are_scattered(log: Log, sketch: Sketch, surprise: Surprise, jumps: np.ndarray) -> bool:
    """Whether they change everything, and from or to many places. An angle wraps at one."""
    if not surprise.move_everything(jumps):
        return False
    ends = [sketch.features[frames[jumps]] for frames in (log.source, log.target)]
    ends = [np.minimum(*ends), np.maximum(*ends)]  # a wrap may go either way
    if ends[0].shape[1] == 1 and np.median(ends[1] - ends[0]) > 0.8:
        return False
    scatter = max(np.median(np.abs(x - np.median(x, axis=0)).sum(axis=1)) for x in ends)
    return len(jumps) < 3 or bool(scatter > 0.05 * np.median((ends[1] - ends[0]).sum(axis=1)))


def _with_near_misses(surprise: Surprise, rows: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """A reset may land near where the episode ended, and still be far from the prediction."""
    others = np.setdiff1d(rows, jumps, assume_unique=True)
    errors = surprise.sizes(surprise.error, others)
    is_missed = errors > 10 * np.quantile(errors, 0.95) + 0.1 * surprise.length.usual
    return np.union1d(jumps, others[is_missed]) if is_missed.sum() <= len(jumps) else jumps


def _kind(gaps: np.ndarray) -> str | None:
    """ "resets" or "real", by Bartlett's test of whether the gaps could be exponential."""
    from scipy.special import chdtr  # a tenth of a second, which most logs never need

    count = len(gaps)
    statistic = -2 * np.sum(np.log(gaps / gaps.mean())) / (1 + (count + 1) / (6 * count))
    chance = chdtr(count - 1, max(statistic, 0))
    varies = gaps.std() / gaps.mean() >= _LEAST_VARIATION
    if chance < _REGULAR and not varies:
        return "resets"
    return "real" if count >= _FEWEST_RANDOM and (chance > _RANDOM or varies) else None
