#pragma once

// The one form in which a request's pieces reach a transport, a kernel or the wire.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "gpuwire/transfer.h"

namespace gpuwire::detail {

struct RegistrationPair;

/// Pieces between two registrations, on a grid of one or more axes whose last changes fastest. It
/// is a few numbers however many pieces it has, apart from an axis that has a list of indices.
struct Group {
  static constexpr std::size_t kMostAxes = Selection::kMostAxes;
  static constexpr std::uint64_t kMostPieces = INT32_MAX;
  using Place = std::array<std::uint32_t, kMostAxes>;

  /// Where the pieces lie in one registration. Sums wrap around, so a stride may be negative.
  struct Side {
    IndexPointer indices_of(unsigned axis) const {
      return axis == indexed_axis ? indices : IndexPointer();
    }
    /// Of a place on the first `axes` axes.
    std::uint64_t offset_at(const Place& place, unsigned axes) const {
      std::uint64_t sum = offset;
      for (unsigned axis = 0; axis < axes; ++axis)
        sum += (indices_of(axis) ? indices[place[axis]] : place[axis]) * strides[axis];
      return sum;
    }

    std::uint64_t offset = 0;
    IndexPointer indices{};  ///< One for each place on `indexed_axis`.
    std::uint32_t indexed_axis = 0;
    bool is_packed = false;  ///< The pieces lie end to end.
    std::array<std::uint64_t, kMostAxes> strides{};
  };

  /// Sets `count` and `bytes` from the rest. False if there are too many of either.
  bool try_to_count();
  std::uint64_t mean_piece_bytes() const { return sizes != nullptr ? bytes / count : piece_bytes; }
  /// Whether its pieces on that side lie within `size` bytes, given the range of that side's
  /// indices.
  bool lies_within(const Side& side, std::uint64_t size, std::uint64_t lowest_index,
                   std::uint64_t highest_index) const;
  /// Makes the remote side a run of bytes from that offset on, and joins the pieces that then
  /// adjoin on both sides.
  void pack_remote(std::uint64_t offset);
  /// Calls `visit` with each Piece.
  template <class Visit>
  void for_each_piece(const Visit& visit) const;
  /// Copies on the calling thread, with the remote side at `remote_data`.
  void copy(std::byte* remote_data, bool is_write) const;

  RegistrationPair* pair = nullptr;  ///< Null on a target.
  std::byte* local_data = nullptr;
  std::uint64_t bytes = 0;  ///< Of all the pieces. It is never 0.
  std::uint64_t count = 0;
  std::uint64_t piece_bytes = 0;
  const std::uint64_t* sizes = nullptr;  ///< In place of piece_bytes, with one axis.
  std::uint32_t rank = 1;
  std::uint32_t job = 0;  ///< For the Operation.
  bool has_borrowed_indices = false;
  Place lengths{};
  Side local;
  Side remote;
};

/// A stretch of some groups' bytes, which is taken from the front.
class Cursor {
 public:
  Cursor() = default;
  Cursor(const Group* first, std::uint64_t bytes) : group_(first), left_(bytes) {}

  bool empty() const { return left_ == 0; }
  std::uint64_t bytes() const { return left_; }
  // These need a cursor that is not empty.
  const Group& group() const { return *group_; }
  /// As many pieces as form a grid within those limits, or else a part of one piece.
  Group take(std::uint64_t most_bytes, std::uint64_t most_pieces = Group::kMostPieces);
  /// A piece or a part of one, joined with those that follow it on both sides.
  Piece take_piece(std::uint64_t most_bytes);

  /// Up to that many of its first bytes, which it keeps.
  Cursor front(std::uint64_t most_bytes) const {
    Cursor first = *this;
    first.left_ = std::min(left_, most_bytes);
    return first;
  }
  /// The same, but it takes them.
  Cursor split(std::uint64_t most_bytes);

 private:
  std::uint64_t piece_bytes() const {
    return group_->sizes != nullptr ? group_->sizes[place_[0]] : group_->piece_bytes;
  }
  Piece peek(std::uint64_t most_bytes) const;
  /// Within the present piece.
  void pass_bytes(std::uint64_t bytes);
  void step(unsigned axis, std::uint64_t count);

  const Group* group_ = nullptr;
  std::uint64_t left_ = 0;
  std::uint64_t within_ = 0;  ///< Bytes of the present piece that have been taken.
  Group::Place place_{};
};

template <class Visit>
void Group::for_each_piece(const Visit& visit) const {
  const unsigned last = rank - 1;
  // Copies can stay in registers, whatever `visit` stores.
  const IndexPointer local_indices = local.indices_of(last);
  const IndexPointer remote_indices = remote.indices_of(last);
  const std::uint64_t* const own_sizes = sizes;
  const std::uint64_t local_stride = local.strides[last];
  const std::uint64_t remote_stride = remote.strides[last];
  const std::uint64_t usual_bytes = piece_bytes;
  const std::uint32_t length = lengths[last];
  const bool is_packed = remote.is_packed;
  std::uint64_t packed = remote.offset;
  Place place{};
  for (std::uint64_t left = count; left != 0; left -= length) {
    const std::uint64_t local_row = local.offset_at(place, last);
    const std::uint64_t remote_row = remote.offset_at(place, last);
    for (std::uint32_t i = 0; i < length; ++i) {
      const std::uint64_t size = own_sizes != nullptr ? own_sizes[i] : usual_bytes;
      visit(Piece{local_row + (local_indices ? local_indices[i] : i) * local_stride,
                  is_packed ? packed
                            : remote_row + (remote_indices ? remote_indices[i] : i) * remote_stride,
                  size});
      packed += size;
    }
    for (unsigned axis = last; axis-- > 0 && ++place[axis] == lengths[axis];) place[axis] = 0;
  }
}

}  // namespace gpuwire::detail
