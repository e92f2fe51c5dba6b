#pragma once

// Takes the place of the real header, so that the device API runs on host threads. A warp or a
// block is one thread. It says nothing about the real instructions.

#include <atomic>
#include <chrono>
#include <thread>

#include "gpuwire/device/channel.h"

#define GPUWIRE_DEVICE inline

namespace gpuwire::device::detail {

inline std::uint64_t now_ns() {
  std::this_thread::yield();  // Only waits read the clock.
  return std::chrono::steady_clock::now().time_since_epoch().count();
}

inline std::uint64_t load_acquire(const std::uint64_t* word) {
  return std::atomic_ref(*const_cast<std::uint64_t*>(word)).load();
}

inline std::uint64_t load_relaxed(const std::uint64_t* word) {
  return load_acquire(word);
}

inline void store_relaxed(std::uint64_t* word, std::uint64_t value) {
  std::atomic_ref(*word).store(value);
}

inline void store_pair(std::uint64_t* pair, std::uint64_t first, std::uint64_t second) {
  store_relaxed(pair, first);
  store_relaxed(pair + 1, second);
}

inline std::uint64_t fetch_add(std::uint64_t* word, std::uint64_t amount) {
  return std::atomic_ref(*word).fetch_add(amount);
}

inline void fetch_max(std::uint64_t* word, std::uint64_t value) {
  std::uint64_t seen = 0;
  while (seen < value && !std::atomic_ref(*word).compare_exchange_weak(seen, value)) {
  }
}

inline void fence(bool) {}  // The operations above are all sequentially consistent.

template <Scope>
struct Group {
  static unsigned size() { return 1; }
  static unsigned rank() { return 0; }
  static void sync() {}
  static Result share(Result result) { return result; }
};

}  // namespace gpuwire::device::detail
