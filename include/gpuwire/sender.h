#pragma once

// Sends arrays as an instrument's stream. docs/sending.md describes it.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuwire/batch.h"
#include "gpuwire/config.h"
#include "gpuwire/error.h"
#include "gpuwire/export.h"
#include "gpuwire/selection.h"

namespace gpuwire {

class Stream;

/// A time in UTC, to the nanosecond.
using UtcTime = std::chrono::sys_time<std::chrono::nanoseconds>;

/// A send queue of a running Stream.
struct StreamQueue {
  Stream* stream = nullptr;  ///< It must outlive the sender.
  std::string interface{};
  int queue = 0;
};

/// How a Sender departs from its config.
struct SenderOptions {
  std::string stage{};  ///< The reorder stage whose stream to send. The only one needs no name.
  std::vector<std::string> to{};  ///< Addresses in place of the stage's `send.to`.
  /// Writes the packets to this pcap file instead of sending them. A file that is in the way is
  /// renamed.
  std::string capture{};
  /// Sends through this queue instead of opening the interface, which DPDK allows only once. To be
  /// paced, its interface needs `accurate_send`.
  std::optional<StreamQueue> through{};
  std::optional<double> rate_gbps{};  ///< In place of the stage's `send.rate_gbps`.
  /// The time of the first sample. Later times keep their distance from it.
  std::optional<UtcTime> start{};
  Impairment impair{};          ///< Faults to add on purpose.
  bool portable = false;        ///< As in StreamOptions.
  WarningHandler on_warning{};  ///< Told of clipping, and of a failure in the destructor.
  /// Called several times a second on the caller's thread, while a call of the sender lasts. What
  /// it throws ends that call.
  std::function<void()> on_wait{};
};

/// What goes with one array.
struct SendOptions {
  /// The time index of its first slot. By default it follows the last array.
  std::optional<std::int64_t> index{};
  /// The time of that slot. By default it follows from the last time, or from the index if the
  /// protocol ties the two, or it is now.
  std::optional<UtcTime> time{};
  /// In host memory, a byte for each slot, which is 0 if the slot is not to be sent. It may also
  /// have one for each entry of the array's first axes. Empty if all are to be sent.
  std::span<const std::uint8_t> present{};
  /// Absent slots whose first samples are sent all the same.
  std::span<const ShortSlot> short_slots{};
  /// What the stream announces, where the config's keys do not say. It holds until the next one.
  std::optional<Segment> segment{};
  /// For an array in GPU or pinned memory, the CUDA stream on which it is read. Without one, GPU
  /// memory is read on the default stream, and pinned memory by the CPU.
  std::optional<CudaStream> stream{};
};

/// Where the slots lie in an array. Its slots are in groups, such as the packets of a frame.
struct SlotLayout {
  std::uint64_t slots = 0;
  std::uint64_t indices = 0;  ///< On the time axis.
  std::uint64_t group_bytes = 0;
  std::uint64_t slot_bytes = 0;  ///< A group's last slot may have fewer.
};

/// What a sender has done so far.
struct SenderCounters {
  std::uint64_t packets = 0;  ///< Those that have left, with or without samples.
  std::uint64_t bytes = 0;
  std::uint64_t unsent = 0;      ///< Packets that the system refused, or that had no receiver.
  std::uint64_t control = 0;     ///< Packets without samples that were queued.
  std::uint64_t clipped = 0;     ///< Values that the wire's type cannot hold. Exact after flush().
  std::uint64_t lost = 0;        ///< Packets that SenderOptions::impair left out.
  std::uint64_t duplicated = 0;  ///< Packets that it sent twice.
};

/// Sends arrays so that a stage of the same config receives them as they are. One thread at a time
/// may call it. Every failure throws Error.
class GPUWIRE_API Sender {
 public:
  /// Checks the config. Sockets and files are opened with the first array, since its shape may
  /// decide the size of the packets.
  explicit Sender(const Config& config, const SenderOptions& options = {});
  Sender(Sender&& other) noexcept;
  Sender& operator=(Sender&& other) noexcept;
  /// As close(), but a failure only causes a warning.
  ~Sender();

  /// Converts an array and queues its packets. It waits while the queue is full. An array in host
  /// memory may be changed when this returns, and one on a GPU by later work of its CUDA stream.
  /// An array that does not fit the config is refused whole.
  void send(const Tensor& array, const SendOptions& options = {});
  /// Sends a batch as that array, with its own index, time, mask and segment.
  void send(const Batch& batch, std::optional<CudaStream> stream = std::nullopt);
  /// Throws if send() would refuse the array's shape or type. It reads and sends nothing, but the
  /// array counts as the first.
  SlotLayout check(const Tensor& array);

  /// Waits until all that was queued has left.
  void flush();
  /// Sends what is queued and the stream's end, and throws if any packet was not sent.
  void close();
  /// Closes without waiting. What is queued counts as unsent.
  void cancel() noexcept;

  /// The text of an SDP file for an `rtp` or `rfc4175` stream.
  std::string sdp() const;
  /// Where the packets go, for a message.
  std::string destination() const;
  /// A snapshot of the sender's counters.
  SenderCounters counters() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpuwire
