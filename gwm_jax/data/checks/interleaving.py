"""Rows of several environments in turn, which are put back in each one's own order."""

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.log import NO_FRAME, Log, following
from gwm_jax.errors import InputError

_MOST_ENVS = 256
_SAMPLE = 4096
_ROWS_EACH = 8
_FEATURES = 16
_BETTER = 1.5  # the information at the environments' lag, over that between neighbouring rows
_MOSTLY = 0.5
_APART = 0.15  # the squared distance between neighbouring rows, over that between any two


def check(log: Log, sketch: Sketch, assumed: Assumptions) -> Log:
    """Also ends the episodes that columns mark, which can only be done in that order."""
    env = _environments(log, sketch, assumed)
    if env is not None:
        log = _regrouped(log, env)
    is_last = np.zeros(len(log), bool)
    if "is_first" in log.by_row:
        is_last |= following(log.flag("is_first"))
    if "episode" in log.by_row:
        is_last[:-1] |= np.diff(log.by_row["episode"]) != 0
    if is_last.any() or "episode" in log.by_row:
        log = log.ending_at(is_last)
        log = log.replace(episodes="listed") if log.episodes == "unlisted" else log
    return log.replace(width=0)


def _environments(log: Log, sketch: Sketch, assumed: Assumptions) -> np.ndarray | None:
    """(N,) each row's environment, or None if the rows are in order."""
    count = None
    if log.width:
        if assumed.envs not in (None, 1, log.width, len(log) // log.width):
            raise InputError(f"Neither leading axis has the length {assumed.envs}.")
        count = assumed.envs or _lag(log, sketch, [log.width])
        count = log.width if count == log.width or log.width == 1 else None
    elif assumed.envs:
        count = assumed.envs if assumed.envs > 1 else None
    elif log.form == "frames" or assumed.checks:
        return None
    else:
        for name in ("env", "episode") if log.form == "stream" else ("env",):
            ids = log.by_row.get(name, np.zeros(1))
            changes = np.count_nonzero(np.diff(ids))
            if changes > max(_MOSTLY * len(log), 2 * len(np.unique(ids))) or (
                name == "env" and changes
            ):
                return np.unique(ids, return_inverse=True)[1]
        if log.episodes == "unlisted" and "episode" not in log.by_row:
            count = _lag(log, sketch, range(2, min(_MOST_ENVS, len(log) // _ROWS_EACH) + 1))
        # Pairs are true in any order, so they keep theirs unless a reset may be among them.
        if count and log.form == "pairs":
            is_chained = sketch.is_same(log.target[:-count], log.source[count:])
            is_suspect = is_chained[log.is_flagged[:-count]]
            count = count if len(is_suspect) and is_suspect.mean() > _MOSTLY else None
    return None if count is None else np.arange(len(log)) % count


def _lag(log: Log, sketch: Sketch, lags: range | list[int]) -> int | None:
    """Which of `lags` the rows follow each other at, if any does so better than 1."""
    is_seen = np.append(sketch.is_seen[log.source[: max(_SAMPLE, 4 * max(lags, default=0))]], False)
    count = int(np.argmin(is_seen))
    source, target = log.source[:count], log.target[:count]
    if not (lags := [lag for lag in lags if lag < count]):
        return None
    if log.form == "pairs":
        shares = [sketch.is_same(target[:-lag], source[lag:]).mean() for lag in (1, *lags)]
        best = int(np.argmax(shares))
        return lags[best - 1] if best and shares[best] > max(_MOSTLY, 2 * shares[0]) else None

    x = sketch.features[source].astype(float)
    x -= x.mean(axis=0)
    variances, axes = np.linalg.eigh(x.T @ x / count)
    kept = np.flatnonzero(variances > 1e-8 * variances[-1])[-min(_FEATURES, max(2, count // 16)) :]
    if not len(kept):
        return None
    white = x @ (axes[:, kept] / np.sqrt(variances[kept]))
    values = np.array([_information(white, lag) for lag in (1, *lags)])
    best = int(np.argmax(values >= 0.97 * values.max()))
    chance = 3 * len(kept) ** 2 / count + 0.1
    if not best or values[best] < _BETTER * values[0] + chance:
        return None
    # One environment that goes round a cycle resembles itself a period later too.
    lag = lags[best - 1]
    near, next_ = (np.square(white[n:] - white[:-n]).sum(axis=1) for n in (lag, 1))
    is_moving = np.mean(near > 0) > 0.1
    is_apart = np.median(next_) > _APART * np.median(np.square(white - white[::-1]).sum(axis=1))
    return lag if is_moving and is_apart and near.mean() < next_.mean() else None


def _information(white: np.ndarray, lag: int) -> float:
    """What a linear map of each row tells of the one `lag` later, in nats."""
    before, after = white[:-lag], white[lag:]
    noise = 1e-3 * np.eye(white.shape[1])
    cross, own = before.T @ after / len(after), after.T @ after / len(after) + noise
    left = own - cross.T @ np.linalg.solve(before.T @ before / len(before) + noise, cross)
    return float(np.linalg.slogdet(own)[1] - np.linalg.slogdet(left)[1]) / 2


def _regrouped(log: Log, env: np.ndarray) -> Log:
    order = np.argsort(env, kind="stable")
    is_last = np.append(np.diff(env[order]) != 0, True)
    by_row = {name: column for name, column in log.by_row.items() if name != "env"}
    is_batch, log = bool(log.width), log.replace(by_row=by_row).take(order)
    log = log.replace(is_last=is_last, episodes="unlisted")
    if log.form == "stream":
        log = log.replace(
            target=np.where(is_last, NO_FRAME, following(log.source)), is_kept=~is_last
        )
    if (count := env.max() + 1) == 1:
        return log
    if is_batch or np.array_equal(order, np.arange(len(log))):
        return log.noting(f"It holds {count} environments side by side.")
    return log.noting(f"Parted the rows of {count} interleaved environments.", is_mend=True)
