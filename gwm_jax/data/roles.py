"""Which of a file's arrays or columns are the observations, the actions, and so on."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gwm_jax.data import clocks, names
from gwm_jax.data.files.stored import Arrays, Stored, side_by_side
from gwm_jax.errors import InputError

OBSERVATIONS = ("obs", "next_obs", "frames")
# An array with one of these names has its role for certain.
_NAMES = {
    "obs": "observation observations",
    "next_obs": "next_observation next_observations",
    "frames": "",
    "obs_index": "",
    "next_index": "",
    "action": "actions",
    "reward": "rewards",
    "terminal": "terminals termination terminations terminated done dones",
    "timeout": "timeouts truncation truncations truncated",
    "episode": "episodes",
    "scene": "scenes",
    "state": "states",
    "next_state": "next_states",
    "obs_categories": "",
    "action_categories": "",
}
# These serve, in any letter case and in this order, if the role is free and the shape fits.
_OTHER_NAMES = {
    "obs": "pixels image images img",
    "next_obs": "obs_next new_obs obs2 next_pixels",
    "action": "act acts",
    "reward": "next.reward rew rews",
    "terminal": "next.done is_terminal",
    "timeout": "is_last episode_terminals",
    "episode": "episode_index episode_id episode_idx ep ep_idx trajectory traj_id run run_id trial",
    "time": "time timestamp timestamps times t stamp time_s t_s time_ms seconds secs datetime",
    "dt": "dt",
    "env": "env env_id env_index env_idx",
    "is_first": "is_first episode_starts episode_start",
    "step_type": "step_type",
    "lengths": "lengths seq_lengths seq_lens episode_lengths ep_len ep_lens traj_lengths length",
    "ends": "episode_ends",
    "mask": "mask valid",
}
_ROLE = {name: role for role, others in _NAMES.items() for name in (role, *others.split())}
_SPELLINGS = {
    role: [n for n, own in _ROLE.items() if own == role] + _OTHER_NAMES.get(role, "").split()
    for role in _NAMES | _OTHER_NAMES
}
_VECTORS = ("obs", "next_obs", "action", "state", "next_state")
CHOOSABLE = (*_VECTORS, "time", "episode", "reward", "terminal", "timeout", "scene", "env")


class Choice(NamedTuple):
    """What the user asked to read."""

    keys: Sequence[str] | None = None  # among the parts of an observation
    columns: Mapping[str, Sequence[str]] = {}  # patterns by role


def choose(
    keys: str | Sequence[str] | None, columns: Mapping[str, str | Sequence[str]] | None
) -> Choice:
    def listed(names: str | Iterable[str]) -> list[str]:
        names = names.split(",") if isinstance(names, str) else names
        return [name.strip() for name in names if name.strip()]

    for role in columns or ():
        if role not in CHOOSABLE:
            raise InputError(f"There is no role {role!r}. Choose from {', '.join(CHOOSABLE)}.")
    return Choice(keys and listed(keys), {r: listed(p) for r, p in (columns or {}).items()})


def assign(arrays: Arrays, choice: Choice, is_table: bool = False) -> Arrays:
    """The arrays that have a role, by it. A part of an observation is named as in "obs/image"."""
    # A role with no pattern stays empty, whatever the names suggest.
    found = {r: _matching(arrays, r, patterns) for r, patterns in choice.columns.items()}

    def free() -> list[str]:
        taken = {name for own in found.values() for name in own.values()}
        return [name for name in arrays if name not in taken]

    found |= _by_name(free(), found)
    # These never become observations, even if their own role is taken.
    truths = [n for n in free() if names.is_truth(n) and arrays[n].dtype.kind in "biuf"]
    stamps = [n for n in free() if n not in truths and clocks.is_clock(n, arrays[n])]
    counters = [n for n in free() if is_table and names.is_counter(n)]
    for role, spellings in _SPELLINGS.items():
        if role not in found and not (role == "obs" and "frames" in found):
            spare = {*truths, *stamps, *counters} if role in _VECTORS else set(truths)
            usable = [name for name in free() if name not in spare]
            candidates = [_spelt(usable, each, is_table and role in _VECTORS) for each in spellings]
            candidates += [{"": name} for name in stamps if role == "time"]
            fitting = [own for own in candidates if own and _fits(role, own, arrays, found)]
            found |= {role: fitting[0]} if fitting else {}
    for role in ("state", "next_state"):
        own = {n: n for n in truths if ("next" in names.words(n)) == (role == "next_state")}
        if own and role not in found and _fits("state", own, arrays, found):
            found[role] = own
    if is_table and "obs" not in choice.columns:
        spare = {*truths, *stamps, *counters}
        rest = [n for n in free() if arrays[n].dtype.kind in "biuf" and n not in spare]
        found |= _observed(rest, found)
    if is_table and "time" not in found:
        _require_no_written_time(arrays, free())
    if not found.keys() & {"obs", "frames"} and "state" not in choice.columns:
        found = {role.replace("state", "obs"): own for role, own in found.items()}
    return {
        name: array
        for role, own in found.items()
        if own
        for name, array in _combined(
            role, {p: arrays[n] for p, n in own.items()}, choice, is_table
        ).items()
    }


def _observed(rest: list[str], found: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """A table's observations, given the `rest` of its numbers, which have no role."""
    if "obs" not in found:
        after = {name: name for name in rest if name.lower().startswith("next_")}
        own = {"obs": {name: name for name in rest if name not in after}, "next_obs": after}
        return {role: each for role, each in own.items() if each and role not in found}
    # Unlike "obs_3" and "obs.x", a name such as "obs_distance" may be one sensor's among others.
    worded = [n for n in found["obs"].values() if re.fullmatch(r"[a-z]+[ _][a-z].*", n.lower())]
    if rest and len(worded) == len(found["obs"]) and "next_obs" not in found:
        raise InputError(
            f"The observations may be {', '.join(worded)} alone, or {', '.join(rest)} too. Name "
            "them, with --columns=obs=."
        )
    return {}


def _require_no_written_time(arrays: Arrays, free: Iterable[str]) -> None:
    for name in free:
        if names.is_clock(name) and arrays[name].dtype.kind == "U":
            raise InputError(
                f"{arrays[name].label} has {str(arrays[name].load()[0])!r}. Write times as numbers "
                "or as in 2026-03-01 14:05:09.25, or leave them out with --columns=time=."
            )


def _matching(arrays: Arrays, role: str, patterns: Sequence[str]) -> dict[str, str]:
    found = []
    for pattern in patterns:
        # Brackets are text here, as in "range[0]".
        wildcard = pattern.lower().replace("[", "[[]")
        matches = [name for name in arrays if fnmatch.fnmatchcase(name.lower(), wildcard)]
        if not matches:
            file = f" in {next(iter(arrays.values())).file}" if arrays else ""
            raise InputError(
                f"No array or column{file} matches {pattern!r}, which is to be '{role}'."
            )
        found += [pattern] if pattern in arrays else matches
    return {name: name for name in found}


def _by_name(free: Iterable[str], taken: Collection[str]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    spelt: dict[str, str] = {}
    for name in free:
        head, _, part = name.partition("/")
        if shard := re.fullmatch(r"frames.(\d+)", name):
            head, part = "frames", f"#{int(shard[1]):012}"
        if (role := _ROLE.get(head)) and role not in taken:
            if spelt.setdefault(role, head) != head:
                raise InputError(
                    f"Both '{spelt[role]}' and '{head}' could be '{role}'. Remove one."
                )
            found.setdefault(role, {})[part] = name
    return found


def _spelt(free: Sequence[str], spelling: str, is_prefix: bool) -> dict[str, str]:
    """The names that are `spelling`, with any unit or part, as in "Time (s)" and "obs_3"."""
    part = r"(?:[ _./\[]|(?=\d))(.+)" if is_prefix else r"[./](.+)"
    pattern = rf"{re.escape(spelling).replace('_', '[ _]')}(?: ?[(\[][a-zµ]+[)\]]|{part})?"
    matches = (re.fullmatch(pattern, name, re.IGNORECASE) for name in free)
    return {match[1] or "": match[0] for match in matches if match}


def _fits(
    role: str, own: Mapping[str, str], arrays: Arrays, found: Mapping[str, Mapping[str, str]]
) -> bool:
    """Whether arrays with a common word for a name can be what the word suggests."""
    array = arrays[next(iter(own.values()))]
    if role in ("obs", "next_obs"):
        # In a table, an "image" may be a file's name or number.
        is_named_picture = re.match(r"im|pix", next(iter(own.values())).lower())
        is_single = len(own) == 1 and len(array.shape) == 1
        return bool(array.shape) and not (is_named_picture and is_single)
    if role == "action":
        return bool(array.shape)
    if not found.get("action") or not array.shape or (role != "state" and len(own) > 1):
        return False
    if array.dtype.kind not in ("biufU" if role in ("episode", "env") else "biuf"):
        return False
    rows = arrays[next(iter(found["action"].values()))].shape or (0,)
    if role in ("lengths", "ends"):
        return len(array.shape) == 1 and array.dtype.kind in "iu"
    if role == "mask":
        return len(array.shape) == 2 and array.shape[0] == rows[0] and array.shape[1] > 1
    return array.shape[0] - rows[0] in (0, 1) and (role == "state" or len(array.shape) <= 2)


def _combined(role: str, own: Arrays, choice: Choice, is_table: bool) -> Arrays:
    is_columns = is_table and all(len(array.shape) == 1 for array in own.values())
    if role in OBSERVATIONS and not is_columns:
        return _parts(role, own, choice.keys)
    if len(own) > 1 and role not in _VECTORS:
        raise InputError(f"'{role}' is one column, but {', '.join(own)} all match. Name one.")
    arrays: list[Stored] = [
        own[part] for part in (own if is_table or role in choice.columns else sorted(own))
    ]
    return {role: side_by_side(arrays) if len(own) > 1 or role in OBSERVATIONS else arrays[0]}


def _parts(role: str, own: Arrays, keys: Sequence[str] | None) -> Arrays:
    """By default, all the parts that are numbers. One alone stays plain."""
    is_sharded = any(part.startswith("#") for part in own)
    if is_sharded and "" in own:
        raise InputError("It has both frames.npy and numbered shards. Keep one or the other.")
    if is_sharded:
        return {f"{role}{part}": own[part] for part in sorted(own)}
    if (whole := own.get("")) and whole.dtype.names:
        own = whole.fields()
    for key in keys or ():
        if key not in own:
            has = ", ".join(own) or "none: leave out --keys"
            raise InputError(f"'{role}' has no key {key!r}. Its keys are {has}.")
    numeric = [part for part in own if own[part].dtype.kind in "biuf"]
    chosen = sorted(keys or numeric or own)
    return {f"{role}/{part}" if len(chosen) > 1 else role: own[part] for part in chosen}
