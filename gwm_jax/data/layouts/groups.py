"""A group of arrays for each episode: robomimic's, d3rlpy's, and C-SWM's or HOWM's HDF5."""

import re

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.dataset import first_seen_ids
from gwm_jax.data.files.stored import Arrays, Contents, Stored
from gwm_jax.data.layouts.assembly import assemble, reading_of, renamed, with_first_picture
from gwm_jax.data.log import Log

_CSWM = "C-SWM's group for each episode"
_PATTERNS = {
    _CSWM: r"(?P<episode>\d+)/(?P<name>.+)",
    "robomimic": r"data/demo_(?P<episode>\d+)/(?P<name>.+)",
    "d3rlpy": r"(?P<name>observations|actions|rewards|terminated)_(?P<episode>\d+)_?(?P<part>\d*)",
    "a group for each episode": r"(\w+/)?[A-Za-z]+[_-]?(?P<episode>\d+)/(?P<name>.+)",
}


def read(contents: Contents, choice: roles.Choice) -> Log | None:
    if contents.is_table or contents.pieces[0].keys() & {"action", "actions"}:
        return None
    for layout, pattern in _PATTERNS.items():
        if episodes := [each for file in contents.pieces for each in _episodes(file, pattern)]:
            others = [name for name in contents.pieces[0] if not re.fullmatch(pattern, name)]
            return _joined(layout, episodes, others, choice)
    return None


def _episodes(arrays: Arrays, pattern: str) -> list[Arrays]:
    episodes: dict[int, Arrays] = {}
    for full, array in arrays.items():
        if match := re.fullmatch(pattern, full):
            name = "/".join(filter(None, (match["name"], match.groupdict().get("part"))))
            episodes.setdefault(int(match["episode"]), {})[name] = renamed(array, name)
    return [episodes[number] for number in sorted(episodes)]


def _with_ending(episode: Arrays) -> Arrays:
    """d3rlpy's `terminated` is one flag for the whole episode."""
    if "actions" not in episode or not (flag := episode.get("terminated")) or flag.shape:
        return episode
    is_last = np.arange(episode["actions"].shape[0])[::-1] == 0
    return episode | {"terminated": Stored.of("terminated", is_last & bool(flag.load()))}


def _has_state_for_each_step(episode: Arrays, first: Arrays) -> bool:
    states, actions = episode.get("states"), episode.get("actions") or episode.get("action")
    if not (states and actions and states.shape and actions.shape and "states" in first):
        return False
    is_alike = states.shape[1:] == first["states"].shape[1:]
    return is_alike and states.shape[0] - actions.shape[0] in (0, 1)


def _joined(layout: str, episodes: list[Arrays], others: list[str], choice: roles.Choice) -> Log:
    is_cswm = layout == _CSWM and "next_obs" in episodes[0] and not choice.columns
    episodes = [_with_ending(each) for each in episodes] if layout == "d3rlpy" else episodes
    # robomimic's `states` may be a dummy, or the simulator's at another rate.
    unusable = {
        name for each in episodes for name, a in each.items() if not a.shape or not a.nbytes
    }
    unusable -= {"action", "actions", "obs", "next_obs", "observations"}
    if not all(_has_state_for_each_step(each, episodes[0]) for each in episodes):
        unusable.add("states")
    if is_cswm:
        unusable |= episodes[0].keys() - {"obs", "next_obs", "action"}
    pieces = [
        with_first_picture(
            roles.assign({n: a for n, a in each.items() if n not in unusable}, choice),
            any(choice),
        )
        for each in episodes
    ]
    reading = reading_of(layout, pieces[0], [*episodes[0], *others])
    log = assemble(pieces, reading, stays_on_disk=True).replace(episodes="listed")
    if not is_cswm:
        return log
    scene = np.zeros(len(episodes), int)
    if all("ids" in each for each in episodes):
        scene = first_seen_ids(np.sort([each["ids"].rows(np.arange(1))[0] for each in episodes]))  # type: ignore[misc]
    return log.with_columns(scene=np.repeat(scene, [piece["action"].shape[0] for piece in pieces]))
