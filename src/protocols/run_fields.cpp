#include "protocols/run_fields.h"

#include <algorithm>

namespace gpuwire::detail {

RunFields::RunFields(std::uint32_t first_byte, std::uint32_t end_byte, std::uint64_t longest_period)
    : first_byte_(first_byte),
      end_byte_(std::max(end_byte, first_byte + 8)),
      longest_period_(std::min<std::uint64_t>(longest_period, kLongestPeriod)) {}

/// Null if there is no room for the field, or one load does not cover it. Then no run is found.
RunFields::Word* RunFields::add(const Bits& field, std::uint64_t highest) {
  const std::uint32_t at = std::min(field.first_byte(), end_byte_ - 8);
  if (count_ == kMostWords || field.end_byte() > at + 8) {
    longest_period_ = 0;
    return nullptr;
  }
  const std::uint32_t shift =
      field.little ? field.offset - 8 * at : 8 * at + 64 - field.offset - field.width;
  return &(words_[count_++] = {at, !field.little, field.mask() << shift,
                               std::min(highest, field.mask()) << shift, UINT64_MAX});
}

RunFields& RunFields::constant(const Bits& field) {
  if (Word* const word = add(field, UINT64_MAX)) word->constant = word->mask;
  return *this;
}

RunFields& RunFields::constant_bytes(std::uint32_t first, std::uint32_t end) {
  for (; first < end; first += 8) constant({8 * first, 8 * std::min(end - first, 8U), true});
  return *this;
}

RunFields& RunFields::rising(const Bits& field, std::uint64_t highest) {
  add(field, highest);
  return *this;
}

RunFields& RunFields::wrapping(const Bits& field) {
  if (Word* const word = add(field, UINT64_MAX)) word->compared = word->mask;
  return *this;
}

RunFields& RunFields::constant_in_last_word(std::uint32_t mask) {
  last_word_mask_ = mask;
  return *this;
}

}  // namespace gpuwire::detail
