"""stable-worldmodel's HDF5: flat columns, with `ep_len` and `ep_offset`."""

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.files.stored import Contents
from gwm_jax.data.layouts.assembly import assemble, reading_of
from gwm_jax.data.log import Log, following
from gwm_jax.errors import InputError

_DEFAULTS = {"obs": ("pixels", "observation", "proprio"), "state": ("state", "qpos", "proprio")}


def read(contents: Contents, choice: roles.Choice) -> Log | None:
    arrays = contents.pieces[0]
    if not {"ep_len", "ep_offset"} <= arrays.keys():
        return None
    if len(contents.pieces) > 1:
        raise InputError("Each of its files is a whole data set. Name one of them.")
    columns = {**({"obs": choice.keys} if choice.keys else {}), **choice.columns}
    for role, names in _DEFAULTS.items():
        free = [n for n in names if n in arrays and not any(n in own for own in columns.values())]
        columns = ({role: free[:1]} if free else {}) | columns
    # The episodes are listed, so the flag for a time limit adds nothing.
    usable = {name: a for name, a in arrays.items() if name not in ("truncated", "observation")}
    usable |= {name: arrays[name] for own in columns.values() for name in own if name in arrays}
    piece = roles.assign(usable, roles.Choice(None, columns))
    reading = reading_of("stable-worldmodel", piece | {"offsets": arrays["ep_offset"]}, arrays)
    log = assemble([piece], reading, stays_on_disk=True)

    lengths, offsets = (arrays[name].load().astype(int) for name in ("ep_len", "ep_offset"))
    if (
        lengths.shape != offsets.shape
        or min(lengths.min(), offsets.min()) < 0
        or (offsets + lengths).max() > len(log)
    ):
        raise InputError(f"'ep_len' and 'ep_offset' do not describe its {len(log)} rows.")
    # The recorder moves each action back to the frame that it left, but not what came of it.
    arrivals = {n: following(log.by_row[n]) for n in ("reward", "terminal") if n in log.by_row}
    step = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    log = log.with_columns(**arrivals).take(np.repeat(offsets, lengths) + step)
    return log.ending_at(following(step) == 0).replace(episodes="listed", is_aligned=True)
