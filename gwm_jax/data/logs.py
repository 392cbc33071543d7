"""Named arrays, as logs really store them, to `Transitions`. docs/data.md lists the layouts."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gwm_jax.data import parts
from gwm_jax.data.transitions import Transitions, numbers
from gwm_jax.errors import InputError

MAX_BYTES = 8 * 2**30
_LOG = logging.getLogger(__name__)
_SPELLINGS = {
    "obs": ("observation", "observations"),
    "next_obs": ("next_observation", "next_observations"),
    "frames": (),
    "obs_index": (),
    "next_index": (),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminal": ("terminals", "termination", "terminations", "terminated", "done", "dones"),
    "timeout": ("timeouts", "truncation", "truncations", "truncated"),
    "episode": ("episodes",),
    "scene": ("scenes",),
    "state": ("states",),
    "next_state": ("next_states",),
}
_ROLES = {name: role for role, others in _SPELLINGS.items() for name in (role, *others)}
_OBSERVATIONS = ("obs", "next_obs", "frames")
_PER_FRAME = ("obs", "state")


def wanted(names: Iterable[str], keys: Sequence[str] | None) -> list[str]:
    """Those of a file's arrays that are worth reading. A part is named as in `obs/image`."""
    split = [(name, *name.partition("/")[::2]) for name in names]
    known = [(name, part) for name, head, part in split if head in _ROLES]
    has_all = set(keys or ()) <= {part for _, part in known}
    return [name for name, part in known if not (keys and part and has_all) or part in keys]  # type: ignore[operator]


def require_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} unpacks to {size / 2**30:.1f} GiB, over the limit of "
            f"{MAX_BYTES / 2**30:.0f} GiB. Store it as a folder of .npy files, which stays on disk."
        )


def interpret(stored: Mapping[str, Any], keys: Sequence[str] | None = None) -> Transitions:
    """The transitions in arrays that `wanted` chose. None of them spans a reset."""
    arrays = _by_role(stored, keys)
    if "obs" in arrays and "action" in arrays:
        obs, action = arrays["obs"], arrays["action"]
        if _is_by_episode(arrays):
            return _from_episodes(arrays)
        if "next_obs" not in arrays and len(obs) == len(action) + 1:
            return _from_episodes({name: array[None] for name, array in arrays.items()})
        if "timeout" in arrays or (
            "next_obs" not in arrays and {"terminal", "episode"} & {*arrays}
        ):
            return _from_stream(arrays)
    arrays.pop("timeout", None)
    arrays.setdefault("action", None)
    return Transitions(**arrays)


def _by_role(stored: Mapping[str, Any], keys: Sequence[str] | None) -> dict[str, Any]:
    spelt: dict[str, str] = {}
    groups: dict[str, dict[str, Any]] = {}
    for name, array in stored.items():
        head, _, part = name.partition("/")
        role = _ROLES[head]
        if spelt.setdefault(role, head) != head:
            raise InputError(f"Both '{spelt[role]}' and '{head}' could be '{role}'. Remove one.")
        groups.setdefault(role, {}).update({part: array} if part else parts.fields(array))
    arrays = {}
    for role, group in groups.items():
        array = group.get("")
        if array is not None and not hasattr(array, "__array__"):  # frames that stay on disk
            arrays[role] = array
        else:
            array = parts.gather(spelt[role], group, keys if role in _OBSERVATIONS else None)
            arrays[role] = numbers(spelt[role], array)
    return arrays


def _is_by_episode(arrays: Mapping[str, np.ndarray]) -> bool:
    """Whether the first two axes are episodes and time."""
    obs, action = arrays["obs"], arrays["action"]
    flags = [arrays[name] for name in ("reward", "terminal", "timeout") if name in arrays]
    if obs.ndim < 3 or action.ndim < 2 or any(flag.shape[:2] != action.shape[:2] for flag in flags):
        return False
    if "next_obs" not in arrays:
        return obs.shape[:2] == (len(action), action.shape[1] + 1)
    is_labels = (action % 1 == 0).all() and not (action.sum(axis=1) == 1).all()
    return obs.shape[:2] == action.shape[:2] and bool(flags or action.ndim == 3 or is_labels)


def _ends(arrays: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    ends = np.zeros(shape, bool)
    for name in {"terminal", "timeout"} & arrays.keys():
        ends |= arrays[name].reshape(shape) != 0
    return ends


def _require_leading(arrays: Mapping[str, np.ndarray], name: str, leading: tuple[int, ...]) -> None:
    shape, is_flag = arrays[name].shape, name in ("terminal", "timeout", "episode")
    if shape[: len(leading)] != leading or (is_flag and np.prod(shape) != np.prod(leading)):
        raise InputError(f"'{name}' has shape {shape}; to match 'action', give it {leading} rows.")


def _from_episodes(arrays: dict[str, np.ndarray]) -> Transitions:
    """Actions (E, T, ...), with observations (E, T + 1, ...) or with two of (E, T, ...)."""
    count, length = arrays["action"].shape[:2]
    has_next = "next_obs" in arrays
    if count > 1:
        for name in {"episode", "scene"} & arrays.keys():
            if arrays[name].ndim == 1:
                arrays[name] = np.repeat(arrays[name][:, None], length, axis=1)
    for name in arrays:
        _require_leading(arrays, name, (count, length + (name in _PER_FRAME and not has_next)))
    ends = _ends(arrays, (count, length))
    is_after_end = np.cumsum(ends, axis=1) > ends
    for episode in np.flatnonzero(is_after_end[:, -1]):
        end = np.argmax(ends[episode])
        rest = arrays["obs"][episode, end + 2 :]
        if (rest != rest[:1]).any():
            raise InputError(
                f"'obs' goes on in episode {episode} after its end in row {end}, so which step "
                "spans the reset is unclear. Store obs, action and next_obs with one row a step."
            )
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}
    flat.setdefault("episode", np.repeat(np.arange(count), length))
    rows = np.flatnonzero(~is_after_end)
    return _chosen(flat, rows, rows if has_next else rows + rows // length)


def _from_stream(arrays: dict[str, np.ndarray]) -> Transitions:
    """Episodes end to end with one row a step, as D4RL stores them."""
    count, obs = len(arrays["action"]), arrays["obs"]
    for name in arrays:
        _require_leading(arrays, name, (count,))
    ends = _ends(arrays, (count,))
    if "episode" in arrays:
        ends[:-1] |= np.diff(arrays["episode"].ravel()) != 0
    arrays.setdefault("episode", np.cumsum(ends) - ends)
    if "next_obs" not in arrays:
        rows = np.flatnonzero(~ends[:-1])
        arrays.pop("terminal", None)  # the rows that it marks have no next observation
        return _chosen(arrays, rows, rows)
    rows, inner = np.arange(count), np.flatnonzero(ends[:-1])
    if len(inner) > 1 and np.array_equal(arrays["next_obs"][inner], obs[inner + 1]):
        _LOG.warning(
            "Left out %d last steps, whose next observation begins an episode.", len(inner)
        )
        rows = np.flatnonzero(~ends)
    return _chosen(arrays, rows, rows)


def _chosen(arrays: dict[str, Any], rows: np.ndarray, frame_rows: np.ndarray) -> Transitions:
    """These steps. Without 'next_obs', a step leads to the frame after its own."""
    arrays.pop("timeout", None)
    if "next_obs" in arrays:
        is_all = len(rows) == len(arrays["action"])
        return Transitions(**{name: a if is_all else a[rows] for name, a in arrays.items()})
    arrays.pop("next_state", None)
    columns = {name: array[rows] for name, array in arrays.items() if name not in _PER_FRAME}
    return Transitions(
        frames=arrays["obs"],
        state=arrays.get("state"),
        obs_index=frame_rows,
        next_index=frame_rows + 1,
        **columns,
    )
