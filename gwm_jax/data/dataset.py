"""Transitions as a graph over distinct observations: what training and evaluation read."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.frames import Frames, blocks
from gwm_jax.data.transitions import Transitions
from gwm_jax.threads import in_threads

_SAMPLE_NUMBERS = 2**26
_FEWEST_FRAMES = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """N transitions in which identical observations share one row of `frames`.

    The frames may be in memory or on disk. It leaves out the true state, so nothing that takes it
    can leak that into training.
    """

    frames: Frames  # (F, ...)
    source: np.ndarray  # (N,) rows of `frames`
    target: np.ndarray  # (N,)
    action: np.ndarray  # (N,) indices or (N, A) floats
    continues: np.ndarray  # (N,) true where the next row carries on from this one
    reward: np.ndarray | None
    terminal: np.ndarray | None
    episode: np.ndarray | None
    scene: np.ndarray | None
    observations: ObservationFormat
    actions: ActionFormat
    fingerprint: str  # the same for the same transitions, in either layout
    states_recur: bool  # most moves touch a state that is left, or entered, more than once

    def __len__(self) -> int:
        return len(self.source)

    @property
    def is_lattice(self) -> bool:
        """Internal: whether discrete actions move among states that recur."""
        return self.states_recur and self.actions.is_discrete

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Internal: these rows of `frames`, as a network takes them."""
        return self.observations.canonical(self.frames[rows])

    def affordable(self, count: int) -> int:
        """Internal: `count`, or fewer if a sample of so many frames would be too large."""
        return min(count, max(_FEWEST_FRAMES, _SAMPLE_NUMBERS // self.observations.size))

    def states(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The distinct frames that these transitions touch."""
        return np.union1d(self.source[rows], self.target[rows])

    def revisits_states(self) -> bool:
        """Internal: `states_recur`, of these very rows."""
        return states_recur(self.source, self.target, self.frames.shape[0])

    def subset(self, rows: np.ndarray) -> "Dataset":
        """Internal: these transitions alone, in order, over the same frames."""
        columns = ("source", "target", "action", "reward", "terminal", "episode", "scene")
        kept = {name: array[rows] for name in columns if (array := getattr(self, name)) is not None}
        continues = self.continues[rows] & np.append(np.diff(rows) == 1, False)
        return dataclasses.replace(self, continues=continues, **kept)

    def pairs(self) -> np.ndarray:
        """Internal: (N,) a number for each state-action pair, in order of first appearance."""
        return first_seen_ids(np.column_stack([self.source, self.action]))

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """Internal: `rows` without repeats of the same transition."""
        table = np.column_stack([self.source[rows], self.action[rows], self.target[rows]])
        return np.sort(rows[np.unique(table, axis=0, return_index=True)[1]])

    def run_starts(self, rows: np.ndarray, length: int) -> np.ndarray:
        """Internal: those of `rows` that begin `length` consecutive transitions among them."""
        is_chosen = np.zeros(len(self) + 1, bool)
        is_chosen[rows] = True
        breaks = np.concatenate([[0], np.cumsum(~(self.continues & is_chosen[1:]))])
        return rows[breaks[np.minimum(rows + length - 1, len(self))] == breaks[rows]]

    def segment_starts(self, rows: np.ndarray, length: int) -> np.ndarray:
        """Internal: where `rows` are cut into runs of `length` that do not overlap."""
        begins = np.append(True, (np.diff(rows) > 1) | ~self.continues[rows[:-1]])
        offset = rows - np.maximum.accumulate(rows * begins)
        return np.intersect1d(rows[offset % length == 0], self.run_starts(rows, length))

    def longest_run(self, rows: Sequence[np.ndarray], wanted: int, share: float = 0.5) -> int:
        """Internal: the longest run, up to `wanted`, that this share of all `rows` can begin."""
        for length in range(wanted, 1, -1):
            if all(len(self.run_starts(own, length)) >= share * len(own) for own in rows):
                return length
        return 1


def index(
    data: Transitions,
    actions: ActionFormat | None = None,
    observations: ObservationFormat | None = None,
) -> Dataset:
    """Finds the identical observations in `data`, reading each frame once.

    The formats are those of the model that will read it, if there is one yet.
    """
    actions = actions or ActionFormat.infer(data)
    digests = _digests(data.frames)
    _, first_row, state = np.unique(digests, return_index=True, return_inverse=True)
    source, target = (first_row[state[rows]] for rows in (data.obs_index, data.next_index))
    continues = np.append(target[:-1] == source[1:], False)
    if data.episode is not None:
        continues[:-1] &= data.episode[:-1] == data.episode[1:]
    if data.terminal is not None:
        continues &= ~data.terminal
    return Dataset(
        frames=data.frames,
        source=source.astype(np.int32),
        target=target.astype(np.int32),
        action=actions.canonical(data.action, data.dt),
        continues=continues,
        reward=data.reward,
        terminal=data.terminal,
        episode=data.episode,
        scene=data.scene,
        observations=observations or ObservationFormat.infer(data),
        actions=actions,
        fingerprint=fingerprint(data, actions, digests=digests),
        states_recur=states_recur(source, target, data.frames.shape[0]),
    )


def fingerprint(
    data: Transitions,
    actions: ActionFormat,
    rows: int | None = None,
    digests: np.ndarray | None = None,
) -> str:
    """Of the first so many `rows`, or all. It is the same in either layout."""
    digests = _digests(data.frames) if digests is None else digests
    ends = (digests[each[:rows]].tobytes() for each in (data.obs_index, data.next_index))
    digest = hashlib.sha256(b"".join(ends))
    for column in (data.action, data.reward, data.terminal, data.episode, data.scene):
        digest.update(b"-" if column is None else column[:rows].astype(np.float64).tobytes())
    if actions.dt and data.dt is not None and np.ptp(data.dt[:rows]):
        digest.update(data.dt[:rows].astype(np.float64).tobytes())
    return digest.hexdigest()[:16]


def states_recur(source: np.ndarray, target: np.ndarray, size: int) -> bool:
    """Whether most moves touch a state that is left, or entered, more than once."""
    moved = source != target  # standing still is not a return to a state
    source, target = source[moved], target[moved]
    repeats = (np.bincount(source, minlength=size) > 1) | (np.bincount(target, minlength=size) > 1)
    return not moved.any() or bool(np.mean(repeats[source] | repeats[target]) > 0.5)


def preprocessed_copy(
    data: Dataset, preprocess: Callable[[np.ndarray], npt.ArrayLike] = np.asarray, capacity: int = 0
) -> Dataset:
    """The moves of `data` in memory, as a training step gathers from them.

    It has each distinct frame once, in canonical form and put through `preprocess`. Every array is
    filled up with zeros to `capacity` rows, so that data that grows keeps its shape.
    """
    states = data.states()
    frames, filled = np.empty(0), 0
    canonical = map(data.observations.canonical, blocks(data.frames, states))
    for block in in_threads(lambda block: np.asarray(preprocess(block)), canonical):
        if not filled:
            frames = _aligned_zeros((max(capacity, len(states)), *block.shape[1:]), block.dtype)
        frames[filled : filled + len(block)] = block
        filled += len(block)
    source, target = np.searchsorted(states, [data.source, data.target]).astype(np.int32)
    moves = {"source": source, "target": target, "action": data.action, "continues": data.continues}
    return dataclasses.replace(
        data,
        frames=frames,
        observations=ObservationFormat.of(frames),
        fingerprint="",
        states_recur=False,
        **dict.fromkeys(("reward", "terminal", "episode", "scene")),  # type: ignore[arg-type]
        **{name: padded(column, capacity) for name, column in moves.items()},  # type: ignore[arg-type]
    )


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """`array` with zeros appended to reach `length` rows, if it has fewer."""
    if len(array) >= length:
        return array
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """CPU devices share a buffer with NumPy, rather than copy it, if it is 64-byte aligned."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def first_seen_ids(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct rows of `values` from 0, so that appending rows changes no number."""
    _, first, inverse = np.unique(values, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse.reshape(-1)]


def _digests(frames: Frames) -> np.ndarray:
    def of_block(block: np.ndarray) -> bytes:
        # Adding 0 turns -0.0 into 0.0, which is the same observation in other bytes.
        block = block + 0 if block.dtype.kind == "f" else block
        rows = np.ascontiguousarray(block).reshape(len(block), -1)
        return b"".join(hashlib.sha256(row.data).digest()[:16] for row in rows)

    return np.frombuffer(b"".join(in_threads(of_block, blocks(frames))), "V16")
