"""The timed loop of `xfer`, which does what the command's does through the public API."""

from collections import deque
from itertools import cycle
from time import perf_counter_ns

import numpy as np
from numpy.typing import NDArray

from gpuwire import Registration, Request, TransferEngine, TransferError
from gpuwire._native import _interrupted

_Offsets = int | NDArray[np.uint64]

_LOOK_UP_NS = 20_000_000  # How often the loop looks for an interrupt.


class XferLoop:
    """One point of the sweep. All that the loop needs is made here."""

    def __init__(
        self,
        engine: TransferEngine,
        local: Registration,
        descriptor: bytes,
        *,
        size: int,
        batch: int,
        stride: int,
        per_request: int,
        depth: int,
        in_flight: int,
        writes: bool,
        look_up: bool,
        busy_wait: bool,
    ) -> None:
        session = engine.session(local, descriptor)
        self._requests = [session.request(per_request) for _ in range(in_flight)]
        self._look_up = (engine.session, local, descriptor) if look_up else None
        self._submit = Request.write if writes else Request.read
        self._patience = 0.0 if busy_wait else 0.05
        self._size = size
        self._depth = depth
        # What each request of an iteration moves.
        self._offsets: list[_Offsets] = (
            list(range(0, batch * stride, stride))
            if per_request == 1
            else [np.arange(batch, dtype=np.uint64) * np.uint64(stride)]
        )

    def run(self, iters: int) -> tuple[str, list[int], list[int]]:
        """Return the last status, and when each finished iteration began and ended."""
        begins: list[int] = []
        ends: list[int] = []
        try:
            if len(self._requests) == 1:
                self._run_singly(iters, begins, ends)
            else:
                self._run_pipelined(iters, begins, ends)
        except TransferError as error:
            return error.status, begins, ends
        return "done", begins, ends

    def _run_singly(self, iters: int, begins: list[int], ends: list[int]) -> None:
        (request,), (offsets,) = self._requests, self._offsets
        submit, patience, size, look_up = self._submit, self._patience, self._size, self._look_up
        due = start = perf_counter_ns()
        try:
            for _ in range(iters):
                if look_up:
                    look_up[0](look_up[1], look_up[2])
                if not submit(request, offsets, offsets, size, data_ready=True):
                    while not request.wait(patience):
                        if _interrupted():
                            return
                ends.append(now := perf_counter_ns())
                if now > due:
                    if _interrupted():
                        return
                    due = now + _LOOK_UP_NS
        finally:
            begins += [start, *ends]

    def _run_pipelined(self, iters: int, begins: list[int], ends: list[int]) -> None:
        submit, patience, size, look_up = self._submit, self._patience, self._size, self._look_up
        per_iter, depth, room = len(self._offsets), self._depth, len(self._requests)
        requests, all_offsets = cycle(self._requests), cycle(self._offsets)
        pending: deque[Request] = deque()
        total = iters * per_iter
        submitted = 0
        now = perf_counter_ns()
        for completed in range(total):
            limit = min(total, completed + room, (len(ends) + depth) * per_iter)
            while submitted < limit:
                if submitted % per_iter == 0:
                    begins.append(now)
                if look_up:
                    look_up[0](look_up[1], look_up[2])
                request, offsets = next(requests), next(all_offsets)
                submit(request, offsets, offsets, size, data_ready=True)
                pending.append(request)
                submitted += 1
            while not pending[0].wait(patience):
                if _interrupted():
                    return
            pending.popleft()
            if (completed + 1) % per_iter == 0:
                ends.append(now := perf_counter_ns())
                if _interrupted():
                    return
