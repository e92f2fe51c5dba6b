"""Waits in asyncio for batches, and on an engine's eventfd for its requests and notifications."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator

from gpuwire._native import Batch, BlockRequest, Reader, Reorder, Request, TransferEngine
from gpuwire._notification import Notification


class _Watch:
    """The tasks of one event loop that wait on one eventfd."""

    def __init__(self, loop: asyncio.AbstractEventLoop, fd: int) -> None:
        self.loop = loop
        self.fd = fd
        self.waiters: dict[asyncio.Event, Callable[[], bool]] = {}

    def on_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.fd)
        # That also took the event from the loops of other threads.
        for other in list(_watches.values()):
            if other.fd == self.fd and other is not self:
                with contextlib.suppress(RuntimeError):  # Its loop has closed.
                    other.loop.call_soon_threadsafe(other.wake)
        self.wake()

    def wake(self) -> None:
        for woken, is_due in self.waiters.items():
            if not woken.is_set() and is_due():
                woken.set()


_watches: dict[tuple[asyncio.AbstractEventLoop, int], _Watch] = {}


@contextlib.contextmanager
def _watching(fd: int, is_due: Callable[[], bool]) -> Iterator[asyncio.Event]:
    """An event that is set when the engine has news and `is_due` says that it matters."""
    loop = asyncio.get_running_loop()
    if (watch := _watches.get((loop, fd))) is None:
        watch = _watches[loop, fd] = _Watch(loop, fd)
        loop.add_reader(fd, watch.on_readable)
    woken = asyncio.Event()
    watch.waiters[woken] = is_due
    try:
        yield woken
    finally:
        del watch.waiters[woken]
        if not watch.waiters:
            del _watches[loop, fd]
            loop.remove_reader(fd)


async def wait_for_request(request: Request | BlockRequest) -> None:
    def has_ended() -> bool:
        try:
            return request.poll()
        except Exception:  # The task itself gets it from its own poll.
            return True

    if request.poll():
        return
    with _watching(request._event_fd(), has_ended) as woken:
        while not request.poll():
            await woken.wait()
            woken.clear()


async def next_notification(engine: TransferEngine, fd: int, _fd_owner: object) -> Notification:
    # Only the task itself takes one, so cancelling it loses none.
    with _watching(fd, lambda: True) as woken:
        while (notification := engine.next_notification(0)) is None:
            await woken.wait()
            woken.clear()
    return notification


class Batches:
    """Keeps no batch itself, so that each goes back as soon as the loop's body is done with it."""

    def __init__(self, source: Reorder | Reader) -> None:
        self._source = source

    def __aiter__(self) -> "Batches":
        return self

    async def __anext__(self) -> Batch:
        await asyncio.sleep(0)  # Other tasks get their turn, even if a batch is always ready.
        # Only the task itself takes one, so cancelling it loses none.
        while (batch := self._source.next(0)) is None:
            if self._source.ended:
                self._source.next(0)  # Raises the stream's error, if it has one.
                raise StopAsyncIteration
            await asyncio.to_thread(self._source._wait, 0.1)
        return batch
