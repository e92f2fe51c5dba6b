#pragma once

// Kernels that use the device API. scenarios.cu builds them for a GPU, and scenarios_model.cpp runs
// the same code on host threads.

#include <cstdint>

#include "gpuwire/device/channel.h"

namespace gpuwire::test {

/// In pinned memory.
struct ScenarioCounts {
  std::uint64_t checked;
  std::uint64_t wrong;
  std::uint64_t results[8];  ///< A count for each Result, or for probe() those of its calls.
};

/// Groups on side 0 each send new data every turn. Their partners on side 1 check it the moment its
/// signal is seen, and signal back.
struct Exchange {
  /// Each group's part of a side's memory: signals, an inbox and an outbox.
  static constexpr std::uint64_t kBox = 8192;
  static constexpr std::uint64_t kPerGroup = 2 * kBox;
  enum class Style { one_write, fenced, flushed, by_queue };

  device::Channel sides[2];
  device::Scope scope;
  Style style;
  unsigned groups;
  std::uint64_t turns;
  std::uint64_t bytes;
  std::uint64_t skew;  ///< Of the destination from a multiple of 16.
  ScenarioCounts* counts;
};

/// These wait for their kernels.
void run_exchange(const Exchange& exchange);
/// Makes calls that must be refused, and counts the results.
void run_bad_calls(const device::Channel& channel, ScenarioCounts* counts);
/// A block writes, flushes, then waits for a signal that never comes. Counts the first failure.
void run_vain_wait(const device::Channel& channel, std::uint64_t timeout_ns,
                   ScenarioCounts* counts);

}  // namespace gpuwire::test
