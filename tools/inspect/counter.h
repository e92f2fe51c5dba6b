#pragma once

#include "gpuwire/config.h"
#include "inspect/survey.h"

namespace gpuwire::detail {

/// A bit field that rises by one with each packet. Its offset counts from the head.
struct FoundCounter {
  BitField field;
  std::uint32_t bits_seen =
      0;               ///< Those that were seen to count. The rest of the width is a guess.
  bool wraps = false;  ///< It was seen to, so the width is certain.
};

/// It bears shuffling, duplicates and loss of about a quarter. Of several it takes the first.
std::optional<FoundCounter> find_counter(const Heads& heads);

/// How far `to` is ahead of `from`, the shorter way round.
std::int64_t step_between(std::uint64_t from, std::uint64_t to, std::uint64_t modulus);

std::uint64_t modulus_of(const BitField& field);
/// As YAML, without the braces.
std::string keys_of(const BitField& field);
std::vector<std::uint64_t> read_counts(const Heads& heads, const BitField& field);

}  // namespace gpuwire::detail
