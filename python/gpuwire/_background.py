"""What goes on when the program is not calling gpuwire: logging, and requests that it dropped."""

import atexit
import logging
import os
import threading
import time
from collections import Counter, deque

from gpuwire._errors import TransferError
from gpuwire._native import BlockRequest, _log_warnings

_logger = logging.getLogger("gpuwire")
_POLL_SECONDS = 0.005


def log_failure(error: TransferError, count: int = 1) -> None:
    """Report requests whose failure the program can no longer see."""
    requests = "a request" if count == 1 else f"{count} requests"
    _logger.error(
        "%s that nothing waited for failed (%s): %s", requests, error.status, error.message
    )


class _Threads:
    """The threads of one process. Each starts when it is first needed."""

    def __init__(self) -> None:
        # The garbage collector may drop a request while this very thread holds the lock.
        self._lock = threading.RLock()
        self._is_logging = False
        self._is_finishing = False
        self._dropped: deque[BlockRequest] = deque()

    def start_logging(self) -> None:
        with self._lock:
            if not self._is_logging:
                threading.Thread(target=self._log, name="gpuwire-log", daemon=True).start()
                self._is_logging = True

    def finish(self, request: BlockRequest) -> None:
        with self._lock:
            self._dropped.append(request)
            if self._is_finishing:
                return
            self._is_finishing = True
        try:
            # It is no daemon, so the process waits for the requests before it exits.
            threading.Thread(target=self._finish_all, name="gpuwire-requests", daemon=False).start()
        except RuntimeError:
            self._finish_all()

    @staticmethod
    def _log() -> None:
        while True:
            _log_warnings(1.0)

    def _finish_all(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self._forget_finished()
            with self._lock:
                if not self._dropped:
                    self._is_finishing = False
                    return

    def _forget_finished(self) -> None:
        failures: Counter[tuple[str, ...]] = Counter()
        for _ in range(len(self._dropped)):
            request = self._dropped.popleft()
            try:
                if not request.poll():
                    self._dropped.append(request)
            except TransferError as error:
                if not request._was_cancelled:
                    failures[error.args] += 1
        for arguments, count in failures.items():
            log_failure(TransferError(*arguments), count)


threads = _Threads()


def _forget_threads() -> None:
    global threads
    threads = _Threads()


os.register_at_fork(after_in_child=_forget_threads)
atexit.register(_log_warnings, 0.0)
