#pragma once

// Each way through a reorder stage: on the CPU, and on a GPU from each kind of memory.

#include <array>
#include <chrono>

#include "support/reference.h"
#include "support/testing.h"

namespace gpuwire::test {

struct StagePath {
  const char* name;
  ReorderType type;
  MemoryKind packets;
  MemoryKind output;
  bool finds_runs = false;  ///< The packets go through a poller's ring, as those of a NIC do.

  friend std::ostream& operator<<(std::ostream& out, const StagePath& each) {
    return out << each.name;
  }
};

inline constexpr std::array kStagePaths{
    StagePath{"Cpu", ReorderType::cpu, MemoryKind::host, MemoryKind::host},
    StagePath{"GpuFromPinned", ReorderType::gpu, MemoryKind::host_pinned, MemoryKind::device},
    StagePath{"GpuFromDevice", ReorderType::gpu, MemoryKind::device, MemoryKind::device},
    StagePath{"GpuToPinned", ReorderType::gpu, MemoryKind::device, MemoryKind::host_pinned},
    StagePath{"CpuByRuns", ReorderType::cpu, MemoryKind::host, MemoryKind::host, true},
    StagePath{"GpuByRuns", ReorderType::gpu, MemoryKind::host_pinned, MemoryKind::device, true}};

class OnEachPath : public testing::TestWithParam<StagePath> {
 protected:
  void SetUp() override {
    if (GetParam().type == ReorderType::gpu) {
      SKIP_WITHOUT_GPU();
    }
  }
};

struct Sent {
  Bytes bytes;
  Framing framing = Framing::ethernet;
  std::int64_t arrival_ns = 0;
};

/// What a batch tells besides its samples.
struct BatchFacts {
  std::vector<std::size_t> shape;
  std::optional<std::int64_t> time_ns;
  std::int64_t arrival_ns = 0;
  std::optional<std::size_t> uncertain_slot;
  Bytes headers;
  Segment segment;
  std::optional<std::uint64_t> device_timestamp;
  std::vector<ShortSlot> short_slots;
  std::vector<std::size_t> idle_slots;

  bool operator==(const BatchFacts&) const = default;
};

struct StageResult {
  std::vector<Delivered> batches;  ///< Without the empty ones.
  std::vector<BatchFacts> facts;   ///< For each of those.
  std::vector<std::int64_t> empty_ids;
  std::vector<SourceCounters> sources;
  std::vector<StreamEvent> events;
  ReorderCounters counters;
  std::string warnings;
  std::uint64_t speculated_bursts = 0;
  std::uint64_t packets_in_runs = 0;

  /// The samples of all batches, with zeros for those that were not delivered.
  Bytes samples() const;
};

/// Packets lie at odd addresses, and are overwritten as soon as the stage says that it is done with
/// them.
StageResult run_stage(const StagePath& path, ReorderConfig config,
                      const std::vector<std::vector<Sent>>& pushes, std::size_t buffers,
                      std::size_t buffer_bytes);

}  // namespace gpuwire::test
