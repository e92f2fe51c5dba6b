#pragma once

#include <map>
#include <string>

#include "reorder/stage.h"
#include "stream/chunk_pool.h"
#include "stream/plan/plan.h"

namespace gpuwire::detail {

/// Whether any packet can reach the bursts of `queue`.
bool has_bursts(const RxConfig& rx, const QueueConfig& queue);

/// Whether any flow that leads to `queue` takes a tag or tunnel off.
bool unwraps(const RxConfig& rx, const QueueConfig& queue);

/// What an engine needs to know to receive for these of an interface's queues.
NetworkLink::Source source_for(const Plan& plan, const InterfaceConfig& interface,
                               std::span<const QueueConfig> queues);

/// Divides each region's buffers among the queues and stages that use it, and says what memory
/// each should get.
class RegionPlanner {
 public:
  /// Adds to the plan's substitutions.
  RegionPlanner(Plan& plan, Diagnostics& diagnostics);

  ChunkPool::Spec for_bursts(const InterfaceConfig& interface, const QueueConfig& queue);
  ChunkPool::Spec for_sending(const InterfaceConfig& interface, const QueueConfig& queue);
  ChunkPool::Spec for_tap(const InterfaceConfig& interface) const;
  StageSpec for_stage(const InterfaceConfig& interface, const ReorderConfig& stage);
  /// A stage that `is_inline` frees each chunk at once, and so needs few if its source can wait.
  ChunkPool::Spec for_stage_input(const InterfaceConfig& interface, const QueueConfig& queue,
                                  const StageSpec& stage, bool is_inline);
  /// For the few packets that reach a stage through another poller than expected.
  static ChunkPool::Spec for_strays(const StageSpec& stage);
  /// For chunks that an engine copies into: if the engine has the region's supplied memory, they
  /// get memory of their own.
  void yield_supplied(ChunkPool::Spec& chunks);

  /// Says that the engine cannot reach these device regions itself.
  void note_staging(const InterfaceConfig& interface, const QueueConfig& queue);

 private:
  const MemoryRegionConfig& region(const std::string& name) const {
    return *find_region(plan_.config, name);
  }
  void pin_for_stage(Placement& placement, int gpu);
  std::size_t share(const std::string& name, std::size_t unit, std::size_t least,
                    std::size_t comfortable) const;
  ChunkPool::Spec chunks_of(const InterfaceConfig& interface, const QueueConfig& queue,
                            std::span<const std::string> regions, std::uint32_t capacity,
                            std::size_t most_chunks) const;

  Plan& plan_;
  Diagnostics& diagnostics_;
  std::map<std::string, std::size_t> users_;
};

}  // namespace gpuwire::detail
