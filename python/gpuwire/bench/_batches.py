"""The timed loops of `batches` and `pipeline`."""

import functools
import importlib
import math
import time
from collections.abc import Callable
from typing import Any

from gpuwire import Reorder
from gpuwire._native import _interrupted


@functools.cache
def _importer(library: str) -> Callable[[Any], object]:
    importer: Callable[[Any], object] = importlib.import_module(library).from_dlpack
    return importer


def time_batches(stage: Reorder, count: int, library: str) -> float:
    """Return the seconds that it takes to turn `count` batches into `library`'s tensors."""
    to_tensor = _importer(library)
    start = time.perf_counter()
    while count > 0 and not _interrupted() and not stage.ended:
        if (batch := stage.next(0.05)) is not None:
            to_tensor(batch)
            batch.release()
            count -= 1
    return time.perf_counter() - start


def take_batches(stage: Reorder, seconds: float, library: str) -> list[tuple[int, float, int]]:
    """Return each batch's id, the share of it that is present, and when it became a tensor."""
    to_tensor = _importer(library)
    taken: list[tuple[int, float, int]] = []
    slots = 0
    end = time.perf_counter_ns() + int(seconds * 1e9)
    for batch in stage:
        slots = slots or math.prod(batch.present.shape)
        to_tensor(batch)
        now = time.perf_counter_ns()
        taken.append((batch.id, batch.present_count / slots, now))
        batch.release()
        if len(taken) > 1 and (now >= end or _interrupted()):
            return taken
    raise RuntimeError("the stream has ended")
