#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/random.h"

namespace gpuwire::detail {

/// Test data that depends on a key and on the offset, and costs no more to make than a copy.
class Pattern {
 public:
  /// The longest run of bytes that it gives.
  static constexpr std::size_t kLength = 65536;

  Pattern() : noise_(2 * kLength) {
    Random random(kLength);
    for (std::byte& byte : noise_) byte = static_cast<std::byte>(random.next());
  }

  const std::byte* of(std::uint64_t key) const { return &noise_[Random(key).next() % kLength]; }

 private:
  std::vector<std::byte> noise_;
};

}  // namespace gpuwire::detail
