#include "transfer/group.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/host_device.h"

namespace gpuwire::detail {
namespace {

/// The side of a group that has only the axes from `first` on, and begins at `place`.
Group::Side cut_side(const Group::Side& whole, const Group::Place& place, unsigned first) {
  Group::Side side{whole.offset_at(place, first)};
  if (whole.indices && whole.indexed_axis >= first) {
    side.indices = whole.indices + place[whole.indexed_axis];
    side.indexed_axis = whole.indexed_axis - first;
  }
  if (!whole.indices_of(first)) side.offset += place[first] * whole.strides[first];
  std::copy(whole.strides.begin() + first, whole.strides.end(), side.strides.begin());
  return side;
}

}  // namespace

bool Group::try_to_count() {
  count = 1;
  for (const std::uint32_t length : std::span(lengths).first(rank)) {
    if ((count *= length) > kMostPieces) return false;
  }
  if (sizes == nullptr) return !__builtin_mul_overflow(count, piece_bytes, &bytes);
  bytes = 0;
  return std::ranges::none_of(std::span(sizes, count), [this](std::uint64_t size) {
    return __builtin_add_overflow(bytes, size, &bytes);
  });
}

bool Group::lies_within(const Side& side, std::uint64_t size, std::uint64_t lowest_index,
                        std::uint64_t highest_index) const {
  if (sizes != nullptr) {
    for (Place place{}; place[0] < count; ++place[0]) {
      if (!fits(side.offset_at(place, 1), sizes[place[0]], size)) return false;
    }
    return true;
  }
  // Of the piece at the lowest index of every axis, and how far the others lie from it.
  std::uint64_t first = side.offset;
  std::uint64_t below = 0;
  std::uint64_t above = piece_bytes;
  for (unsigned axis = 0; axis < rank; ++axis) {
    const bool is_indexed = static_cast<bool>(side.indices_of(axis));
    const std::uint64_t stride = side.strides[axis];
    if (is_indexed) first += lowest_index * stride;
    const bool falls = stride >> 63 != 0;
    std::uint64_t& reach = falls ? below : above;
    std::uint64_t span = 0;
    if (__builtin_mul_overflow(is_indexed ? highest_index - lowest_index : lengths[axis] - 1,
                               falls ? -stride : stride, &span) ||
        __builtin_add_overflow(reach, span, &reach))
      return false;
  }
  return below <= first && fits(first, above, size);
}

void Group::pack_remote(std::uint64_t offset) {
  while (sizes == nullptr && count != 1 && !local.indices_of(rank - 1) &&
         local.strides[rank - 1] == piece_bytes) {
    piece_bytes *= lengths[rank - 1];
    count /= std::exchange(lengths[rank - 1], 1);
    rank = std::max(rank - 1, 1U);
  }
  remote = {.offset = offset, .is_packed = true};
  std::uint64_t stride = piece_bytes;
  for (unsigned axis = rank; axis-- > 0; stride *= lengths[axis]) remote.strides[axis] = stride;
}

void Group::copy(std::byte* remote_data, bool is_write) const {
  for_each_piece([=, own = local_data](const Piece& piece) {
    std::byte* const here = own + piece.local_offset;
    std::byte* const there = remote_data + piece.remote_offset;
    std::memmove(is_write ? there : here, is_write ? here : there, piece.bytes);
  });
}

void Cursor::step(unsigned axis, std::uint64_t count) {
  for (place_[axis] += count; place_[axis] == group_->lengths[axis]; ++place_[--axis]) {
    place_[axis] = 0;
    if (axis != 0) continue;
    ++group_;
    return;
  }
}

Piece Cursor::peek(std::uint64_t most_bytes) const {
  return {group_->local.offset_at(place_, group_->rank) + within_,
          group_->remote.offset_at(place_, group_->rank) + within_,
          std::min({piece_bytes() - within_, most_bytes, left_})};
}

void Cursor::pass_bytes(std::uint64_t bytes) {
  left_ -= bytes;
  if ((within_ += bytes) < piece_bytes()) return;
  within_ = 0;
  step(group_->rank - 1, 1);
}

Piece Cursor::take_piece(std::uint64_t most_bytes) {
  const Group* const group = group_;
  Piece piece = peek(most_bytes);
  pass_bytes(piece.bytes);
  while (group_ == group && left_ != 0 && piece.bytes < most_bytes) {
    const Piece next = peek(most_bytes - piece.bytes);
    if (next.local_offset != piece.local_offset + piece.bytes ||
        next.remote_offset != piece.remote_offset + piece.bytes)
      break;
    piece.bytes += next.bytes;
    pass_bytes(next.bytes);
  }
  return piece;
}

Group Cursor::take(std::uint64_t most_bytes, std::uint64_t most_pieces) {
  const Group& whole = *group_;
  most_bytes = std::min(most_bytes, left_);
  if (within_ != 0 || piece_bytes() > most_bytes) {
    const Piece piece = peek(most_bytes);
    pass_bytes(piece.bytes);
    return {.pair = whole.pair,
            .local_data = whole.local_data,
            .bytes = piece.bytes,
            .count = 1,
            .piece_bytes = piece.bytes,
            .lengths = {1},
            .local = {piece.local_offset},
            .remote = {piece.remote_offset}};
  }
  if (whole.bytes <= most_bytes && whole.count <= most_pieces && place_ == Group::Place{}) {
    left_ -= whole.bytes;
    return *group_++;
  }

  Group part{.pair = whole.pair, .local_data = whole.local_data, .piece_bytes = whole.piece_bytes};
  // It takes `steps` places on `axis`, and all of the later axes.
  unsigned axis = whole.rank - 1;
  std::uint64_t steps = 0;
  if (whole.sizes != nullptr) {
    part.sizes = whole.sizes + place_[0];
    const std::uint64_t most = std::min(whole.count - place_[0], most_pieces);
    while (steps < most && part.sizes[steps] <= most_bytes - part.bytes)
      part.bytes += part.sizes[steps++];
    part.count = steps;
  } else {
    const std::uint64_t room = std::min(most_bytes / whole.piece_bytes, most_pieces);
    std::uint64_t inner = 1;
    while (axis > 0 && place_[axis] == 0 && inner * whole.lengths[axis] <= room)
      inner *= whole.lengths[axis--];
    steps = std::min<std::uint64_t>(whole.lengths[axis] - place_[axis], room / inner);
    part.count = steps * inner;
    part.bytes = part.count * whole.piece_bytes;
  }
  part.rank = whole.rank - axis;
  std::copy(whole.lengths.begin() + axis, whole.lengths.end(), part.lengths.begin());
  part.lengths[0] = static_cast<std::uint32_t>(steps);
  part.local = cut_side(whole.local, place_, axis);
  part.remote = cut_side(whole.remote, place_, axis);
  left_ -= part.bytes;
  step(axis, steps);
  return part;
}

Cursor Cursor::split(std::uint64_t most_bytes) {
  const Cursor first = front(most_bytes);
  if (first.left_ == left_) left_ = 0;
  for (std::uint64_t rest = first.left_; rest != 0 && left_ != 0;) rest -= take(rest).bytes;
  return first;
}

}  // namespace gpuwire::detail
