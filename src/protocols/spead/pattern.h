#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "config/method.h"
#include "protocols/spead/spead.h"

namespace gpuwire::detail {

/// Where one packet has its items. A sender lists the same items in the same order each time, so
/// later packets are compared with this rather than searched.
class SpeadPattern {
 public:
  /// No packet fits this one.
  SpeadPattern() = default;

  /// The packet must have the four standard items and each of `axis_items`, all immediate.
  SpeadPattern(const std::byte* at, const SpeadPointers& pointers,
               const std::vector<std::uint64_t>& axis_items)
      : value_mask_((std::uint64_t{1} << pointers.value_bits()) - 1) {
    if (pointers.size() >= kMostWords) return;
    header_bytes_ = pointers.payload_offset();
    masks_[0] = UINT64_MAX;
    for (std::uint32_t word = 1; word <= pointers.size(); ++word) {
      const SpeadItem item = pointers[word - 1];
      masks_[word] = item.id == kSpeadHeapLength ? UINT64_MAX : __builtin_bswap64(~value_mask_);
      if (!item.is_immediate) continue;
      if (item.id <= kSpeadPayloadLength) standard_at_[item.id] = 8 * word;
      for (std::size_t axis = 0; axis < axis_items.size(); ++axis) {
        if (item.id == axis_items[axis]) axis_at_[axis] = 8 * word;
      }
    }
    for (std::size_t word = 0; word <= pointers.size(); ++word)
      words_[word] = load_le64(at + 8 * word) & masks_[word];
  }

  /// Whether the packet has the same items, and the same length of heap.
  bool fits(const std::byte* at, std::uint32_t size) const {
    if (size < header_bytes_ || load_le64(at) != words_[0]) return false;
    std::uint64_t differences = 0;
    const auto compare = [&](std::size_t word) {
      differences |= (load_le64(at + 8 * word) & masks_[word]) ^ words_[word];
    };
    for (std::size_t word = 1; word <= kSpeadPayloadLength; ++word) compare(word);
    // A few words at most, for which setting up vectors costs more than it saves.
    for (std::size_t word = kSpeadPayloadLength + 1; differences == 0 && 8 * word < header_bytes_;
         ++word)
      compare(word);
    return differences == 0;
  }

  /// In a long heap a run goes from packet to packet. Otherwise it goes from heap to heap, and each
  /// packet of a heap is a lane.
  RunFields run_fields(std::size_t axes, std::uint64_t sources,
                       std::uint32_t packets_per_heap) const {
    constexpr std::uint32_t kLongHeap = 32;
    if (header_bytes_ == UINT32_MAX) return {};
    const bool is_long = packets_per_heap >= kLongHeap;
    RunFields fields(0, header_bytes_, sources * (is_long ? 1 : packets_per_heap));
    fields.constant_bytes(0, 8);
    for (std::uint32_t at = 8; at < header_bytes_; at += 8) {
      const auto is_here = [&](std::uint32_t other) { return other == at; };
      const bool is_source = std::any_of(axis_at_.begin() + 1, axis_at_.begin() + axes, is_here);
      const bool is_read = std::ranges::any_of(standard_at_, is_here) || is_here(axis_at_[0]);
      const bool is_offset = is_here(standard_at_[kSpeadPayloadOffset]);
      const bool places =
          is_offset || is_here(standard_at_[kSpeadHeapCount]) || is_here(axis_at_[0]);
      if (is_source || (is_read && (!places || is_offset != is_long))) {
        fields.constant_bytes(at, at + 8);
      } else if (is_read) {
        fields.rising({8 * at, 64}, __builtin_bswap64(words_[at / 8]) | value_mask_);
      } else {
        fields.constant({8 * at, static_cast<std::uint32_t>(std::countl_zero(value_mask_))});
      }
    }
    return fields;
  }

  std::uint32_t header_bytes() const { return header_bytes_; }
  std::uint64_t standard(const std::byte* at, SpeadId id) const {
    return load_be64(at + standard_at_[id]) & value_mask_;
  }
  std::uint64_t axis(const std::byte* at, std::size_t index) const {
    return load_be64(at + axis_at_[index]) & value_mask_;
  }

 private:
  static constexpr std::size_t kMostWords = 24;

  std::uint32_t header_bytes_ = UINT32_MAX;
  std::uint64_t value_mask_ = 0;
  std::array<std::uint32_t, kSpeadPayloadLength + 1> standard_at_{};
  std::array<std::uint32_t, kMaxAxes> axis_at_{};
  std::array<std::uint64_t, kMostWords> masks_{};
  std::array<std::uint64_t, kMostWords> words_{};
};

}  // namespace gpuwire::detail
