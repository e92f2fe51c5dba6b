import logging
import os
import threading
from concurrent.futures import Future

from gpuwire._errors import Error
from gpuwire._native import Reader, Recorder, Reorder


def _save(reader: Reader, recorder: Recorder, path: str, is_local: bool) -> int:
    with reader, recorder:
        while True:
            has_ended = reader.ended
            if (batch := reader.next(0.1)) is not None:
                with batch:
                    recorder.write(batch)
            elif has_ended:
                break
            elif is_local and not threading.main_thread().is_alive():
                recorder.close()
                raise Error(
                    "lifecycle",
                    f"the program ended before the stretch for {path} did",
                    "Wait for the trigger's result.",
                )
        skipped = reader.skipped
    if recorder.batches == 0:
        raise Error(
            "input",
            f"the history has no batch of the stretch for {path}",
            "Trigger sooner, or raise the stage's history.",
        )
    if skipped:
        raise Error(
            "system",
            f"{path} lacks {skipped} batches, which left the history before they were written",
            "Use a faster disk, or raise the stage's history.",
        )
    return recorder.batches


def trigger(
    stage: Reorder | str,
    path: str | os.PathLike[str],
    *,
    start_ns: int | None = None,
    end_ns: int | None = None,
    last: float | None = None,
) -> Future[int]:
    """Save a stretch of time from a stage's history to a file, while the stream goes on.

    `stage` may also be the name under which another process publishes it. The stretch is from
    `start_ns` to `end_ns`, in nanoseconds since 1970, or else the `last` so many seconds. The
    future gives the number of batches. A failure is also logged, so the future need not be kept.
    """
    if end_ns is None and last is None:
        raise ValueError("a trigger needs end_ns or last")
    name = stage if isinstance(stage, str) else stage.published_name
    if not name:
        raise Error("config", "the stage keeps no history", "Set its `history` to some seconds.")
    reader = Reader(name, start_ns=start_ns, end_ns=end_ns, last=last)
    recorder = Recorder(path)
    result: Future[int] = Future()
    result.set_running_or_notify_cancel()

    def save() -> None:
        try:
            result.set_result(_save(reader, recorder, os.fspath(path), not isinstance(stage, str)))
        except Exception as failure:
            logging.getLogger("gpuwire").error("a trigger failed: %s", failure)
            result.set_exception(failure)

    threading.Thread(target=save, name="gpuwire-trigger", daemon=False).start()
    return result
