#include "protocols/run_fields.h"

#include <algorithm>

namespace gpuwire::detail {

RunFields::RunFields(std::uint32_t first_byte, std::uint32_t end_byte, std::uint64_t longest_period)
    : first_byte_(first_byte),
      end_byte_(std::max(end_byte, first_byte + 8)),
      longest_period_(std::min<std::uint64_t>(longest_period, kLongestPeriod)) {}

RunFields& RunFields::constant(const Bits& field) {
  std::array<std::byte, 9> ones{};
  field.write(ones.data(), field.mask());
  for (std::uint32_t byte = field.first_byte(); byte < field.end_byte(); ++byte) {
    const auto has_byte = [&](const ConstantWord& each) { return byte - each.at < 8; };
    const std::size_t index =
        std::ranges::find_if(constant_words(), has_byte) - constant_words().begin();
    if (index == kMostConstant) {
      longest_period_ = 0;
      break;
    }
    if (index == constant_count_) constant_[constant_count_++].at = std::min(byte, end_byte_ - 8);
    ConstantWord& word = constant_[index];
    word.mask |= std::uint64_t{load8(&ones[byte - field.first_byte()])} << 8 * (byte - word.at);
  }
  return *this;
}

RunFields& RunFields::constant_bytes(std::uint32_t first, std::uint32_t end) {
  for (; first < end; ++first) constant({8 * first, 8});
  return *this;
}

RunFields& RunFields::rising(const Bits& field, std::uint64_t highest) {
  const std::uint32_t at = std::min(field.first_byte(), end_byte_ - 8);
  if (rising_count_ == kMostRising || field.end_byte() > at + 8) {
    longest_period_ = 0;
    return *this;
  }
  const std::uint32_t shift =
      field.little ? field.offset - 8 * at : 8 * at + 64 - field.offset - field.width;
  rising_[rising_count_++] = {field.mask() << shift, std::min(highest, field.mask()) << shift,
                              UINT64_MAX, at, !field.little};
  return *this;
}

RunFields& RunFields::rising_digits(const std::array<Digit, kMostDigits>& digits) {
  const std::uint32_t first = digits.front().field.offset;
  const std::uint32_t end = digits.back().field.offset + digits.back().field.width;
  if (rising({first, end - first}).longest_period_ == 0) return *this;
  RisingWord& word = rising_[rising_count_ - 1];
  word.has_digits = true;
  word.highest = UINT64_MAX - 1;
  std::ranges::transform(digits, word.digits.begin(), [&](const Digit& digit) {
    const auto [field, radix] = digit;
    return std::array{static_cast<std::uint16_t>(8 * word.at + 64 - field.offset - field.width),
                      static_cast<std::uint16_t>(field.mask()), static_cast<std::uint16_t>(radix)};
  });
  return *this;
}

RunFields& RunFields::wrapping(const Bits& field) {
  if (rising(field).longest_period_ != 0)
    rising_[rising_count_ - 1].compared = rising_[rising_count_ - 1].mask;
  return *this;
}

RunFields& RunFields::constant_in_last_word(std::uint32_t mask) {
  last_word_mask_ = mask;
  return *this;
}

}  // namespace gpuwire::detail
