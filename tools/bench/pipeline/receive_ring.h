#pragma once

#include <atomic>
#include <cmath>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "bench/common/example_sender.h"
#include "gpuwire/packet_source.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// Frames that lie in memory as a NIC would have left them. Going round makes an endless stream.
/// The packets are dealt to the queues in turn.
///
/// A plain counter wraps at the ring's end. Any other method's time goes on, so each queue has
/// threads in the NIC's place, which write the next lap's header into each frame that is released.
class ReceiveRing {
 public:
  struct Spec {
    Placement placement;
    std::uint64_t bytes = 0;  ///< Of samples, before loss.
    std::uint32_t queues = 1;
    double loss = 0;
    double duplicate = 0;
    std::uint32_t shuffle = 1;
  };
  /// When packet number n of the endless stream arrives.
  struct Pace {
    TimePoint start;
    double packets_per_ns = 0;  ///< 0 for all at once.

    TimePoint time_of(std::uint64_t packet) const {
      return start + Duration(std::llround(static_cast<double>(packet) / packets_per_ns));
    }
  };

  /// It sets the modulus of the sender's counter, and refers to the sender from then on.
  ReceiveRing(const Spec& spec, ExampleSender& sender);

  /// For each packet of a lap.
  const std::vector<bool>& is_sent() const { return is_sent_; }
  /// They refer to this ring, which serves one stream only. `cores` has the same number of entries
  /// for each queue, one for each of its threads.
  std::vector<std::shared_ptr<PacketSource>> make_sources(
      const Pace& pace, std::span<const std::optional<int>> cores);
  /// Whether a queue has ever had to wait for its threads to write headers.
  bool has_run_dry() const { return has_run_dry_; }

 private:
  class Source;

  std::byte* head_of(std::size_t frame) const { return heads_.data() + frame * head_stride_; }

  Spec spec_;
  const ExampleSender& sender_;
  bool is_split_;
  std::size_t head_stride_;
  std::size_t body_stride_;
  Buffer heads_;  ///< Whole frames, unless they are split.
  Buffer bodies_;
  std::vector<bool> is_sent_;
  std::vector<std::uint32_t> numbers_;     ///< Of each frame, in the first lap.
  std::vector<std::size_t> queue_starts_;  ///< Each queue's frames lie together.
  std::atomic<bool> has_run_dry_{false};
};

}  // namespace gpuwire::detail
