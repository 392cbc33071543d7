"""Collecting in other processes, and leaving none behind."""

import atexit
import collections
import concurrent.futures
import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# In a worker: held while a task runs, and what its tasks share.
_BUSY = threading.Lock()
_OPEN: list[Any] = []


def in_order(task: Callable[[int], _Result], workers: int) -> Generator[_Result, None, None]:
    """task(0), task(1) and so on, from spawned processes. Close the iterator to stop them.

    Whatever stops the parent, running tasks get to finish, and what is `kept_open` is closed.
    """
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker)
    try:
        with exit_on_sigterm():
            pending: collections.deque[concurrent.futures.Future[_Result]] = collections.deque()
            for number in itertools.count():
                pending.append(pool.submit(_run, task, number))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
    except concurrent.futures.BrokenExecutor as error:
        raise ChildProcessError("A worker that was collecting has been killed.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def kept_open(make: Callable[[], Any]) -> Any:
    """A worker's one environment, since an engine takes long to start."""
    if not _OPEN:
        _OPEN.append(make())
        atexit.register(_close)
    return _OPEN[0]


def _close() -> None:
    while _OPEN:
        _OPEN.pop().close()


@contextlib.contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into SystemExit, so that clean-up runs, unless the program handles it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exit(number: int, frame: Any) -> None:
    raise SystemExit(128 + number)


def _start_worker() -> None:
    # In its own group it gets no Ctrl-C, and so can close what it has opened.
    if hasattr(os, "setsid"):
        os.setsid()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    with _BUSY:
        _close()
        os._exit(1)


def _run(task: Callable[[int], _Result], number: int) -> _Result:
    with _BUSY, exit_on_sigterm():
        return task(number)
