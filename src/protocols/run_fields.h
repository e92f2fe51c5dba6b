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
  /// A field as it lies in one load of eight bytes.
  struct Word {
    std::uint32_t at = 0;
    bool is_big_endian = false;
    std::uint64_t mask = 0;
    std::uint64_t highest = 0;
    std::uint64_t compared = 0;  ///< The bits of a step that matter: all, unless the field wraps.
    std::uint64_t constant = 0;  ///< The mask for a constant field, and otherwise 0.

    std::uint64_t read(const std::byte* origin) const {
      const std::uint64_t word = load_le64(origin + at);
      return (is_big_endian ? __builtin_bswap64(word) : word) & mask;
    }
    bool operator==(const Word& other) const = default;
  };
  static constexpr std::size_t kMostWords = 16;
  static constexpr std::uint32_t kLongestPeriod = 1024;

  /// No packets form a run by these.
  RunFields() = default;
  /// The fields lie between those two offsets. Up to `longest_period` lanes take turns.
  RunFields(std::uint32_t first_byte, std::uint32_t end_byte, std::uint64_t longest_period);

  RunFields& constant(const Bits& field);
  RunFields& constant_bytes(std::uint32_t first, std::uint32_t end);
  /// A field that rises evenly in each lane. It ends a run by wrapping, or by passing `highest`.
  RunFields& rising(const Bits& field, std::uint64_t highest = UINT64_MAX);
  /// A short counter, which rises evenly and may wrap within a run.
  RunFields& wrapping(const Bits& field);
  /// Those bits of the packet's last word are constant.
  RunFields& constant_in_last_word(std::uint32_t mask);

  /// 0 if no packets form a run.
  std::uint32_t longest_period() const { return longest_period_; }
  std::span<const Word> words() const { return std::span(words_).first(count_); }
  /// The words lie between these two offsets.
  std::uint32_t first_byte() const { return first_byte_; }
  std::uint32_t end_byte() const { return end_byte_; }
  std::uint32_t last_word_mask() const { return last_word_mask_; }

  bool operator==(const RunFields& other) const = default;

 private:
  Word* add(const Bits& field, std::uint64_t highest);

  std::array<Word, kMostWords> words_{};
  std::size_t count_ = 0;
  std::uint32_t first_byte_ = 0;
  std::uint32_t end_byte_ = 0;
  std::uint32_t longest_period_ = 0;
  std::uint32_t last_word_mask_ = 0;
};

}  // namespace gpuwire::detail
