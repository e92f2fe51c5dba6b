#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace gpuwire::detail {

/// SplitMix64. Unlike the standard distributions, it gives one sequence with every compiler.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  bool happens(double chance) { return static_cast<double>(next() >> 11) * 0x1p-53 < chance; }

  template <class T>
  void shuffle(std::span<T> items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[next() % i]);
  }

 private:
  std::uint64_t state_;
};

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
