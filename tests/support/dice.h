#pragma once

#include <array>
#include <random>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::test {

inline constexpr std::array kOutputTypes{SampleType::fp16,  SampleType::bf16,   SampleType::fp32,
                                         SampleType::fp64,  SampleType::int8,   SampleType::uint8,
                                         SampleType::int16, SampleType::uint16, SampleType::int32};

/// Seeded choices for property tests.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t end) { return random_() % end; }
  /// Never, for 0.
  bool one_in(std::size_t odds) { return odds != 0 && below(odds) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  /// Changes one byte, and sometimes the length.
  template <class Byte>
  void damage(std::vector<Byte>& message) {
    message[below(message.size())] = static_cast<Byte>(below(pick({16, 256})));
    if (one_in(3)) message.resize(1 + below(message.size() + 8));
  }

  DataTypes any_types();
  /// With any of the other keys.
  DataTypes any_types(SampleType input, SampleType output);

 protected:
  std::mt19937_64 random_;
};

}  // namespace gpuwire::test
