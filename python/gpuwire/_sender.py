import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, TypeAlias

import numpy as np

from gpuwire._errors import Error
from gpuwire._native import Array, Batch, Segment, _Sender

# Of NumPy, PyTorch, CuPy or gpuwire. They share no type.
AnyArray: TypeAlias = Any


def _in_plain_order(array: AnyArray) -> AnyArray:
    """The same values in C's order and the machine's byte order, copied only if need be."""
    if isinstance(array, Array):
        return array
    if hasattr(array, "resolve_conj"):  # PyTorch
        return array.detach().resolve_conj().resolve_neg().contiguous()
    if hasattr(array, "__cuda_array_interface__"):
        return array if array.flags.c_contiguous else array.copy(order="C")
    array = np.asarray(memoryview(array) if isinstance(array, bytes | bytearray) else array)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def _mask_bytes(present: AnyArray, shape: Sequence[int]) -> bytes:
    if isinstance(present, Array):
        present = present.copy()
    for to_host in ("cpu", "get"):
        if hasattr(present, to_host):
            present = getattr(present, to_host)()
    mask = np.asarray(present, np.bool_)
    # A camera's mask has an axis for its packets, which the frame lacks.
    is_of_frames = mask.ndim == 2 and mask.shape[0] in (1, shape[0]) and mask.size != shape[0]
    is_turned = sorted(mask.shape) == sorted(shape[: mask.ndim])
    if (
        mask.ndim > 1
        and mask.shape != tuple(shape[: mask.ndim])
        and (is_turned or not is_of_frames)
    ):
        raise Error(
            "input",
            f"the mask has shape {mask.shape}, and the array {tuple(shape)}",
            "Give the mask the array's first axes.",
        )
    return mask.tobytes()


class Sender:
    """Sends arrays so that a stage of the same config receives them as they are.

    `config` is a YAML or SDP file's path, or a dict. `stage` names the reorder stage if there are
    several. The rest are as the flags of `gpuwire send`: `to` is one address or several, or the
    path of a .pcap file; `rate` is in Gb/s; `start_ns` counts from 1970.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any],
        stage: str | None = None,
        *,
        to: str | os.PathLike[str] | Sequence[str] = (),
        rate: float | None = None,
        start_ns: int | None = None,
        overrides: Sequence[str] = (),
        loss: float = 0,
        duplicate: float = 0,
        shuffle: int = 0,
        seed: int = 0,
        portable: bool = False,
    ) -> None:
        addresses = [os.fspath(to)] if isinstance(to, str | os.PathLike) else list(to)
        is_capture = len(addresses) == 1 and addresses[0].lower().endswith(".pcap")
        capture = addresses.pop() if is_capture else ""
        impairment = (loss, duplicate, shuffle, seed)
        self._native = _Sender(
            config,
            overrides,
            stage or "",
            addresses,
            capture,
            rate,
            start_ns,
            *impairment,
            portable,
        )
        # A sender that is dropped, or still open at exit, sends what it has queued.
        self._finalizer = weakref.finalize(self, self._native.close)

    def send(
        self,
        array: AnyArray,
        *,
        index: int | None = None,
        present: AnyArray = None,
        time_ns: int | None = None,
        segment: Segment | None = None,
        stream: object = None,
    ) -> None:
        """Convert one or more batches and queue their packets, waiting while the queue is full.

        `index` and `time_ns` are those of the first slot, and by default follow the last array's.
        Slots that are false in `present` are not sent. `segment` is what the stream announces. A
        Batch brings its own four. An array on a GPU is read on `stream`, or else the current one.
        """
        short_slots: dict[int, int] = {}
        if isinstance(array, Batch):
            if index is None and time_ns is None:
                index, time_ns = array.index, array.time_ns
            segment = segment or array.segment
            if present is None and array.present_count != np.prod(array.present.shape):
                present, short_slots = array.present, array.short_slots
        array = _in_plain_order(array)
        mask = b"" if present is None else _mask_bytes(present, array.shape)
        index = None if index is None else operator.index(index)
        self._native.send(array, index, time_ns, mask, short_slots, segment, stream)

    def flush(self) -> None:
        """Wait until all that was queued has left."""
        self._native.flush()

    def close(self) -> None:
        """Send what is queued, and raise Error if any packet was not sent."""
        self._finalizer()

    def sdp(self) -> str:
        """The text of an SDP file, for the receiver of an `rtp` or `rfc4175` stream."""
        return self._native.sdp()

    def counters(self) -> dict[str, int]:
        """packets, bytes, unsent, control, clipped, lost and duplicated."""
        return self._native.counters()

    def __enter__(self) -> "Sender":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # After Ctrl-C, a slow stream must not hold the program up.
        if isinstance(exception, KeyboardInterrupt):
            self._native.cancel()
        self.close()
