#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace gpuwire::detail {

/// Whole groups of samples, and where in the pool they go.
struct SamplePiece {
  const std::byte* samples = nullptr;
  std::uint64_t offset = 0;
  std::uint32_t bytes = 0;
};

/// Pieces of one size, evenly spaced in the packets' memory and in the pool: one 2D copy.
struct Rows {
  SamplePiece first;
  std::uint32_t count = 1;
  std::ptrdiff_t samples_step = 0;
  std::int64_t offset_step = 0;

  std::uint64_t bytes() const { return std::uint64_t{count} * first.bytes; }
  /// Whether each row lies after the one before it, at both ends.
  bool is_rising() const {
    return count == 1 || (samples_step >= first.bytes && offset_step >= first.bytes);
  }
  /// For rows that rise: from the first sample to the end of the last.
  std::span<const std::byte> source() const {
    return {first.samples, static_cast<std::size_t>((count - 1) * samples_step) + first.bytes};
  }
};

/// Collects what is to be copied, in as few Rows as it can.
class RowList {
 public:
  static constexpr std::size_t kMostRows = 16384;

  RowList() { rows_.reserve(kMostRows); }

  /// Needs room. It extends only the latest Rows, which is all that a stream in order needs.
  void add(const SamplePiece& piece) {
    if (rows_.empty() || !extend(rows_.back(), {piece})) rows_.push_back({piece});
    bytes_ += piece.bytes;
  }
  /// Needs room. Several queues take turns, so it also tries the few Rows before the latest.
  void add(const Rows& rows) {
    constexpr std::size_t kMostTried = 16;
    bytes_ += rows.bytes();
    if (rows_.empty() || !extend(rows_.back(), rows)) rows_.push_back(rows);
    for (std::size_t i = 2; i <= std::min(rows_.size(), kMostTried); ++i) {
      Rows& earlier = rows_[rows_.size() - i];
      if (earlier.count > 1 && extend(earlier, rows_.back())) return rows_.pop_back();
    }
  }
  bool has_room(std::size_t pieces) const { return rows_.size() + pieces <= kMostRows; }
  /// Whether its Rows are so many and so short that trying to join more is wasted work.
  bool is_scattered() const { return rows_.size() > 128 + bytes_ / (32 << 10); }
  std::vector<Rows>& rows() { return rows_; }
  std::uint64_t take_bytes() { return std::exchange(bytes_, 0); }

 private:
  /// Longer Rows would gain nothing, and would not fit the uploader's ring.
  static constexpr std::uint64_t kLongestJoinedBytes = 2 << 20;

  static bool extend(Rows& rows, const Rows& more) {
    if (more.first.bytes != rows.first.bytes || rows.bytes() >= kLongestJoinedBytes) return false;
    const std::ptrdiff_t samples_distance = more.first.samples - rows.first.samples;
    const auto offset_distance = static_cast<std::int64_t>(more.first.offset - rows.first.offset);
    const Rows joined{rows.first, rows.count + more.count,
                      rows.count == 1 ? samples_distance : rows.samples_step,
                      rows.count == 1 ? offset_distance : rows.offset_step};
    const bool is_even = samples_distance == joined.samples_step * rows.count &&
                         offset_distance == joined.offset_step * rows.count &&
                         (more.count == 1 || (more.samples_step == joined.samples_step &&
                                              more.offset_step == joined.offset_step));
    if (!is_even || !joined.is_rising()) return false;
    rows = joined;
    return true;
  }

  std::vector<Rows> rows_;
  std::uint64_t bytes_ = 0;
};

}  // namespace gpuwire::detail
