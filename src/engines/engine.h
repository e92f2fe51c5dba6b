#pragma once

// What a packet source or sink has to do. Matching, queues and reorder are above this.

#include <cstddef>
#include <optional>
#include <span>

#include "base/clock.h"
#include "base/notes.h"
#include "config/address.h"
#include "packet/view.h"

namespace gpuwire::detail {

/// Free host memory of the queue that most packets go to. Packets received into it are not copied,
/// provided that they lie in order, and before any that are elsewhere.
struct Landing {
  std::span<std::byte> space;
  std::size_t stride = 0;  ///< The room that one packet may take.
};

struct Received {
  /// Valid until the next receive().
  std::span<const PacketView> packets;
  bool drained = false;  ///< Nothing else was waiting.
  bool ended = false;    ///< Nothing else will come.
};

/// One thread calls it, but for interrupt(). Failures throw Error and end the input.
class RxEngine {
 public:
  struct Traits {
    bool can_pause = false;        ///< The source waits for us, so nothing need be lost or timed.
    std::optional<int> lends_gpu;  ///< The GPU whose memory packets may be in.
  };

  virtual ~RxEngine() = default;
  virtual Traits traits() const { return {}; }
  /// Returns what has arrived, waiting for something until `deadline`.
  virtual Received receive(const Landing& landing, TimePoint deadline) = 0;
  /// Packets that were lost before receive() could see them, so far.
  virtual std::uint64_t kernel_drops() { return 0; }
  /// Ends a receive() that could block past its deadline.
  virtual void interrupt() {}
  /// The last call. Adds what the user should know to `notes`.
  virtual void close(Notes& /*notes*/) {}
};

/// One thread calls it, but for interrupt(). Failures throw Error.
class TxEngine {
 public:
  struct Traits {
    /// If set, it takes packets in device memory, given this many of their first bytes on the host.
    std::optional<std::uint32_t> device_header_bytes;
    std::optional<MacAddress> mac;  ///< Set if packets are Ethernet frames.
  };
  /// Host copies of the first bytes of packets in device memory.
  struct Headers {
    const std::byte* first = nullptr;
    std::size_t stride = 0;
  };

  virtual ~TxEngine() = default;
  virtual Traits traits() const { return {}; }
  /// Blocks until the packets' memory is free again. Returns how many, from the first, were sent.
  virtual std::size_t send(std::span<const Packet> packets, const Headers& headers) = 0;
  /// From now on send() gives up rather than waits.
  virtual void interrupt() {}
  virtual void close(Notes& /*notes*/) {}
};

}  // namespace gpuwire::detail
