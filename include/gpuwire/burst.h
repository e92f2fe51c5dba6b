#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "gpuwire/export.h"
#include "gpuwire/memory.h"
#include "gpuwire/packet.h"

namespace gpuwire {

namespace detail {
struct BurstAccess;
class ChunkPool;
class Receiver;
class TxHandle;
class Transmitter;
}  // namespace detail

/// A place in the memory that a RoCE peer has registered.
struct RemoteMemory {
  std::uint64_t address = 0;
  std::uint32_t key = 0;  ///< Whoever has it, and a connection, can use that memory.
};

/// Received packets, in order of arrival. Destroying it returns their buffers.
/// It may outlive the stream, and move between threads.
class GPUWIRE_API Burst {
 public:
  Burst(Burst&& other) noexcept = default;
  Burst& operator=(Burst&& other) noexcept;
  ~Burst();

  /// The queue's regions, over which each packet is spread in order: 2 for header-data split.
  std::size_t segments() const noexcept;
  /// Where the packets' bytes are. With `device` or `host_pinned`, kernels can also read the
  /// array that packets() returns. A packet may start at any address.
  MemoryKind memory(std::size_t segment = 0) const noexcept;
  /// Each packet's part in one segment, which is empty if the packet ends before it.
  std::span<const Packet> packets(std::size_t segment = 0) const noexcept;
  /// The number of packets.
  std::size_t size() const noexcept { return packets().size(); }
  /// The sum of the packets' sizes, over all segments.
  std::size_t bytes() const noexcept;

  /// The UDP payload of a packet, or as much of it as lies in the last segment. Empty if the
  /// packet is not a whole datagram.
  std::span<const std::byte> payload(std::size_t index) const noexcept;
  /// The id of the flow that it matched, if any.
  std::optional<std::uint32_t> flow_id(std::size_t index) const noexcept;
  /// When the packet arrived, and what took that time.
  Timestamp timestamp(std::size_t index) const noexcept;
  /// For TCP and RoCE, the connection that it came on, counted from 1 on each interface. Otherwise
  /// 0.
  std::uint32_t connection(std::size_t index) const noexcept;
  /// For RoCE, its immediate data. A write that has some arrives as an empty packet.
  std::optional<std::uint32_t> immediate(std::size_t index) const noexcept;

 private:
  friend struct detail::BurstAccess;
  friend class detail::Receiver;
  Burst(std::shared_ptr<detail::ChunkPool> pool, std::uint32_t chunk,
        std::optional<CudaStream> stream) noexcept;

  std::shared_ptr<detail::ChunkPool> pool_;
  std::uint32_t chunk_;
  std::optional<CudaStream> stream_;
};

/// What a receive queue has had so far.
struct RxCounters {
  std::uint64_t packets = 0;  ///< Handed to bursts or to reorder stages.
  std::uint64_t bytes = 0;    ///< Of whole frames, or on a socket of UDP payloads.
  std::uint64_t bursts = 0;
  std::map<std::string, std::uint64_t> dropped;  ///< By reason; see docs/results.md.
};

/// A receive queue, which its Stream owns. Any thread may call it. Packets of flows that feed a
/// reorder stage are counted here but do not appear in bursts.
class GPUWIRE_API RxQueue {
 public:
  RxQueue(const RxQueue&) = delete;
  RxQueue& operator=(const RxQueue&) = delete;

  /// The next burst. Empty after `timeout`, or at once when ended(). With PollMode::direct, the
  /// caller polls the engine, at least once, and does not sleep.
  std::optional<Burst> next(std::chrono::nanoseconds timeout) noexcept;
  /// The next burst, whose buffers are reused only once `stream` has passed the point where the
  /// burst is destroyed. The stream must outlive the burst. For `device` and `host_pinned` regions.
  std::optional<Burst> next(std::chrono::nanoseconds timeout, CudaStream stream) noexcept;

  /// The input has ended and every burst has been taken.
  bool ended() const noexcept;
  /// A snapshot of the queue's counters.
  RxCounters counters() const;

 private:
  friend class detail::Receiver;
  explicit RxQueue(detail::Receiver& receiver) : receiver_(&receiver) {}
  detail::Receiver* receiver_;
};

/// Buffers to fill and send: frames on a raw interface, UDP payloads on a socket. Destroying it
/// unsent returns them. One thread at a time may use it, and it may outlive the stream.
class GPUWIRE_API TxBurst {
 public:
  TxBurst(TxBurst&& other) noexcept = default;
  TxBurst& operator=(TxBurst&& other) noexcept;
  ~TxBurst();

  /// The queue's regions. A packet fills its buffer in each before the next.
  std::size_t segments() const noexcept;
  /// The bytes of a packet that a segment holds.
  std::size_t segment_size(std::size_t segment) const noexcept;
  /// Where that segment's buffers are.
  MemoryKind memory(std::size_t segment = 0) const noexcept;
  /// The packets that have been appended.
  std::size_t size() const noexcept;
  /// The most packets that it holds.
  std::size_t capacity() const noexcept;
  /// The most bytes of a packet, over all segments.
  std::size_t max_packet_size() const noexcept;
  /// The first packet's buffer, for filling before append() gives the sizes.
  std::byte* data(std::size_t segment = 0) const noexcept;
  /// The distance from each packet's buffer to the next.
  std::size_t stride(std::size_t segment = 0) const noexcept;

  /// Adds a packet and returns its buffer in the first segment, or null if the burst is full or
  /// the packet too long.
  std::byte* append(std::size_t packet_size) noexcept;

  /// With accurate_send, holds an appended packet, and those behind it, until this time.
  void set_time(std::size_t index, std::chrono::system_clock::time_point time) noexcept;
  /// For TCP and RoCE: sends on this connection. By default, socket_config.reply_to chooses.
  void set_connection(std::uint32_t connection) noexcept;
  /// For UDP, sends to this port of the peer.
  void set_remote_port(std::uint16_t port) noexcept;

  // For RoCE. On another engine, a burst that writes or reads counts as unsent.

  /// Writes the packets there, end to end, instead of sending them.
  void write_to(const RemoteMemory& memory) noexcept;
  /// Instead of sending, reads packets of the appended sizes from there, end to end. They arrive
  /// as the interface's received packets do.
  void read_from(const RemoteMemory& memory) noexcept;
  /// The first packet's immediate data. Each later packet's is one more.
  void set_immediate(std::uint32_t value) noexcept;

 private:
  friend struct detail::BurstAccess;
  friend class detail::Transmitter;
  TxBurst(std::shared_ptr<detail::ChunkPool> pool, std::uint32_t chunk) noexcept;

  std::shared_ptr<detail::ChunkPool> pool_;
  std::uint32_t chunk_;
};

/// What a send queue has sent so far.
struct TxCounters {
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
  std::uint64_t bursts = 0;
  std::uint64_t unsent = 0;  ///< Refused by the system, or still queued when the stream stopped.
};

/// A send queue, which its Stream owns. Any thread may call it.
class GPUWIRE_API TxQueue {
 public:
  TxQueue(const TxQueue&) = delete;
  TxQueue& operator=(const TxQueue&) = delete;

  /// Returns a burst with no packets. Returns nothing after `timeout`, or at once when the stream
  /// has stopped.
  std::optional<TxBurst> acquire(std::chrono::nanoseconds timeout) noexcept;

  /// Queues a burst without blocking. False if it is another queue's, or the stream has stopped.
  /// With PollMode::direct, the caller sends its one packet, and false also means that it could
  /// not leave within 100 ms.
  bool send(TxBurst burst) noexcept;
  /// Queues a burst that leaves once `stream` has passed this point, so that kernels can fill it.
  bool send(TxBurst burst, CudaStream stream) noexcept;

  /// Waits until all that was queued has left. False after `timeout`.
  bool flush(std::chrono::nanoseconds timeout) noexcept;
  /// A snapshot of the queue's counters.
  TxCounters counters() const noexcept;

 private:
  friend class detail::TxHandle;
  explicit TxQueue(detail::TxHandle& handle) : handle_(&handle) {}
  detail::TxHandle* handle_;
};

}  // namespace gpuwire
