from collections.abc import (
    AsyncIterator,
    Coroutine,
    Generator,
    Mapping,
    Sequence
)
import os
from typing import Any, overload

import numpy
import numpy.typing

import gpuwire._notification


def _version() -> str: ...

def gpu_count() -> int:
    """The usable GPUs: 0 with no GPU, no driver, or a build without CUDA."""

class Array:
    """
    Memory of gpuwire's, which `from_dlpack` of NumPy, PyTorch or CuPy takes without a copy.

    It is not reused while a tensor made from it lives, nor until the CUDA stream that
    was current then has passed the tensor's end.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str:
        """The name that NumPy and PyTorch give its type."""

    @property
    def nbytes(self) -> int: ...

    @property
    def memory(self) -> str:
        """'host', 'huge', 'host_pinned' or 'device'."""

    def copy(self) -> numpy.typing.NDArray[Any]:
        """
        A NumPy array of its own, from any memory. bfloat16 comes as uint16, and complex32 as
        pairs of float16.
        """

    def __bytes__(self) -> bytes: ...

    def record_stream(self, stream: object) -> None:
        """Say that a further CUDA stream uses it, or a tensor made from it."""

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __dlpack__(self, *, stream: object = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...

    def __array__(self, dtype: numpy.typing.DTypeLike | None = None, copy: bool | None = None) -> numpy.typing.NDArray[Any]: ...

def _log_warnings(timeout: float) -> None: ...

class Segment:
    """
    A stretch of a stream with one clock and one description. What neither the
    stream nor the config gives is None.
    """

    @property
    def number(self) -> int:
        """Counts from 0 in each stage."""

    @property
    def sample_rate(self) -> float | None:
        """In Hz."""

    @property
    def frequency(self) -> float | None:
        """The centre of the band, in Hz."""

    @property
    def bandwidth(self) -> float | None:
        """In Hz."""

    @property
    def gain(self) -> float | None:
        """In dB."""

    @property
    def width(self) -> int | None:
        """Of an image, in pixels."""

    @property
    def height(self) -> int | None: ...

    @property
    def pixel_format(self) -> int | None:
        """GenICam's code."""

class SourceCounters:
    """One source of a stage, such as an antenna."""

    @property
    def name(self) -> str: ...

    @property
    def filled(self) -> int:
        """Slots."""

    @property
    def missing(self) -> int:
        """Slots."""

    @property
    def late(self) -> int:
        """Packets."""

    @property
    def is_left_out(self) -> bool:
        """Whether its time disagrees with the other sources' at present."""

class StreamEvent:
    """Something that has happened to a stream."""

    @property
    def kind(self) -> str:
        """'gap', 'segment', 'source_left_out' or 'source_back'."""

    @property
    def number(self) -> int:
        """It skips the events that were not taken in time."""

    @property
    def segment(self) -> int: ...

    @property
    def index(self) -> int:
        """On the time axis."""

    @property
    def slots(self) -> int:
        """Those that a gap lacks."""

    @property
    def source(self) -> int | None:
        """Its place in Reorder.sources()."""

class Batch(Array):
    """
    Samples in order, with zeros for those that are absent. Its shape is the stage's axes, and
    then the samples of a slot.
    """

    @property
    def id(self) -> int:
        """Its first time index ÷ the indices in a batch. Ids rise through wraps."""

    @property
    def index(self) -> int:
        """The time index of its first slot, as the packets give it."""

    @property
    def time_ns(self) -> int | None:
        """The UTC time of its first slot, in nanoseconds since 1970, if known."""

    @property
    def arrival_ns(self) -> int:
        """When its first packet arrived."""

    @property
    def uncertain_slot(self) -> int | None:
        """
        The slot of a packet that ended a silence in which the counter may have wrapped.
        """

    @property
    def follows_resync(self) -> bool:
        """Whether it is the first of a segment other than the stream's first."""

    @property
    def segment(self) -> Segment: ...

    @property
    def device_timestamp(self) -> int | None:
        """When a camera took the frame, in the ticks of its own clock."""

    @property
    def is_empty(self) -> bool:
        """
        Whether no packet came for it. It only keeps time, and must not be written to.
        """

    @property
    def short_slots(self) -> dict[int, int]:
        """
        The samples in each slot that got too few, by its index in the flattened mask.
        """

    @property
    def idle(self) -> numpy.typing.NDArray[numpy.bool_]:
        """For each slot, whether its source chose to send nothing."""

    @property
    def present_count(self) -> int: ...

    @property
    def overlapped(self) -> Array:
        """
        With `overlap`: each source's last samples from before the batch, and then its own.
        """

    @property
    def has_whole_overlap(self) -> bool:
        """Whether the samples from before the batch are all real."""

    @property
    def _time_axis(self) -> int: ...

    @property
    def present(self) -> Array:
        """For each slot, whether it is filled."""

    @property
    def headers(self) -> numpy.typing.NDArray[numpy.uint8]:
        """A copy of the first keep_header_bytes of each slot's packet."""

    def release(self) -> None:
        """Let go of the buffer now. Tensors keep their share of it."""

    def __enter__(self) -> Batch: ...

    def __exit__(self, *args: object) -> None: ...

class Reorder:
    """The output of a reorder stage: an iterator of batches."""

    def next(self, timeout: float | None = None, *, stream: object | None = None) -> Batch | None:
        """
        The next batch, or None after `timeout` seconds or at the end.

        With `stream`, it does not wait for the GPU to finish the batch; that stream does.
        """

    def __iter__(self) -> Reorder: ...

    def __next__(self) -> Batch: ...

    @property
    def ended(self) -> bool:
        """Whether the input has ended and all has been taken."""

    def _wait(self, arg: float, /) -> None: ...

    def __aiter__(self) -> AsyncIterator[Batch]: ...

    @property
    def name(self) -> str: ...

    @property
    def published_name(self) -> str:
        """
        The name for a Reader. Empty if the stage has neither `publish` nor a history.
        """

    @property
    def backend(self) -> str:
        """'cpu' or 'gpu'."""

    def counters(self) -> dict[str, int]:
        """
        received = placed + duplicate + late + malformed + overrun + outside + control,
        and others.
        """

    def sources(self) -> list[SourceCounters]:
        """The counters of each source."""

    def next_event(self, timeout: float | None = None) -> StreamEvent | None:
        """
        The oldest of the last 1024 events, or None after `timeout` seconds or at the end.
        """

class Reader:
    """
    The batches that a stage publishes, in any process: an iterator. They are read-only.
    """

    def __init__(self, name: str, *, monitor: bool = False, start_ns: int | None = None, end_ns: int | None = None, last: float | None = None, wait: float = 0.0) -> None:
        """
        It gets every batch from now on. A `monitor` skips those that come while it is busy.
        `start_ns` and `end_ns`, or `last` seconds, choose a stretch of the stage's history.
        `wait` is the seconds that the name may take to appear.
        """

    def next(self, timeout: float | None = None, *, stream: object | None = None) -> Batch | None:
        """
        The next batch, or None after `timeout` seconds or at the end.

        With `stream`, it does not wait for the GPU to finish the batch; that stream does.
        """

    def __iter__(self) -> Reader: ...

    def __next__(self) -> Batch: ...

    @property
    def ended(self) -> bool:
        """Whether the input has ended and all has been taken."""

    def _wait(self, arg: float, /) -> None: ...

    def __aiter__(self) -> AsyncIterator[Batch]: ...

    def __enter__(self) -> Reader: ...

    def __exit__(self, *args: object) -> None: ...

    @property
    def skipped(self) -> int:
        """The batches that it was too slow for. Always 0 for a lossless reader."""

    def close(self) -> None:
        """Take no more batches. Those that it has given stay valid."""

def _available_memory() -> int: ...

class Burst:
    """Received packets, in order of arrival."""

    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def segments(self) -> int:
        """The regions that each packet is spread over: 2 for header-data split."""

    def packet(self, index: int, segment: int = 0) -> Array:
        """A frame, or on a socket a UDP payload; as much as lies in one segment."""

    def payload(self, index: int) -> Array:
        """The UDP payload, as much as lies in the last segment."""

    def flow_id(self, index: int) -> int | None:
        """The flow that it matched, if any."""

    def connection(self, index: int) -> int:
        """For TCP and RoCE, the connection that it came on, from 1."""

    def timestamp_ns(self, index: int) -> int:
        """When it arrived."""

    def release(self) -> None:
        """Let go of the buffers now. Arrays keep their share of them."""

    def __enter__(self) -> Burst: ...

    def __exit__(self, *args: object) -> None: ...

class RxQueue:
    """An iterator of bursts: the packets that feed no reorder stage."""

    def next(self, timeout: float | None = None, *, stream: object | None = None) -> Burst | None:
        """
        The next burst, or None after `timeout` seconds or at the end.

        Its buffers are not reused until `stream` has passed its release.
        """

    def __iter__(self) -> RxQueue: ...

    def __next__(self) -> Burst: ...

    @property
    def ended(self) -> bool:
        """Whether the input has ended and all has been taken."""

    def counters(self) -> dict[str, int]:
        """packets, bytes, bursts, and dropped_REASON for each reason."""

class Recorder:
    """Writes one stage's batches as `gpuwire run --output` does."""

    def __init__(self, path: str | os.PathLike[str], *, rotate_bytes: int | None = None, rotate_seconds: float | None = None, overwrite: bool = False) -> None:
        """
        The name's ending chooses the format: .npy, .h5, .sigmf-data, or else raw samples.
        A file that is in the way is renamed, unless `overwrite` is set.
        """

    def write(self, batch: Batch) -> None:
        """Returns when the batch has been copied."""

    def close(self) -> None:
        """Returns when the last file is on the disk."""

    @property
    def batches(self) -> int:
        """Those that have been written."""

    def __enter__(self) -> Recorder: ...

    def __exit__(self, *args: object) -> None: ...

class _Sender:
    def __init__(self, config: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str], stage: str, to: Sequence[str], capture: str, rate: float | None, start_ns: int | None, loss: float, duplicate: float, shuffle: int, seed: int, portable: bool) -> None: ...

    def send(self, array: object, index: int | None, time_ns: int | None, present: bytes, short_slots: Mapping[int, int], segment: Segment | None, stream: object | None) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...

    def cancel(self) -> None: ...

    def sdp(self) -> str: ...

    def counters(self) -> dict[str, int]: ...

class TxBurst:
    """Packets to send: frames on a raw interface, payloads on a socket."""

    def __len__(self) -> int: ...

    @property
    def capacity(self) -> int: ...

    @property
    def max_packet_size(self) -> int: ...

    def append(self, packet: object) -> None:
        """Add a copy of bytes, or of an array in host memory."""

    def extend(self, count: int, size: int) -> None:
        """Add packets of `size` bytes, to be filled through `data`."""

    def data(self, segment: int = 0) -> Array:
        """
        A row of bytes for each packet so far. Write to it only until the burst is sent.
        """

    def set_time_ns(self, index: int, time_ns: int) -> None:
        """With accurate_send, hold a packet until this `time.time_ns()`."""

    def set_connection(self, connection: int) -> None:
        """For TCP and RoCE, use this one rather than the one last heard from."""

    def set_remote_port(self, port: int) -> None:
        """For UDP, send to this port of the peer."""

class TxQueue:
    """A send queue."""

    def acquire(self, timeout: float | None = None) -> TxBurst | None:
        """
        An empty burst, or None after `timeout` seconds or once the stream has stopped.
        """

    def send(self, burst: TxBurst, *, stream: object | None = None) -> None:
        """
        Queue a burst. It leaves after the work so far of `stream`, and of its tensors' streams.
        """

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until all that was queued has left. False after `timeout`."""

    def counters(self) -> dict[str, int]: ...

class Stream:
    """
    The queues, workers and reorder stages of one config. It runs until `stop` or `close`.
    """

    def __init__(self, config: str | os.PathLike[str] | Mapping[str, Any], *, pcap: str | os.PathLike[str] | None = None, portable: bool = False, overrides: Sequence[str] = (), direction: str = 'both', interfaces: Sequence[str] = (), memory: dict[str, Any] | None = None, cuda_stream: object = None) -> None:
        """
        `config` is a YAML file's path, or the same as a dict. The rest are as the flags of
        `gpuwire run`; each of `overrides` is a KEY.PATH=VALUE. `memory` gives, by a
        region's name, an array or tensor for the region to use instead of allocating.
        `cuda_stream` runs the reorder stages' kernels, such as a stream of a green context.
        """

    def reorder(self, name: str | None = None) -> Reorder:
        """A reorder stage. The only one needs no name."""

    def rx(self, interface: str | None = None, queue: int = 0) -> RxQueue:
        """A receive queue. The only interface that has any needs no name."""

    def tx(self, interface: str | None = None, queue: int = 0) -> TxQueue:
        """A send queue, likewise."""

    def _outputs_besides(self, stage: Reorder, /) -> list[Reorder | RxQueue]: ...

    def engine(self, interface: str) -> str:
        """What moves an interface's packets, such as 'udp' or 'dpdk'."""

    def counters(self) -> list[tuple[str, str, dict[str, str], int]]:
        """
        Every counter of the queues and stages: its name, description, labels and value.
        """

    @property
    def warnings(self) -> list[str]: ...

    @property
    def substitutions(self) -> list[str]:
        """What runs in place of what the config asked for."""

    def stop(self, send_timeout: float | None = None) -> None:
        """
        Send what is queued, and end the input. What was delivered can still be taken, and the
        counters are final. Sending goes on while packets keep leaving, or for `send_timeout`.
        """

    def close(self) -> None:
        """Stop it and free it. Batches and tensors stay valid."""

    @property
    def closed(self) -> bool: ...

    def __enter__(self) -> Stream: ...

    def __exit__(self, *args: object) -> None: ...

    def add_region(self, region: Mapping[str, Any]) -> None:
        """
        Change the running stream, as the calls below do. The keys are the config's.
        """

    def remove_region(self, name: str) -> None: ...

    def add_rx_queue(self, interface: str, queue: Mapping[str, Any]) -> RxQueue: ...

    def add_tx_queue(self, interface: str, queue: Mapping[str, Any]) -> TxQueue: ...

    def add_rx_flow(self, interface: str, flow: Mapping[str, Any]) -> None: ...

    def add_tx_flow(self, interface: str, flow: Mapping[str, Any]) -> None: ...

    def remove_rx_queue(self, interface: str, queue: int) -> None: ...

    def remove_tx_queue(self, interface: str, queue: int) -> None: ...

    def remove_rx_flow(self, interface: str, flow: int) -> None: ...

    def remove_tx_flow(self, interface: str, flow: int) -> None: ...

class Request:
    """
    One transfer at a time, as often as you like. One that is refused or fails raises TransferError.
    """

    def __await__(self) -> Generator[Any, None, None]: ...

    def _event_fd(self) -> int: ...

    def write(self, local_offset: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], remote_offset: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], nbytes: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], *, stream: object | None = None, after: object | None = None, data_ready: bool = False, notification: bytes | str | None = None, signal: tuple[int, int] | None = None) -> bool:
        """
        Start copying local memory to remote. Arrays give a piece for each element.

        True means that it is done already, and needs no `wait`.
        On GPU memory it starts after the earlier work of the current CUDA stream, or of `after`,
        unless `data_ready` says that there is none. With `stream`, that stream's later work also
        waits for it. After the data, the target gets `notification`, and `signal` (offset, value)
        sets a 64-bit word.
        """

    def read(self, local_offset: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], remote_offset: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], nbytes: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], *, stream: object | None = None, after: object | None = None, data_ready: bool = False, notification: bytes | str | None = None) -> bool:
        """The same, from remote memory to local."""

    def wait(self, timeout: float | None = None) -> bool:
        """
        True once the data is in the destination's memory; False after `timeout` seconds.
        """

    def poll(self) -> bool:
        """The same, without waiting."""

    def cancel(self) -> None:
        """
        Leave out what has not started. Its memory is in use until `wait` returns or raises.
        """

class Session:
    """A local and a remote registration, connected."""

    def request(self, max_pieces: int = 1) -> Request:
        """Make one for each transfer that is to be in flight at once."""

    @property
    def remote_nbytes(self) -> int: ...

    @property
    def remote_memory(self) -> str: ...

    @property
    def transport(self) -> str: ...

    @property
    def reason(self) -> str:
        """
        How the transport moves the data, and why better ones were passed over.
        """

class Selection:
    """Some elements of a registered tensor, of this process or of a peer."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...

    def __repr__(self) -> str: ...

    def __getitem__(self, index: Any) -> Selection:
        """
        Choose elements as NumPy does, with at most one array of integers. It moves nothing.
        """

    def transpose(self, *axes: int | Sequence[int]) -> Selection:
        """Put the axes in that order, as NumPy does; by default, in reverse."""

class Registration(Array):
    """
    Memory that transfers may use, as bytes. It ends when closed, or with its last reference.
    """

    @property
    def id(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def read_only(self) -> bool: ...

    @property
    def descriptor(self) -> bytes:
        """
        What a peer needs to open a session. Whoever has it can use the memory.
        """

    def close(self) -> bool:
        """
        Let requests in flight finish, and refuse later ones. Tensors stay valid.

        False means that a frozen peer on this host may still touch the memory; call it again later.
        """

    def __enter__(self) -> Registration: ...

    def __exit__(self, *args: object) -> None: ...

    def __getitem__(self, index: Any) -> Selection:
        """
        Choose elements as NumPy does, with at most one array of integers. It moves nothing.
        """

    def transpose(self, *axes: int | Sequence[int]) -> Selection:
        """Put the axes in that order, as NumPy does; by default, in reverse."""

class PeerCounters:
    """What an engine has done with one peer."""

    @property
    def requests(self) -> int:
        """This engine's, that have ended."""

    @property
    def failed(self) -> int:
        """Of those, the ones that did not end as done."""

    @property
    def bytes_written(self) -> int: ...

    @property
    def bytes_read(self) -> int: ...

    @property
    def notifications_sent(self) -> int: ...

    @property
    def notifications_received(self) -> int: ...

    @property
    def bytes_served(self) -> int:
        """Of the peer's requests, what this engine's workers moved."""

class TransferEngine:
    """One-sided reads and writes between registered memory."""

    def __init__(self, address: str = '127.0.0.1', port: int = 0, *, transport: str = 'auto', channels: int = 0, workers: int = 0, chunk_bytes: int = 65536, max_chunks: int = 64, spin: float = 0.0002, peer_timeout: float = 10.0, request_timeout: float = 60.0, rdma_device: str = '', gid_index: int | None = None, traffic_class: int = 0, service_level: int = 0, stage_gpu_memory: bool = False, name: str = '', block_workers: int = 0, encryption: str = 'auto', secret: str = '', pack_below_bytes: int = 8192, cuda_streams: Mapping[int, object] | None = None) -> None:
        """
        Peers reach it at `address`, and it listens on no other. Times are in seconds.
        """

    @overload
    def register(self, array: list[Any], *, read_only: bool = False) -> list[Registration]: ...

    @overload
    def register(self, array: tuple[Any, ...], *, read_only: bool = False) -> list[Registration]: ...

    @overload
    def register(self, array: dict[str, Any], *, read_only: bool = False) -> dict[str, Registration]: ...

    @overload
    def register(self, array: Any, *, name: str = '', read_only: bool = False) -> Registration:
        """
        Register an array or tensor, or each of several, on the host or a GPU, and keep it alive.

        A peer finds it by `name`, or by its key in a dict. Offsets count bytes from its lowest
        element. Only selections can use a view that has gaps. An array that is read-only is
        registered as such.
        """

    def register_pointer(self, address: int, nbytes: int, *, read_only: bool = False, owner: object | None = None) -> Registration:
        """
        Register memory by its address. `owner` is kept alive until the registration ends.
        """

    def allocate(self, nbytes: int, memory: str = 'host', gpu: int = 0) -> Registration:
        """Allocate and register. Peers on this host reach such memory fastest."""

    def session(self, local: Registration, descriptor: bytes) -> Session:
        """
        The open session of this pair, or a new one; so this is also how to reconnect.
        """

    @property
    def name(self) -> str: ...

    @property
    def descriptor(self) -> bytes:
        """
        What a peer needs to `connect`. It holds the keys of all the present registrations.
        """

    def connect(self, descriptor: bytes) -> RemoteEngine:
        """A new connection to the engine that made it."""

    def fence(self, peer: str, timeout: float = 1.0) -> bool:
        """
        Disconnect the peer of that name, and revoke the descriptors made so far for it.

        True means that it cannot touch this engine's memory until it gets a new descriptor.
        After False, call this again later.
        """

    def next_notification(self, timeout: float | None = None) -> gpuwire._notification.Notification | None:
        """The oldest one that peers have sent; None after `timeout`."""

    def next_notification_async(self) -> Coroutine[Any, None, gpuwire._notification.Notification]:
        """The same, to be awaited."""

    @property
    def peers(self) -> dict[str, PeerCounters]:
        """By name, each peer that is connected in either direction."""

    def close(self) -> None:
        """It stops once all that it made has gone too."""

    def __enter__(self) -> TransferEngine: ...

    def __exit__(self, *args: object) -> None: ...

class RemoteRegistration:
    """A registration of a peer."""

    @property
    def id(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def read_only(self) -> bool: ...

    @property
    def memory(self) -> str: ...

class BlockList:
    """One side's blocks, numbered from 0."""

    def __init__(self, registration: Registration | RemoteRegistration | Sequence[Registration] | Sequence[RemoteRegistration], offset: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], nbytes: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int], count: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int] = 1, stride: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int] = 0) -> None:
        """
        `count` blocks of `nbytes`, `stride` bytes apart; by default with no gaps.

        Any argument may be a sequence, which gives such a run for each element.
        """

    def __len__(self) -> int: ...

class BlockRequest:
    """
    A request that has been posted. One that is refused or fails raises TransferError.
    """

    def __await__(self) -> Generator[Any, None, None]: ...

    def _event_fd(self) -> int: ...

    def wait(self, timeout: float | None = None) -> bool:
        """
        True once the data is in the destination's memory; False after `timeout` seconds.
        """

    def poll(self) -> bool:
        """The same, without waiting."""

    def cancel(self) -> None:
        """
        Leave out what has not started. Its blocks are in use until `wait` returns or raises.
        """

    @property
    def _was_cancelled(self) -> bool: ...

    @property
    def transport(self) -> str:
        """That of its first block, once it is done."""

    @property
    def reason(self) -> str:
        """
        How the transport moved the data, and why better ones were passed over.
        """

class RemoteEngine:
    """A connection to another engine."""

    @overload
    def write(self, local: BlockList, remote: BlockList, local_indices: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int] | None = None, remote_indices: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int] | None = None, *, stream: object | None = None, after: object | None = None, data_ready: bool = False, notification: bytes | str | None = None, signal: tuple[int, int] | tuple[RemoteRegistration, int, int] | None = None) -> BlockRequest: ...

    @overload
    def write(self, local: Selection | Registration | Sequence[Selection | Registration], remote: Selection | Registration | Sequence[Selection | Registration], *, stream: object | None = None, after: object | None = None, data_ready: bool = False, notification: bytes | str | None = None, signal: tuple[int, int] | tuple[RemoteRegistration, int, int] | None = None) -> BlockRequest:
        """
        Start copying local selections to remote ones of the same shapes, or the chosen blocks of one
        list to those of another.

        On GPU memory it starts after the earlier work of the current CUDA stream, or of `after`,
        unless `data_ready` says that there is none. With `stream`, that stream's later work also waits
        for it. After all the data, the target gets `notification`, and `signal` (offset, value) or
        (registration, offset, value) sets a 64-bit word. If you drop the result, the request still
        finishes, and a failure is logged.
        """

    @overload
    def read(self, local: BlockList, remote: BlockList, local_indices: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int] | None = None, remote_indices: int | numpy.integer[Any] | numpy.typing.NDArray[numpy.integer[Any]] | Sequence[int] | None = None, *, stream: object | None = None, after: object | None = None, data_ready: bool = False, notification: bytes | str | None = None, signal: tuple[int, int] | tuple[RemoteRegistration, int, int] | None = None) -> BlockRequest: ...

    @overload
    def read(self, local: Selection | Registration | Sequence[Selection | Registration], remote: Selection | Registration | Sequence[Selection | Registration], *, stream: object | None = None, after: object | None = None, data_ready: bool = False, notification: bytes | str | None = None, signal: tuple[int, int] | tuple[RemoteRegistration, int, int] | None = None) -> BlockRequest:
        """The same, from remote memory to local."""

    def __getitem__(self, name: str | RemoteRegistration) -> Selection:
        """All of one of the peer's tensors."""

    def __contains__(self, name: str) -> bool: ...

    @property
    def name(self) -> str: ...

    @property
    def registrations(self) -> list[RemoteRegistration]:
        """The peer's, in the order in which it made them."""

    def add(self, descriptor: bytes) -> list[RemoteRegistration]:
        """
        Learn of one more registration, or of the whole present set from the engine's descriptor.
        """

    def notify(self, text: bytes | str) -> BlockRequest:
        """Send a notification with no data."""

    def wait_all(self, timeout: float | None = None) -> bool:
        """
        True once every request has ended, even those that were dropped; False after `timeout`.
        """

    @property
    def connected(self) -> bool:
        """It never reconnects. Call `connect` again."""

    def close(self) -> None:
        """
        Cancel its requests, and return once none of them touches local memory.
        """

    def __enter__(self) -> RemoteEngine: ...

    def __exit__(self, *args: object) -> None: ...

def _interrupted() -> bool: ...

def _bench(program: list[str], arguments: list[str], language: str, xfer: object, batches: object, pipeline: object, /) -> int: ...
