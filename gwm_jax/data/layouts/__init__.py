"""Layouts: what each project's arrays mean. Each gives a `Log`, which then gets every check.

A new one is a function from `Contents` to a `Log`, or to None if the file is not its own.
"""

from gwm_jax.data.files.stored import Contents
from gwm_jax.data.layouts import batches, frame_table, groups, stable_worldmodel, steps
from gwm_jax.data.log import Log
from gwm_jax.data.roles import Choice

_LAYOUTS = (stable_worldmodel.read, groups.read, frame_table.read, batches.read)


def interpret(contents: Contents, choice: Choice) -> Log:
    """By the first layout that knows the file. Any other has a row for each step."""
    logs = (read(contents, choice) for read in _LAYOUTS)
    return next((log for log in logs if log is not None), None) or steps.read(contents, choice)
