#include "reorder/piece_coverage.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostRuns = 1 << 19;
constexpr std::uint32_t kMostEqualPieces = 63;

}  // namespace

PieceCoverage::PieceCoverage(std::size_t slots)
    : slots_(slots),
      storage_(slots != 0 ? kMostRuns * 64 : 4096, {.prefault = false}),
      arena_(storage_.data(), storage_.size()) {}

void PieceCoverage::set_slot_bytes(std::uint32_t bytes) {
  slot_bytes_ = bytes;
  piece_bytes_ = UINT32_MAX;
  has_begun_ = false;
}

PieceCoverage::Outcome PieceCoverage::add_run(std::size_t slot, std::uint32_t first,
                                              std::uint32_t bytes) {
  if (bytes == 0) return Outcome::added;
  // The stream's first piece says whether it has equal ones.
  if (!std::exchange(has_begun_, true) && slot_bytes_ % bytes == 0 && first % bytes == 0 &&
      slot_bytes_ / bytes <= kMostEqualPieces) {
    piece_bytes_ = bytes;
    all_pieces_ = (std::uint64_t{1} << slot_bytes_ / bytes) - 1;
    return add(slot, first, bytes);
  }
  if (overlaps(slot, first, bytes)) return Outcome::overlaps;
  if (runs_.size() + kMostEqualPieces > kMostRuns) return Outcome::no_room;
  Slot& own = slots_[slot];
  if (own.equal_pieces != kInRuns) {
    for (std::uint64_t pieces = own.equal_pieces; pieces != 0; pieces &= pieces - 1) {
      const std::uint32_t start = std::countr_zero(pieces) * piece_bytes_;
      insert(slot, start, start + piece_bytes_);
    }
    own.equal_pieces = kInRuns;
  }
  insert(slot, first, first + bytes);
  return own.bytes == slot_bytes_ ? Outcome::completes : Outcome::added;
}

/// The newest piece is always in the slot's own run, since the next will most likely follow it.
void PieceCoverage::insert(std::size_t slot, std::uint32_t first, std::uint32_t end) {
  Slot& own = slots_[slot];
  if (own.bytes != 0 && own.end != first) runs_.emplace(key_of(slot, own.end), own.first);
  if (own.bytes == 0 || own.end != first) own.first = first;
  own.end = end;
  own.bytes += end - first;
}

std::uint32_t PieceCoverage::count_come(std::size_t slot, std::uint32_t first,
                                        std::uint32_t bytes) const {
  const std::uint32_t end = first + bytes;
  const auto in_common = [&](std::uint32_t from, std::uint32_t to) {
    return std::min(to, end) - std::min(std::max(from, first), std::min(to, end));
  };
  const Slot& own = slots_[slot];
  std::uint32_t come = 0;
  if (own.equal_pieces != kInRuns) {
    for (std::uint64_t pieces = own.equal_pieces; pieces != 0; pieces &= pieces - 1) {
      const std::uint32_t start = std::countr_zero(pieces) * piece_bytes_;
      come += in_common(start, start + piece_bytes_);
    }
    return come;
  }
  come = in_common(own.first, own.end);
  if (own.bytes == own.end - own.first) return come;
  for (auto run = runs_.upper_bound(key_of(slot, first));
       run != runs_.end() && run->first >> 32 == slot && run->second < end; ++run)
    come += in_common(run->second, static_cast<std::uint32_t>(run->first));
  return come;
}

std::uint32_t PieceCoverage::leading_bytes(std::size_t slot) const {
  const std::uint32_t bytes = count_come(slot, 0, slot_bytes_);
  return covers(slot, 0, bytes) ? bytes : 0;
}

void PieceCoverage::clear(std::size_t first_slot, std::size_t count) {
  std::fill_n(&slots_[first_slot], count, Slot{});
  runs_.erase(runs_.lower_bound(key_of(first_slot, 0)),
              runs_.lower_bound(key_of(first_slot + count, 0)));
}

}  // namespace gpuwire::detail
