"""Which flags are true endings, and what becomes of one whose step has no last observation."""

import re

import numpy as np

from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.checks.sketch import Sketch
from gwm_jax.data.log import Log, counted, following, preceding

_CERTAIN = r"terminated|termination|is_terminal"  # names that never cover a time limit


def check(log: Log, _: Sketch, assumed: Assumptions) -> Log:
    """The step before such a step takes over its ending, and any reward beyond the usual one."""
    if "terminal" not in log.by_row or not log.is_kept.any():
        return log
    name = " ".join(log.reading.roles.get("terminal", ())).lower()
    if "done" in name and "timeout" in log.by_row:
        log = log.with_columns(terminal=log.flag("terminal") & ~log.flag("timeout"))
    is_lost = log.flag("terminal") & ~log.is_kept & log.is_last
    is_heir = following(is_lost) & log.is_kept & ~log.is_last & ~log.flag("terminal")
    is_certain = "timeout" in log.by_row or bool(re.search(_CERTAIN, name))
    if assumed.checks or not is_heir.any():
        return log
    columns = {"terminal": log.flag("terminal") | is_heir} if is_certain else {}
    if "reward" in log.by_row:
        reward = log.by_row["reward"]
        usual = np.nanmedian(reward[log.is_kept])
        extra = following(np.where(preceding(is_heir), np.nan_to_num(reward - usual), 0))
        if extra.any() and (is_certain or usual == 0):
            columns["reward"] = (reward + extra).astype(np.result_type(reward, np.float32))
    if not columns:
        return log
    what = " and ".join(name.replace("terminal", "ending") for name in columns)
    count = counted(int(is_heir.sum()), "episode")
    text = f"In {count}, the last step leads to no observation, so the one before has its {what}."
    return log.with_columns(**columns).noting(text)
