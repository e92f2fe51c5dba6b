#pragma once

#include <array>
#include <span>

#include "packet/bit_field.h"

namespace gpuwire::detail {

/// The header fields that decide where a protocol's usual packets go. With these a poller finds
/// runs of packets, and needs to know nothing else of the protocol.
///
/// Packets whose constant fields agree are of one lane. A packet's place must be a linear function
/// of its other fields.
class RunFields {
 public:
  /// The constant bits among eight bytes of the header.
  struct ConstantWord {
    std::uint64_t mask = 0;
    std::uint32_t at = 0;

    std::uint64_t read(const std::byte* origin) const { return load_le64(origin + at) & mask; }
    bool operator==(const ConstantWord& other) const = default;
  };
  /// One of several fields that count together, as hours, minutes and seconds do.
  struct Digit {
    Bits field;
    std::uint32_t radix = 0;
  };
  static constexpr std::size_t kMostDigits = 4;
  /// A field that rises, as it lies in one load of eight bytes.
  struct RisingWord {
    std::uint64_t mask = 0;
    std::uint64_t highest = 0;
    std::uint64_t compared = 0;  ///< The bits of a step that matter: all, unless the field wraps.
    std::uint32_t at = 0;
    bool is_big_endian = false;
    bool has_digits = false;
    /// Each digit's shift, mask and radix, the highest first.
    std::array<std::array<std::uint16_t, 3>, kMostDigits> digits{};

    /// More than `highest` if a digit is out of range.
    std::uint64_t read(const std::byte* origin) const {
      std::uint64_t word = load_le64(origin + at);
      if (is_big_endian) word = __builtin_bswap64(word);
      if (!has_digits) [[likely]]
        return word & mask;
      std::uint64_t value = 0;
      for (const auto& [shift, digit_mask, radix] : digits) {
        const std::uint64_t digit = word >> shift & digit_mask;
        if (digit >= radix) return UINT64_MAX;
        value = value * radix + digit;
      }
      return value;
    }
    bool operator==(const RisingWord& other) const = default;
  };
  static constexpr std::size_t kMostConstant = 16;
  static constexpr std::size_t kMostRising = 3;
  static constexpr std::uint32_t kLongestPeriod = 1024;

  /// No packets form a run by these.
  RunFields() = default;
  /// The fields lie between those two offsets. Up to `longest_period` lanes take turns.
  RunFields(std::uint32_t first_byte, std::uint32_t end_byte, std::uint64_t longest_period);

  // If a field does not fit, no packets form a run.
  RunFields& constant(const Bits& field);
  RunFields& constant_bytes(std::uint32_t first, std::uint32_t end);
  /// A field that rises evenly in each lane. It ends a run by wrapping, or by passing `highest`.
  RunFields& rising(const Bits& field, std::uint64_t highest = UINT64_MAX);
  /// The same for big-endian digits of up to 15 bits, which lie end to end.
  RunFields& rising_digits(const std::array<Digit, kMostDigits>& digits);
  /// A short counter, which rises evenly and may wrap within a run.
  RunFields& wrapping(const Bits& field);
  /// Those bits of the packet's last word are constant.
  RunFields& constant_in_last_word(std::uint32_t mask);

  /// 0 if no packets form a run.
  std::uint32_t longest_period() const { return longest_period_; }
  std::span<const ConstantWord> constant_words() const {
    return std::span(constant_).first(constant_count_);
  }
  std::span<const RisingWord> rising_words() const {
    return std::span(rising_).first(rising_count_);
  }
  /// The words lie between these two offsets.
  std::uint32_t first_byte() const { return first_byte_; }
  std::uint32_t end_byte() const { return end_byte_; }
  std::uint32_t last_word_mask() const { return last_word_mask_; }

  bool operator==(const RunFields& other) const = default;

 private:
  std::array<ConstantWord, kMostConstant> constant_{};
  std::array<RisingWord, kMostRising> rising_{};
  std::size_t constant_count_ = 0;
  std::size_t rising_count_ = 0;
  std::uint32_t first_byte_ = 0;
  std::uint32_t end_byte_ = 0;
  std::uint32_t longest_period_ = 0;
  std::uint32_t last_word_mask_ = 0;
};

}  // namespace gpuwire::detail
