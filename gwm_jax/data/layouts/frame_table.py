"""Our own frames layout: each frame once, and the row numbers of each transition's two."""

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.files.stored import Contents
from gwm_jax.data.layouts.assembly import frames_of, has, reading_of, require_sound
from gwm_jax.data.log import Log
from gwm_jax.data.transitions import Reading, Transitions
from gwm_jax.errors import InputError

_BY_ROW = ("action", "reward", "terminal", "episode", "scene", "dt")
_EXTRAS = ("obs_categories", "action_categories")
_OTHERS = ("obs_index", "next_index", "state")


def read(contents: Contents, choice: roles.Choice) -> Log | None:
    arrays = contents.pieces[0]
    if not arrays.keys() & {"obs_index", "next_index"}:
        return None
    piece = roles.assign(arrays, choice)
    if not has(piece, "frames"):
        return None
    if has(piece, "obs") or has(piece, "next_obs"):
        raise InputError("The data has both 'frames' and 'obs' or 'next_obs'; keep one layout.")
    if len(contents.pieces) > 1:
        raise InputError("Each of its files is a whole data set. Name one of them.")
    piece = {
        n: a for n, a in piece.items() if n.startswith("frames") or n in _BY_ROW + _EXTRAS + _OTHERS
    }
    require_sound([piece])
    columns = {name: array.load() for name, array in piece.items() if not name.startswith("frames")}
    data = Transitions(frames=frames_of([piece]), **columns)
    return log_of(data, reading_of("frames, and their row numbers", piece, arrays))


def log_of(data: Transitions, reading: Reading) -> Log:
    """Of transitions in the frames layout."""
    return Log(
        reading=reading,
        form="frames",
        frames=data.frames,
        by_frame={} if data.state is None else {"state": data.state},
        by_row={name: own for name in _BY_ROW if (own := getattr(data, name)) is not None},
        source=data.obs_index,
        target=data.next_index,
        is_last=np.arange(len(data)) == len(data) - 1,
        is_kept=np.ones(len(data), bool),
        row=np.arange(len(data)),
        is_aligned=True,
        extras={name: getattr(data, name) for name in _EXTRAS},
    )
