#pragma once

#include <span>
#include <vector>

#include "bench/pattern.h"
#include "config/workload.h"
#include "gpuwire/packet.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// Shuffled frames in memory, for `bench reorder`: kBursts bursts whose counters go round one
/// cycle, so that pushing them in turn makes an endless stream.
class PacketSet {
 public:
  static constexpr std::uint32_t kBursts = 4;

  struct Spec {
    Placement placement;
    std::uint32_t sample_bytes = 0;
    std::uint32_t offset = 0;
    std::uint32_t slots = 0;    ///< Packets in a batch, and how far they are shuffled.
    std::uint32_t batches = 0;  ///< In a burst.
    double loss = 0;
    double duplicate = 0;
  };

  explicit PacketSet(const Spec& spec);

  const Spec& spec() const { return spec_; }
  /// The method that reads these frames.
  ReorderMethod method() const;
  std::span<const Packet> burst(std::uint64_t number) const { return bursts_[number % kBursts]; }
  /// The frames' memory, which is at least as long as the samples of a burst.
  const std::byte* memory() const { return frames_.data(); }

  bool contains(std::uint64_t position) const { return present_[position % present_.size()]; }
  /// The distinct packets of a burst, on average.
  double packets_per_burst() const;
  std::span<const std::byte> samples(std::uint64_t position) const;

 private:
  Spec spec_;
  Pattern pattern_;
  std::vector<bool> present_;
  Buffer frames_;
  Buffer packets_;
  std::vector<std::span<const Packet>> bursts_;
};

}  // namespace gpuwire::detail
