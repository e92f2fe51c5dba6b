#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace gpuwire::detail {

/// The key with the greatest count. There must be one.
template <class Key>
Key most_frequent(const std::map<Key, std::uint64_t>& counts) {
  return std::max_element(counts.begin(), counts.end(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

/// The keys that are not so rare beside the heaviest that they may come of corruption.
inline std::vector<std::uint64_t> regular_keys(
    const std::map<std::uint64_t, std::uint64_t>& counts) {
  const std::uint64_t most = counts.at(most_frequent(counts));
  std::vector<std::uint64_t> keys;
  for (const auto& [key, count] : counts) {
    if (count * 20 >= most) keys.push_back(key);
  }
  return keys;
}

inline bool is_nearly_all(std::size_t part, std::size_t whole) {
  return part != 0 && 10 * part >= 9 * whole;
}

}  // namespace gpuwire::detail
