#pragma once

#include <array>
#include <span>
#include <vector>

#include "bench/reorder/method_headers.h"
#include "config/workload.h"
#include "gpuwire/batch.h"
#include "memory/buffer.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {

/// Shuffled frames in memory, for `bench reorder`: kBursts bursts whose counters go round one
/// cycle, so that pushing them in turn makes an endless stream. The other methods' time does not
/// wrap, so their headers are written again for each cycle.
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
    MethodKind method = MethodKind::counter;
  };

  explicit PacketSet(const Spec& spec);

  const Spec& spec() const { return spec_; }
  /// The stage that reads these frames.
  ReorderConfig stage() const;
  std::uint32_t packets_per_slot() const { return headers_ ? headers_->packets_per_slot() : 1; }
  /// Of the first packet of that batch.
  std::uint64_t position_of(const Batch& batch) const;
  /// Makes that burst ready to be pushed. The one kBursts before it must no longer be in use.
  void prepare(std::uint64_t number);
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
  std::optional<MethodHeaders> headers_;
  std::vector<std::uint64_t> order_;  ///< The position of each frame, in the first cycle.
  std::array<std::size_t, kBursts + 1> starts_{};
  std::size_t stride_;
  std::vector<bool> present_;
  Buffer frames_;
  Buffer packets_;
  std::vector<std::span<const Packet>> bursts_;
};

}  // namespace gpuwire::detail
