#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {

/// Collects pieces that are in no order, as a kernel takes them. Those that are added together come
/// from one queue, so they lie close to each other and are uploaded as a group.
class ScatterList {
 public:
  static constexpr std::size_t kMostGroups = 4096;

  struct Group {
    std::span<const std::byte> source;  ///< From its lowest sample to its highest.
    std::uint32_t sample_bytes = 0;
    std::uint32_t longest = 0;
    std::span<const Move> moves;
  };

  ScatterList() : moves_(kMostMoves) { groups_.reserve(kMostGroups); }

  bool has_room(std::size_t pieces) const {
    return used_ + pieces <= kMostMoves && groups_.size() < kMostGroups;
  }
  /// Needs room. `piece_of` gives the SamplePiece of each number below `count`.
  template <class PieceOf>
  void add(std::size_t count, PieceOf piece_of) {
    const std::span<Move> moves = std::span(moves_).subspan(used_, count);
    const std::byte* begin = piece_of(0).samples;
    const std::byte* end = begin;
    std::uint32_t sample_bytes = 0;
    std::uint32_t longest = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const auto [samples, offset, bytes] = piece_of(i);
      moves[i] = Move::piece(samples, bytes, offset);
      begin = std::min(begin, samples, std::less());
      end = std::max(end, samples + bytes, std::less());
      sample_bytes += bytes;
      longest = std::max(longest, bytes);
    }
    used_ += count;
    groups_.push_back({{begin, end}, sample_bytes, longest, moves});
  }
  std::span<const Group> groups() const { return groups_; }
  void clear() {
    used_ = 0;
    groups_.clear();
  }

 private:
  static constexpr std::size_t kMostMoves = 16384;

  std::vector<Move> moves_;
  std::size_t used_ = 0;
  std::vector<Group> groups_;
};

}  // namespace gpuwire::detail
