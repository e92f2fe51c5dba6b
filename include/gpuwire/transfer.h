#pragma once

// One-sided reads and writes between registered memory. The side that owns the memory, the target,
// takes no part beyond registering it and handing out its descriptor.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpuwire/encryption.h"
#include "gpuwire/error.h"
#include "gpuwire/export.h"
#include "gpuwire/memory.h"
#include "gpuwire/selection.h"

namespace gpuwire {

class DeviceChannel;
class RemoteEngine;

namespace detail {
class TransferCore;
class Operation;
class RegistrationState;
struct SessionState;
}  // namespace detail

/// For the rdma transport. Where a size is 0, one is chosen that the device has. The MTU is the
/// smaller of the two ports', and the partition is the first of which the port is a full member.
/// After the NIC reports a change of those or of its GIDs, the next connection chooses again.
struct RdmaOptions {
  /// "mlx5_0", or "mlx5_0:2" for a port. Empty takes the one that has the engine's address, or else
  /// the first that is active. With several, as "mlx5_0,mlx5_1" or "all", each registration uses
  /// those nearest its memory, by PCIe distance or by the NUMA node of its first page. The next
  /// nearest is a spare. A failed NIC's chunks are sent again by the others, unless their request's
  /// signal has been posted, and it stays unused until you reconnect.
  std::string device{};
  std::optional<unsigned> gid_index{};  ///< Empty prefers RoCE v2, then the engine's address.
  unsigned traffic_class = 0;           ///< On RoCE v2, the DSCP times four.
  unsigned service_level = 0;  ///< InfiniBand's service level, or the VLAN priority on RoCE.
  unsigned send_depth = 0;     ///< Work requests in flight on a queue pair. mlx5 allows 8192.
  /// Chains of work requests in flight. Only the last of a chain asks for a completion.
  unsigned completion_depth = 0;
  unsigned post_batch = 0;  ///< Work requests in a chain.
  unsigned max_sge = 0;     ///< Pieces in a work request, where they are neighbours remotely.
  /// Stages this side's GPU memory even if the NIC could reach it, for a poor PCIe path.
  bool stage_gpu_memory = false;
};

/// How a TransferEngine listens, and moves data.
struct TransferOptions {
  std::string address = "127.0.0.1";  ///< Where peers reach this engine. It listens on no other.
  std::uint16_t port = 0;             ///< 0 takes a free one.
  /// For the sessions that this engine opens: "auto", "shm", "cuda-ipc", "rdma", "ucx" or "tcp".
  /// The engine serves "rdma" to its peers only with "auto" or "rdma", and "ucx" only with "ucx".
  std::string transport = "auto";
  /// Queue pairs or TCP connections to each peer. 0 takes four, or for TCP one for each worker if
  /// that is more.
  unsigned channels = 0;
  /// Threads that move data, for all peers together. 0 takes half of the cores, from 2 to 8. A
  /// session on `shm` copies inside the call, unless this is set above 1 and the request has
  /// several chunks.
  unsigned workers = 0;
  unsigned block_workers = 0;  ///< Another name for `workers`. The larger of the two counts.
  /// A request is shared among channels or workers in up to `max_chunks` chunks, each at least
  /// `chunk_bytes` long.
  std::size_t chunk_bytes = 65536;
  unsigned max_chunks = 64;
  /// How long a worker, or Request::wait, polls before it sleeps. For a copy by a GPU, wait polls
  /// ten times as long.
  std::chrono::nanoseconds spin = std::chrono::microseconds(200);
  /// A peer that is silent for this long is dead. The shorter of the two sides' holds.
  std::chrono::nanoseconds peer_timeout = std::chrono::seconds(10);
  /// A request that takes longer fails, and ends the connection to its peer.
  std::chrono::nanoseconds request_timeout = std::chrono::seconds(60);
  RdmaOptions rdma{};
  /// What peers know this engine as, in up to 256 bytes. Empty makes up a unique one.
  std::string name{};
  /// Told of a loss that no request's status can show, such as a notification that was still queued
  /// when its peer died.
  WarningHandler on_warning{};
  /// TLS covers all of tcp. With rdma and ucx, the data itself is in clear.
  Encryption encryption = Encryption::automatic;
  /// If set, a descriptor is of use only to an engine that has the same secret, even on loopback.
  std::string secret{};
  /// If a request has at least 256 pieces that would each make a message shorter than this, the two
  /// sides pack them into messages of up to 1 MiB, and so the target's workers take part. Each side
  /// then keeps 8 MiB for each peer and kind of memory. 0 never packs.
  std::size_t pack_below_bytes = 8192;
  /// By GPU, a stream for the engine's copy kernels in place of its own. One of a green context
  /// gives them multiprocessors that the application does not use. It must outlive the engine.
  std::map<int, CudaStream> cuda_streams{};
};

/// How a request stands. Later releases may add reasons for failure.
enum class TransferStatus : std::uint32_t {
  done,     ///< The data is in the destination's memory.
  pending,  ///< It may still touch both sides' memory.
  // Refused: nothing was touched.
  out_of_range,  ///< A piece or the signal lies outside a registration.
  invalid,       ///< Such as too many pieces, shapes that differ, or a stream with no GPU.
  read_only,     ///< The destination is a read-only registration.
  busy,          ///< The request is still pending from before, and stays so.
  stale,         ///< One of the two registrations has ended.
  queue_full,    ///< 64 MiB of notifications are already waiting for this peer to take them.
  forked,        ///< This is a forked child, and the engine belongs to its parent.
  // Failed: any part of the destination may have been written.
  peer_lost,  ///< The peer died, froze or became unreachable. Open the session again.
  timed_out,  ///< Past request_timeout. Open the session again.
  failed,     ///< The GPU, the NIC or the system refused a copy.
  cancelled,  ///< By cancel(), or by RemoteEngine::close().
};

/// The status's name, such as "peer_lost".
GPUWIRE_API std::string_view to_string(TransferStatus status) noexcept;

/// One contiguous copy of a request. Offsets count from the start of each registration.
struct Piece {
  std::uint64_t local_offset = 0;
  std::uint64_t remote_offset = 0;
  std::uint64_t bytes = 0;
};

/// A 64-bit word of the remote registration, at an address that is a multiple of 8.
struct Signal {
  std::uint64_t remote_offset = 0;
  std::uint64_t value = 0;
  /// For a RemoteEngine, its RemoteRegistration::id. 0 takes that of the request's first piece.
  std::uint64_t registration = 0;
};

/// What goes with a request. A request on GPU memory starts after the earlier work of that GPU's
/// default stream, unless it has a `stream`, `after` or `data_ready`. A request on host memory
/// waits only for a stream that it names. A stream belongs to the GPU of the first local piece, or
/// on cuda-ipc from host memory to the remote memory's GPU, and must not be capturing a graph.
/// Pieces on other GPUs follow their default streams. A call leaves the thread's CUDA context as it
/// was, which takes 1 to 2 µs unless cudaSetDevice() has made that GPU current.
struct RequestOptions {
  /// The transfer starts after this stream's earlier work, and its later work waits for the
  /// transfer to end, however it ends. The host does not wait.
  std::optional<CudaStream> stream{};
  /// The transfer starts after this stream's earlier work, and the stream itself goes on at once. A
  /// request cannot have both this and `stream`.
  std::optional<CudaStream> after{};
  /// Promises that no work queued on the GPU uses the local memory, so there is nothing to wait
  /// for.
  bool data_ready = false;
  /// Reaches the target's next_notification() after the data, and before the request is done. If
  /// the target's queue is full, the request is done once the notification is queued on this side.
  std::optional<std::string_view> notification{};
  /// Stored after a write's data, for a target that watches its memory.
  std::optional<Signal> signal{};
};

/// A short message that a peer has sent after a request's data, or by itself.
class Notification {
 public:
  /// The most bytes of its text.
  static constexpr std::size_t kLongest = 65536;

  /// Copies the text. Only the engine needs to make one.
  Notification(std::string sender_name, std::uint64_t registration_id, std::string_view text)
      : sender(std::move(sender_name)), registration(registration_id), text_(text) {}

  /// The bytes that the peer sent. They last as long as this object.
  std::string_view text() const { return text_; }

  std::string sender;  ///< The name() of the peer's engine.
  /// The id() of the registration that a Request read or wrote. 0 from a RemoteEngine.
  std::uint64_t registration;

 private:
  std::string text_;
};

/// What an engine has done with one peer, since their oldest connection that is still open began.
struct PeerCounters {
  std::string name;  ///< The name() of the peer's engine.
  // Of this engine's requests to that peer.
  std::uint64_t requests = 0;  ///< The requests that have ended.
  std::uint64_t failed = 0;    ///< Of those, the ones that were refused, failed or were cancelled.
  std::uint64_t bytes_written = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t notifications_sent = 0;
  // Of that peer's requests.
  std::uint64_t notifications_received = 0;
  /// Only what this engine's workers moved. It cannot see what a peer or a NIC copies by itself.
  std::uint64_t bytes_served = 0;
};

/// Memory that transfers may use. It owns the memory only if that is from allocate(), so keep any
/// other until this has ended. Any thread may call the const members.
class GPUWIRE_API Registration {
 public:
  Registration(Registration&&) noexcept;
  Registration& operator=(Registration&&) noexcept;
  /// Calls deregister(). If that fails, memory from allocate() is kept for as long as the peer can
  /// reach it. For any other memory, this waits until the peer has stopped copying or has died.
  ~Registration();

  /// The first byte, in memory of kind().
  std::byte* data() const noexcept;
  /// The number of bytes.
  std::size_t size() const noexcept;
  /// Where the memory is.
  MemoryKind kind() const noexcept;
  /// The number by which Blocks and notifications name it, on both sides.
  std::uint64_t id() const noexcept;
  /// Whether requests that would write it are refused.
  bool read_only() const noexcept;
  /// What register_tensor() called it, or else empty.
  const std::string& name() const noexcept;
  /// All of its tensor. Memory that was registered as such is one axis of bytes.
  Selection select() const;

  /// What a peer needs to open a session. It holds a key: whoever has it can use the memory. The
  /// bytes last as long as the registration. After a fence(), call this again for a new descriptor.
  std::span<const std::byte> descriptor() const;

  /// Lets requests in flight finish, on this side and on every peer, and makes later ones stale.
  /// False means that a peer on this host, which copies by itself, is frozen and may still touch
  /// the memory when it wakes. Keep the memory, and call this again later.
  bool deregister() noexcept;

 private:
  friend class DeviceChannel;
  friend class TransferEngine;
  explicit Registration(std::unique_ptr<detail::RegistrationState> state);
  std::unique_ptr<detail::RegistrationState> state_;
};

/// One transfer at a time, as often as you like. Only event_fd() throws, and a request that is
/// accepted allocates only for a notification that is longer than 256 bytes and than any before.
/// One thread at a time may use it. The pieces of a request, and separate requests, land in no
/// particular order.
class GPUWIRE_API Request {
 public:
  Request(Request&&) noexcept;
  Request& operator=(Request&&) noexcept;
  /// Waits if it is pending.
  ~Request();

  /// Copies local memory to remote, and returns the status so far. The arguments are not kept.
  TransferStatus write(std::span<const Piece> pieces, const RequestOptions& options = {}) noexcept;
  /// Copies remote memory to local, and returns the status so far. The arguments are not kept.
  TransferStatus read(std::span<const Piece> pieces, const RequestOptions& options = {}) noexcept;
  /// Writes a single piece.
  TransferStatus write(const Piece& piece, const RequestOptions& options = {}) noexcept {
    return write(std::span(&piece, 1), options);
  }
  /// Reads a single piece.
  TransferStatus read(const Piece& piece, const RequestOptions& options = {}) noexcept {
    return read(std::span(&piece, 1), options);
  }

  /// Returns the status without waiting. `done` means that the data is in the destination's memory.
  TransferStatus poll() noexcept;
  /// Waits for the end, and returns `pending` if `timeout` passes first. Without one,
  /// request_timeout bounds the wait.
  TransferStatus wait(std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) noexcept;
  /// Returns at once. What has not started is left out, and so is the notification. The request
  /// stays pending until what is under way has ended, and is then `cancelled`, or `done`.
  void cancel() noexcept;
  /// TransferEngine::event_fd(), which also tells of this request's end if it has already begun.
  /// Throws Error.
  int event_fd();

 private:
  friend class Session;
  Request(std::shared_ptr<detail::SessionState> session, std::size_t max_pieces);
  TransferStatus submit(bool is_write, std::span<const Piece> pieces,
                        const RequestOptions& options) noexcept;

  std::shared_ptr<detail::SessionState> session_;
  std::unique_ptr<detail::Operation> operation_;
  std::size_t max_pieces_;
};

/// A local and a remote registration, with everything set up between them. Copies share it, and any
/// thread may use it. The connection to a peer closes a second or two after its last session has
/// ended.
class GPUWIRE_API Session {
 public:
  /// The most pieces in one request.
  static constexpr std::size_t kMostPieces = std::size_t{1} << 20;

  /// Makes a reusable request, which keeps the session open. Make one for each transfer that is to
  /// be in flight at once. Throws Error.
  Request request(std::size_t max_pieces = 1) const;

  /// The bytes of the remote registration.
  std::size_t remote_size() const noexcept;
  /// Where the remote registration's memory is.
  MemoryKind remote_kind() const noexcept;
  /// The transport that was chosen, such as "shm".
  const std::string& transport() const noexcept;
  /// How the transport moves the data, and why better ones were passed over.
  const std::string& reason() const noexcept;

 private:
  friend class DeviceChannel;
  friend class TransferEngine;
  explicit Session(std::shared_ptr<detail::SessionState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::SessionState> state_;
};

/// Serves this process's registrations, and reaches those of any number of peers. It runs until it
/// and all that it made are destroyed, in any order. Any thread may use it. Set-up throws Error.
/// A forked child has none of its connections, and gets an error from every use.
class GPUWIRE_API TransferEngine {
 public:
  /// Starts its threads, and listens at the options' address.
  explicit TransferEngine(const TransferOptions& options = {});
  TransferEngine(TransferEngine&&) noexcept = default;
  TransferEngine& operator=(TransferEngine&&) noexcept = default;
  ~TransferEngine() = default;

  /// Registers host, pinned or GPU memory, which stays the caller's. Managed memory is refused. On
  /// rdma, host memory is pinned at its first use, counts against the memlock limit, and must be
  /// writable. Registering memory from cuMemCreate there sets CU_CTX_SYNC_MEMOPS on the GPU's
  /// context.
  Registration register_memory(void* data, std::size_t bytes);
  /// Registers memory that no transfer may write. docs/security.md says who enforces that.
  Registration register_read_only(const void* data, std::size_t bytes);
  /// Registers a tensor or a view of one, which a peer finds by `name`. Its bytes are those from
  /// its lowest element to its highest. If that leaves gaps, only selections can use it.
  Registration register_tensor(const Tensor& tensor, std::string name = {}, bool read_only = false);
  /// Allocates and registers. Peers on this host can map such host memory, which is the fastest way
  /// to reach it. Host memory starts as zeros.
  Registration allocate(std::size_t bytes, MemoryKind kind = MemoryKind::host, int gpu = 0);

  /// Returns the open session of this pair if there is one, without allocating. Otherwise it
  /// connects, so calling it again is also how to reconnect.
  Session session(const Registration& local, std::span<const std::byte> descriptor);

  /// What peers know this engine as.
  const std::string& name() const noexcept;
  /// What a peer needs to connect(). It holds the keys of all the present registrations.
  std::vector<std::byte> descriptor() const;
  /// A new connection to the engine that made `descriptor`. See gpuwire/remote_engine.h.
  RemoteEngine connect(std::span<const std::byte> descriptor);
  /// Disconnects every peer of that name, and revokes for that name every descriptor made so far.
  /// True means that such a peer cannot touch this engine's memory until it gets a new descriptor.
  /// False means that one on this host, which copies by itself, has neither stopped nor died within
  /// `timeout`; call it again later.
  bool fence(std::string_view peer, std::chrono::nanoseconds timeout = std::chrono::seconds(1));

  /// Takes the oldest notification from any peer. Returns nothing if `timeout` passes first.
  std::optional<Notification> next_notification(std::chrono::nanoseconds timeout) noexcept;
  /// An eventfd for an event loop, which the engine owns. From the first call on, it becomes
  /// readable when a request ends or a notification comes. Read it, and then poll for those. A
  /// worker then watches the GPU for each request, which adds a few microseconds.
  int event_fd();
  /// The counters of each peer that is connected, in either direction.
  std::vector<PeerCounters> peers() const;

 private:
  std::shared_ptr<detail::TransferCore> core_;
};

}  // namespace gpuwire
