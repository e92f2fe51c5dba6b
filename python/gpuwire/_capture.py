import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwire._errors import Error
from gpuwire._native import Stream, _available_memory


class _Gap(NamedTuple):
    batches: int
    next_index: int


def _too_large(pcap: str | os.PathLike[str], size: int, gap: _Gap) -> Error:
    message = (
        f"the samples of {os.fspath(pcap)} take {size} bytes or more, which memory cannot hold"
    )
    if gap.batches:
        message += (
            f"; they have a gap of {gap.batches} batches before time index {gap.next_index},"
            " which would be filled with zeros"
        )
    return Error(
        "input",
        message,
        "Take the batches one by one from a Stream, or use `gpuwire run --output`. If the gap is"
        " no real loss, check the counter, or lower the time axis's max_gap.",
    )


def _discard(source: Iterable[object]) -> None:
    # Whatever ends the stream reaches the caller through the stage that it reads.
    with contextlib.suppress(Error, ValueError):
        deque(source, maxlen=0)


def read_capture(
    config: str | os.PathLike[str] | Mapping[str, Any],
    pcap: str | os.PathLike[str],
    stage: str | None = None,
    *,
    overrides: Sequence[str] = (),
    segment: int | None = None,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return a capture's samples, and which of its slots were filled.

    They are those of `gpuwire run --output`: whole batches from the first to the last, with zeros
    for what is absent. The batches are joined along time, or stacked if `order` puts another axis
    first. `stage` names the reorder stage, if the config has several. `segment` chooses one
    segment, which is needed if they differ in shape or type.
    """
    parts: list[tuple[int, NDArray[Any], NDArray[np.bool_]]] = []
    count = 0
    last_id = None
    longest_gap = _Gap(0, 0)
    room = _available_memory()
    with Stream(config, pcap=pcap, portable=True, overrides=overrides) as stream:
        chosen = stream.reorder(stage)
        # A capture waits for every queue and stage.
        for other in stream._outputs_besides(chosen):
            threading.Thread(target=_discard, args=(other,), daemon=True).start()
        for batch in chosen:
            with batch:
                if batch.is_empty or segment not in (None, batch.segment.number):
                    continue
                if last_id is not None and not batch.follows_resync:
                    gap = _Gap((batch.id - last_id - 1) % 2**64, batch.index)
                    longest_gap = max(longest_gap, gap)
                    count += gap.batches
                last_id = batch.id
                size = (count + 1) * batch.nbytes
                if size > room:
                    raise _too_large(pcap, size, longest_gap)
                parts.append((count, batch.copy(), batch.present.copy()))
                first, last = parts[0][1], parts[-1][1]
                if (first.shape, first.dtype) != (last.shape, last.dtype):
                    raise Error(
                        "input",
                        f"the batches of {os.fspath(pcap)} change from {first.dtype} {first.shape}"
                        f" to {last.dtype} {last.shape} at segment {batch.segment.number}",
                        "Choose one segment, such as with segment=0.",
                    )
                count += 1
                joins = batch._time_axis == 0
        if not parts:
            raise Error(
                "input",
                f"{os.fspath(pcap)} gave reorder '{chosen.name}' no batch"
                + ("" if segment is None else f" in segment {segment}")
                + f": {chosen.counters()}",
                "Compare the config with what `gpuwire inspect` finds in the capture.",
            )

    try:
        samples = np.zeros((count, *parts[0][1].shape), parts[0][1].dtype)
        present = np.zeros((count, *parts[0][2].shape), np.bool_)
    except MemoryError:
        raise _too_large(pcap, size, longest_gap) from None
    while parts:
        place, samples[place], present[place] = parts.pop()
    if joins:
        return samples.reshape(-1, *samples.shape[2:]), present.reshape(-1, *present.shape[2:])
    return samples, present
