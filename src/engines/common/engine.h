#pragma once

// What a packet source or sink has to do. Matching, queues and reorder are above this.

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "base/clock.h"
#include "base/diagnostics.h"
#include "gpuwire/burst.h"
#include "memory/buffer.h"
#include "net/address.h"
#include "packet/flow_table.h"
#include "packet/slot_targets.h"

namespace gpuwire::detail {

/// The longest frame that switches and NICs commonly carry.
constexpr std::size_t kJumboBytes = 9216;

/// Free host memory of the queue that most packets go to. Packets received into it are not copied,
/// provided that they lie in order, and before any that are elsewhere.
struct ReceiveSpace {
  std::span<std::byte> space;
  std::size_t stride = 0;   ///< The room that one packet may take.
  std::size_t longest = 0;  ///< What every queue takes, for an engine that cuts packets itself.
  /// The packets go into batches, so the engine may leave them for a moment to take more at once.
  bool is_for_batches = false;
};

struct Received {
  /// Valid until release() or the next receive().
  std::span<const PacketView> packets;
  bool drained = false;  ///< Nothing else was waiting.
  bool ended = false;    ///< Nothing else will come.
};

/// An engine's offer to leave packets where they arrived, for as long as they are in use.
struct Lending {
  std::shared_ptr<const void> memory;  ///< Bursts hold this, since they may outlive the engine.
  std::optional<int> pinned_for;
  std::uint32_t most = 0;             ///< The buffers that it can spare at once.
  bool is_for_every_packet = false;   ///< No PacketView::buffer is 0, so a stage need never copy.
  bool is_in_order = false;           ///< A buffer that is kept also holds up all later ones.
  bool has_frames = true;             ///< Its packets are Ethernet frames.
  std::uint32_t split = 0;            ///< That of every PacketView.
  bool has_room_before_body = false;  ///< For `split` bytes, which a stage may write.
  bool is_supplied = false;           ///< The buffers are in the caller's memory.
};

/// A stage that would like its packets received straight into its batches.
struct ScatterRequest {
  std::uint32_t header_bytes = 0;  ///< Of a frame, before the samples.
  std::uint32_t slot_bytes = 0;    ///< 0 if only the packets will tell.
  std::size_t slots = 0;           ///< In a batch.
  std::size_t buffers = 0;
  std::size_t stride = 0;  ///< Of those buffers.
  Placement placement{};
};

/// An engine's offer to do that. Its NIC gets buffers that point at slots, and they cannot be taken
/// back.
struct Scatter {
  /// Null if there is no offer. Otherwise the memory that the NIC can reach, which the stage must
  /// use for its batches. It has room for `extra_buffers` more than were asked for, which is how
  /// many may be aimed at.
  std::shared_ptr<SuppliedMemory> batches{};
  std::size_t extra_buffers = 0;
};

/// One thread at a time calls it, but for interrupt(). Failures throw Error and end the input.
class RxEngine {
 public:
  struct Traits {
    bool lossless = false;         ///< The source waits for us, so nothing need be dropped.
    bool recorded = false;         ///< Its packets are from the past, so nothing need be timed.
    std::optional<int> lends_gpu;  ///< The GPU whose memory packets may be in.
    TimeSource time_source = TimeSource::worker;  ///< The best that its packets can have.
    Lending lending{};
    Scatter scatter{};
  };

  virtual ~RxEngine() = default;
  virtual Traits traits() const { return {}; }
  /// Returns what has arrived, waiting for something until `deadline`.
  virtual Received receive(const ReceiveSpace& receive_space, TimePoint deadline) = 0;
  /// The packets of the last receive() have been copied or kept.
  virtual void release() {}
  /// Keeps each PacketView::buffer past release(), until give_back() gets what this has put in
  /// `loans`.
  virtual void keep(std::span<const PacketView> /*views*/, std::uintptr_t* /*loans*/) {}
  virtual void give_back(std::span<const std::uintptr_t> /*loans*/) {}
  /// So many first bytes of each packet will be read, so they are worth fetching ahead.
  virtual void expect_header_bytes(std::uint32_t /*bytes*/) {}
  /// Takes up Traits::scatter. `targets` must outlast the last receive() and release().
  virtual void scatter_to(SlotTargets& /*targets*/) {}
  /// Makes that packet of the last receive() whole in the engine's own memory, if it is scattered.
  virtual void gather(std::size_t /*index*/) {}
  /// Packets that were lost before receive() could see them, so far.
  virtual std::uint64_t kernel_drops() { return 0; }
  /// Whether the buffer in front of receive() is about to overflow. True if that cannot be known.
  virtual bool is_nearly_full() const { return true; }
  /// Adds what the user should know so far. It is called several times a second, and after close().
  virtual void explain(Diagnostics& /*notes*/) {}
  /// Ends a receive() that could block past its deadline.
  virtual void interrupt() {}
  /// After the last receive(). Adds what only the end of the input shows.
  virtual void close(Diagnostics& /*notes*/) {}
};

/// What RoCE does with packets.
struct RemoteAccess {
  enum class Kind { send, write, read };

  Kind kind = Kind::send;
  RemoteMemory memory;                     ///< Of the first packet. The others follow it.
  std::optional<std::uint32_t> immediate;  ///< Of the first packet. It counts up.

  void pass(const Packet& packet) {
    memory.address += packet.size;
    if (immediate) ++*immediate;
  }
};

/// One thread at a time calls it, unless a member says otherwise. Failures throw Error.
class TxEngine {
 public:
  /// When the engine has finished with the memory of packets that send() has taken.
  enum class Completion {
    on_return,
    on_reap,  ///< reap() also tells whether they were sent.
    /// They count as sent at once, but with Dispatch::may_keep their memory is in use until reap()
    /// counts them, which may take until many more have been sent.
    lazy,
  };
  /// Packets that the engine has finished with, in the order that it took them.
  struct Reaped {
    std::size_t count = 0;
    bool were_sent = true;
  };

  struct Traits {
    /// If set, it takes packets in device memory, given this many of their first bytes on the host.
    std::optional<std::uint32_t> device_header_bytes;
    std::optional<MacAddress> mac;  ///< Set if packets are Ethernet frames.
    bool paces = false;             ///< The NIC keeps to Sink::pacing_mbps.
    bool schedules = false;         ///< The NIC sends at Dispatch::times_ns.
    bool is_rdma = false;           ///< It supports Dispatch::remote.
    Completion completion = Completion::on_return;
  };
  /// What goes with the packets of one send().
  struct Dispatch {
    const std::byte* headers = nullptr;  ///< Host copies of the first bytes of packets on a GPU.
    std::size_t header_stride = 0;
    std::uint32_t connection = 0;   ///< As TxBurst::set_connection().
    std::uint16_t remote_port = 0;  ///< As TxBurst::set_remote_port().
    TimePoint deadline = kNever;
    const std::int64_t* times_ns = nullptr;  ///< When each is to leave, by the system's clock.
    const RemoteAccess* remote = nullptr;
    bool may_keep = false;  ///< For Completion::lazy. The packets lie in Sink::memory.
  };

  virtual ~TxEngine() = default;
  virtual Traits traits() const { return {}; }
  /// Host memory that packets or their headers may lie in, besides Sink::memory.
  virtual void use_staging(std::span<std::byte> /*memory*/) {}
  /// Returns how many, from the first, it has taken. It waits for room, unless it gives up.
  virtual std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) = 0;
  /// Call until it counts none, after each send(). With `waits`, it may rest for a moment first.
  /// Some time after giving up, it takes back what has not been sent.
  virtual Reaped reap(const Dispatch& /*dispatch*/, bool /*waits*/) { return {}; }
  /// Whether the next send() may have Dispatch::may_keep.
  virtual bool can_keep() const { return false; }
  /// From now on send() gives up rather than waits. Any thread may call this.
  void interrupt() { interrupted_ = true; }
  /// If it has a connection, whose peer may pause and go on: the bytes that send() has taken and
  /// that have yet to leave. Any thread may call this.
  virtual std::optional<std::size_t> connected_backlog() const { return std::nullopt; }
  /// Adds what the user should know so far. It is called several times a second, and after close().
  virtual void explain(Diagnostics& /*notes*/) {}
  virtual void close() {}

 protected:
  bool gives_up(const Dispatch& dispatch) const {
    return interrupted_ || (dispatch.deadline != kNever && Clock::now() >= dispatch.deadline);
  }

 private:
  std::atomic<bool> interrupted_{false};
};

/// An interface's attachment to the network. It makes the engines of its queues, and outlives them.
class NetworkLink {
 public:
  struct Source {
    std::size_t buffer_bytes = 0;    ///< How much should be able to wait for it.
    std::size_t longest = 0;         ///< Of its queue's packets.
    Placement placement{};           ///< Where its queue wants them.
    std::uint32_t header_bytes = 0;  ///< How much of a packet on a GPU the host must see.
    std::size_t buffers = 0;         ///< Its queue's share of the region's num_bufs.
    std::size_t region_bytes = 0;    ///< The same in bytes.
    bool is_copied = false;          ///< Its packets cannot stay where they arrive.
    bool is_tapped = false;          ///< They are copied besides.
    std::optional<ScatterRequest> scatter{};
  };
  struct Sink {
    std::size_t longest = 0;        ///< Of its queue's packets.
    std::optional<int> gpu;         ///< Set if they are in device memory.
    bool direct = false;            ///< Its thread may be the one that receives.
    std::span<std::byte> memory{};  ///< Where its packets lie, unless they are split.
    double pacing_mbps = 0;
    std::shared_ptr<const void> memory_owner{};
  };
  /// Which source serves a queue. Any other's packets go to source 0.
  struct Steering {
    std::map<int, std::uint32_t> source_of;
    std::uint32_t unmatched = 0;
    bool takes_unmatched = false;  ///< Otherwise such packets are best left to the kernel.
  };

  virtual ~NetworkLink() = default;
  /// Sources count from 0, and are never removed. Ask for another only if can_steer();
  /// it may then still be null.
  virtual std::unique_ptr<RxEngine> add_source(const Source& source) = 0;
  virtual std::unique_ptr<TxEngine> add_sink(const Sink& sink) = 0;

  /// Whether it can send each of these flows to a source of its own.
  virtual bool can_steer(const FlowTable& /*flows*/) const { return false; }
  /// Called after the sources and sinks of the start, and of each change. Every source can deliver
  /// to every queue, so which of them gets a packet changes only the speed.
  virtual void steer(const FlowTable& /*flows*/, const Steering& /*steering*/) {}
  /// The last call, after its engines have closed.
  virtual void close(Diagnostics& /*notes*/) {}
};

}  // namespace gpuwire::detail
