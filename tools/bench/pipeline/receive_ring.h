#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "gpuwire/packet_source.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// Frames that lie in memory as a NIC would have left them. Their counter wraps at the ring's end,
/// so going round makes an endless stream. The packets are dealt to the queues in turn.
class ReceiveRing {
 public:
  static constexpr std::uint32_t kHeaderBytes = 64;

  struct Spec {
    Placement placement;
    std::uint32_t sample_bytes = 0;
    std::uint32_t packets = 0;  ///< Before loss.
    std::uint32_t queues = 1;
    double loss = 0;
    double duplicate = 0;
  };
  /// When packet number n of the endless stream arrives.
  struct Pace {
    TimePoint start;
    double packets_per_ns = 0;  ///< 0 for all at once.

    TimePoint time_of(std::uint64_t packet) const {
      return start + Duration(std::llround(static_cast<double>(packet) / packets_per_ns));
    }
  };

  explicit ReceiveRing(const Spec& spec);

  const Spec& spec() const { return spec_; }
  /// They refer to this ring.
  std::vector<std::shared_ptr<PacketSource>> make_sources(const Pace& pace) const;
  bool is_lost(std::uint32_t counter) const { return is_lost_[counter]; }
  static void write_samples(std::uint32_t counter, std::span<std::byte> to);

 private:
  class Source;

  Spec spec_;
  bool is_split_;
  std::size_t head_stride_;
  std::size_t body_stride_;
  Buffer heads_;  ///< Whole frames, unless they are split.
  Buffer bodies_;
  std::vector<bool> is_lost_;
  std::vector<std::uint32_t> counters_;    ///< Of each frame.
  std::vector<std::size_t> queue_starts_;  ///< Each queue's frames lie together.
};

}  // namespace gpuwire::detail
