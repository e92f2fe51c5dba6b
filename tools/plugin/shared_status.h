#pragma once

#include <array>
#include <atomic>

#include "base/clock.h"
#include "gpuwire/plugin.h"
#include "measure/report.h"

namespace gpuwire::detail {

/// All that the runner and its supervisor share. It is in shared memory, so it outlasts a crash,
/// and watching it costs the plug-in nothing. The supervisor trusts none of it.
struct SharedStatus {
  static constexpr std::uint32_t kMostBlocks = 4096;
  /// What the runner is doing: the plug-in's calls, and its own work around them.
  enum class Step : std::uint32_t {
    set_up,
    load,
    init,
    device_query,
    start,
    synchronize,
    shutdown,
    tear_down
  };
  static std::string name_of(Step step);

  void enter(Step next) {
    step_began = Clock::now();
    step = next;
  }
  gpuwire_stats totals() const;

  /// Leaves what the runner has to say.
  void post(const Report& report, const std::vector<std::string>& lines);
  /// Adds that to `report`, and returns its lines. Throws Error if it is damaged.
  std::vector<std::string> collect(Report& report) const;

  // For the plug-in.
  std::array<gpuwire_stats, kMostBlocks> stats;
  alignas(64) std::uint32_t stop;

  // From the supervisor.
  alignas(64) std::array<char, 4096> path;
  std::atomic<bool> time_is_up;

  // From the runner. A time of zero is not yet.
  std::atomic<Step> step;
  std::atomic<TimePoint> step_began;
  std::atomic<bool> in_smoke_test;
  std::atomic<std::uint32_t> blocks;
  std::atomic<TimePoint> started;  ///< The chosen workload.
  std::atomic<TimePoint> stop_raised;
  std::atomic<TimePoint> work_ended;
  std::atomic<std::uint32_t> posted_bytes;
  std::array<std::byte, std::size_t{1} << 20> posted;
};

}  // namespace gpuwire::detail
