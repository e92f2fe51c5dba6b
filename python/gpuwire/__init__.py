"""Moves data between the network and GPU memory."""

from gpuwire._capture import read_capture
from gpuwire._errors import Error, TransferError
from gpuwire._native import (
    Array,
    Batch,
    BlockList,
    BlockRequest,
    Burst,
    PeerCounters,
    Reader,
    Recorder,
    Registration,
    RemoteEngine,
    RemoteRegistration,
    Reorder,
    Request,
    RxQueue,
    Segment,
    Selection,
    Session,
    SourceCounters,
    Stream,
    StreamEvent,
    TransferEngine,
    TxBurst,
    TxQueue,
    gpu_count,
)
from gpuwire._native import _version as _version
from gpuwire._notification import Notification
from gpuwire._prometheus import PrometheusCollector
from gpuwire._samples import LazyArray, read_samples
from gpuwire._sender import Sender
from gpuwire._trigger import trigger

__version__: str = _version()

__all__ = [
    "Array",
    "Batch",
    "BlockList",
    "BlockRequest",
    "Burst",
    "Error",
    "LazyArray",
    "Notification",
    "PeerCounters",
    "PrometheusCollector",
    "Reader",
    "Recorder",
    "Registration",
    "RemoteEngine",
    "RemoteRegistration",
    "Reorder",
    "Request",
    "RxQueue",
    "Segment",
    "Selection",
    "Sender",
    "Session",
    "SourceCounters",
    "Stream",
    "StreamEvent",
    "TransferEngine",
    "TransferError",
    "TxBurst",
    "TxQueue",
    "gpu_count",
    "read_capture",
    "read_samples",
    "trigger",
]
