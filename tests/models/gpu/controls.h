#pragma once
// What a test can set and read of the model of a GPU. A real GPU ignores it.

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace gpuwire::detail::model {

struct Controls {
  std::atomic<bool> is_stalled{false};  ///< No work runs, so whoever waits for any is stuck.
  std::atomic<bool> is_busy{false};     ///< No reorder kernel runs, but copies do.
  /// Copies to the GPU run as early as they may, and nothing else runs ahead of its time.
  std::atomic<bool> uploads_overtake{false};
  std::atomic<bool> orders_nic_writes{true};
  std::atomic<std::uint64_t> flushes_of_nic_writes{0};
  std::atomic<bool> context_syncs_memory_operations{false};
  std::atomic<std::uint64_t> bytes_copied_by_pollers{0};
  std::atomic<std::uint64_t> stream_calls{0};  ///< Calls that queue work or ask about a stream.
};

inline Controls& controls() {
  static Controls only;
  return only;
}

inline bool is_on_poller() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view(name.data()).starts_with("gw-rx");
}

}  // namespace gpuwire::detail::model
