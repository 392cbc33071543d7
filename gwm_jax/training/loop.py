"""The one trainer: runs phases in chunks, and logs and checkpoints between them."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from gwm_jax.progress import Bar
from gwm_jax.training import chunk, devices
from gwm_jax.training.checkpoints import Checkpoint, Checkpoints, Log, json_numbers
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Variables
from gwm_jax.training.problem import Training

CHECKPOINT_SECONDS = 10.0
_CHUNKS = 40
_LONGEST_CHUNK = 250


class Chunk(NamedTuple):
    """What an observer is told after each stretch of updates."""

    entry: dict[str, Any]  # the log's newest
    variables: Callable[[], Variables]  # fetches every member's from the devices


@jax.enable_x64(False)  # or any constant would widen a carry
def fit(
    training: Training,
    members: Members,
    checkpoints: Checkpoints | None = None,
    *,
    progress: bool = False,
    observe: Callable[[Chunk], None] = lambda _: None,
) -> tuple[Variables, Log]:
    """Trains every member through the phases, going on from the last checkpoint if there is one.

    Members never exchange numbers, so one that diverges leaves the others unharmed.

    Args:
        training: the initial variables, and phases to run in order, each with a fresh optimiser.
        members: who trains. Each draws its batches by its own seed and restart.
        checkpoints: where to save and resume.
        progress: show a bar on standard error, if that is a terminal.
        observe: called after each chunk.
    """
    placement = devices.Placement(len(members), members.batch_devices)
    saved = checkpoints.latest(training.variables) if checkpoints else None
    done, variables, _, log = saved or Checkpoint(0, training.variables, [], [])
    total, saved_at, before = sum(p.steps for p in training.phases), time.monotonic(), 0
    with Bar(total=total, initial=done, unit="step", disable=not progress or None) as bar:
        for number, phase in enumerate(training.phases, start=1):
            first, before = before, before + phase.steps
            if done >= before:
                continue
            bar.set_description(phase.name)
            state = chunk.initial_state(phase, variables)
            if saved and done > first:
                structure = jax.tree.structure(state.optimizer)
                state = state._replace(optimizer=jax.tree.unflatten(structure, saved.optimizer))
            period = phase.refresh_every or phase.steps
            length = math.ceil(period / _chunks_in(period, phase.steps))
            state, keys = placement.scatter((state, members.keys(number)))
            inputs, advance = None, None
            while done < before:
                start = done - first
                if inputs is None or start % period == 0:
                    inputs = placement.place(phase.inputs(placement.gather(state.variables), start))
                advance = advance or chunk.compile_chunk(
                    phase, length, placement, state, keys, inputs
                )
                stop = min(start + length, (start // period + 1) * period, phase.steps)
                state, terms = advance(state, keys, inputs, np.int32(start), np.int32(stop))
                terms, done = placement.gather(terms), first + stop
                entry = {"phase": phase.name, "step": stop, "update": done}
                log.append(entry | {name: json_numbers(value) for name, value in terms.items()})
                bar.set_postfix(loss=f"{np.median(terms['total']):.4g}", refresh=False)
                bar.update(stop - start)
                # The chunk before the last is saved too, so that there is always one to go back to.
                is_due = done + length >= total or time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                if checkpoints and devices.agreed(is_due):
                    host = placement.gather(state)
                    if devices.is_first_process():
                        leaves = jax.tree.leaves(host.optimizer)
                        checkpoints.save(Checkpoint(done, host.variables, leaves, log))
                    saved_at = time.monotonic()
                observe(Chunk(log[-1], functools.partial(placement.gather, state.variables)))
            variables = placement.gather(state.variables)
    return variables, log


def _chunks_in(period: int, steps: int) -> int:
    """How many chunks fill `period` steps: enough for a curve and a prompt checkpoint."""
    return max(math.ceil(period / _LONGEST_CHUNK), min(period, _CHUNKS * period // steps), 1)
