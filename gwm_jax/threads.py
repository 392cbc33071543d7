"""Using every core for work that releases the interpreter's lock."""

import collections
import concurrent.futures
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST = 4  # each holds an item, and one thread must feed them all


def cores() -> int:
    """The CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map(function, items)`, a few at a time.

    The caller's thread draws the items, so a reader need not be safe to share. It also takes the
    first one alone, so that whatever `function` compiles is compiled once.
    """
    items, count = iter(items), min(cores(), _MOST)
    yield from map(function, itertools.islice(items, 1))
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        pending: collections.deque[concurrent.futures.Future[_Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
