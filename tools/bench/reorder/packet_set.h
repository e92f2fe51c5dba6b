#pragma once

#include <array>
#include <span>
#include <vector>

#include "bench/common/example_sender.h"
#include "config/workload.h"
#include "gpuwire/batch.h"
#include "memory/buffer.h"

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
  };

  /// With the plain counter, unless a method is given, which may round the sizes.
  PacketSet(const Spec& wanted, const std::optional<DataTypes>& types,
            const Method* method = nullptr);

  const Spec& spec() const { return spec_; }
  const ExampleSender& sender() const { return sender_; }
  /// Makes that burst ready to be pushed. The one kBursts before it must no longer be in use.
  void prepare(std::uint64_t number);
  std::span<const Packet> burst(std::uint64_t number) const { return bursts_[number % kBursts]; }
  /// The frames' memory, which is at least as long as the samples of a burst.
  const std::byte* memory() const { return frames_.data(); }

  /// For each position of the cycle.
  const std::vector<bool>& is_sent() const { return present_; }
  /// The distinct packets of a burst, on average.
  double packets_per_burst() const;

 private:
  ExampleSender sender_;
  Spec spec_;
  std::vector<std::uint64_t> order_;  ///< The position of each frame, in the first cycle.
  std::array<std::size_t, kBursts + 1> starts_{};
  std::size_t stride_;
  std::vector<bool> present_;
  Buffer frames_;
  Buffer packets_;
  std::vector<std::span<const Packet>> bursts_;
};

}  // namespace gpuwire::detail
