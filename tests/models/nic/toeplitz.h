#pragma once

#include <cstdint>
#include <vector>

namespace gpuwire::test::nic {

/// The hash of RSS, bit by bit as its specification has it.
inline std::uint32_t toeplitz(const std::vector<std::uint8_t>& key,
                              const std::vector<std::uint8_t>& input) {
  std::uint32_t hash = 0;
  const auto bit_of = [](const std::vector<std::uint8_t>& bytes, std::size_t bit) {
    return bytes.at(bit / 8) >> (7 - bit % 8) & 1U;
  };
  for (std::size_t bit = 0; bit < 8 * input.size(); ++bit) {
    for (std::size_t i = 0; i < 32; ++i)
      hash ^= (bit_of(input, bit) & bit_of(key, bit + i)) << (31 - i);
  }
  return hash;
}

}  // namespace gpuwire::test::nic
