"""The one trainer: runs phases in chunks, and logs and checkpoints between them."""

import math
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np
import tqdm

from gwm_jax.training import chunk, devices
from gwm_jax.training.checkpoints import Checkpoints, Log, json_numbers
from gwm_jax.training.phase import Phase, Variables

CHECKPOINT_SECONDS = 10.0
_CHUNKS = 40
_LONGEST_CHUNK = 250


def member_keys(members: Sequence[tuple[int, int]], stream: int) -> np.ndarray:
    """Threefry key data (members, 2) that depends only on each (seed, restart) and `stream`."""
    return np.stack([np.random.SeedSequence([*m, stream]).generate_state(2) for m in members])


def fit(
    phases: Sequence[Phase],
    variables: Variables,
    members: Sequence[tuple[int, int]],
    checkpoints: Checkpoints | None = None,
    *,
    batch_devices: int = 1,
    progress: bool = False,
    observe: Callable[[int, Variables], None] | None = None,
) -> tuple[Variables, Log]:
    """Trains every member through `phases`, going on from the last checkpoint if there is one.

    Members never exchange numbers, so one that diverges leaves the others unharmed.

    Args:
        phases: run in order, each with a fresh optimiser.
        variables: initial values, with a leading axis of members.
        members: the (seed, restart) of each, from which its batches are drawn.
        checkpoints: where to save and resume.
        batch_devices: how many devices share one member's batch.
        progress: show a bar on standard error, if that is a terminal.
        observe: called after each chunk, with the updates made and the variables.
    """
    layout = devices.Layout(len(members), batch_devices)
    done, saved, log = checkpoints.latest() if checkpoints else (0, None, [])
    variables = saved["variables"] if saved else variables
    total, saved_at, before = sum(phase.steps for phase in phases), time.monotonic(), 0
    with tqdm.tqdm(total=total, initial=done, unit="step", disable=not progress or None) as bar:
        for number, phase in enumerate(phases, start=1):
            first, before = before, before + phase.steps
            if done >= before:
                continue
            bar.set_description(phase.name)
            state = chunk.initial_state(phase, variables)
            if saved and done > first:
                structure = jax.tree.structure(state.optimizer)
                state = state._replace(optimizer=jax.tree.unflatten(structure, saved["optimizer"]))
            period = phase.refresh_every or phase.steps
            length = math.ceil(period / _chunks_in(period, phase.steps))
            state, keys = layout.scatter((state, member_keys(members, number)))
            inputs, advance = None, None
            while done < before:
                start = done - first
                if inputs is None or start % period == 0:
                    inputs = layout.place(phase.inputs(layout.gather(state.variables), start))
                advance = advance or chunk.compile_chunk(phase, length, layout, state, keys, inputs)
                stop = min(start + length, (start // period + 1) * period, phase.steps)
                state, terms = advance(state, keys, inputs, np.int32(start), np.int32(stop))
                terms, done = layout.gather(terms), first + stop
                entry = {"phase": phase.name, "step": stop, "update": done}
                log.append(entry | {name: json_numbers(value) for name, value in terms.items()})
                bar.set_postfix(loss=f"{np.median(terms['total']):.4g}", refresh=False)
                bar.update(stop - start)
                if observe:
                    observe(done, layout.gather(state.variables))
                is_due = done == total or time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                if checkpoints and devices.agreed(is_due):
                    host = layout.gather(state)
                    tree = {"variables": host.variables, "optimizer": jax.tree.leaves(host[1])}
                    if devices.is_first_process():
                        checkpoints.save(done, tree, log)
                    saved_at = time.monotonic()
            variables = layout.gather(state.variables)
    return variables, log


def _chunks_in(period: int, steps: int) -> int:
    """How many chunks fill `period` steps: enough for a curve and a prompt checkpoint."""
    return max(math.ceil(period / _LONGEST_CHUNK), min(period, _CHUNKS * period // steps), 1)
