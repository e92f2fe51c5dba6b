#pragma once

#include <optional>

#include "bench/reorder/packet_set.h"
#include "gpuwire/reorder.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// One stage, fed from a packet set, with a consumer that returns each batch at once.
class ReorderHarness {
 public:
  ReorderHarness(PacketSet& packets, const Placement& output);

  /// Call before run(), with at most PacketSet::kBursts unless the method is the counter.
  void prepare(std::uint32_t bursts);
  /// Pushes bursts, and returns when their batches are complete.
  void run(std::uint32_t bursts);
  /// Pushes more, and checks their masks and a spread of their slots. Throws Error.
  void run_checked();

 private:
  std::optional<Batch> next_batch(bool is_for_host);
  void discard_batches();

  PacketSet& packets_;
  std::optional<GpuStream> consumer_;
  ManualReorder stage_;
  std::uint64_t pushed_ = 0;
  std::optional<std::int64_t> first_id_;
};

}  // namespace gpuwire::detail
