#include "reorder/piece_coverage.h"

#include <bit>
#include <utility>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSpareRuns = 1 << 19;
constexpr std::uint32_t kMostEqualPieces = 64;

}  // namespace

PieceCoverage::PieceCoverage(std::size_t slots, std::uint32_t slot_bytes)
    : slot_bytes_(slot_bytes), equal_pieces_(slots) {
  if (slots != 0) runs_.reserve(slots + kSpareRuns);
  runs_.resize(slots);
}

/// The stream's first piece says whether it has equal ones.
void PieceCoverage::learn(std::uint32_t first, std::uint32_t bytes) {
  has_begun_ = true;
  if (slot_bytes_ % bytes != 0 || first % bytes != 0 || slot_bytes_ / bytes > kMostEqualPieces)
    return;
  piece_bytes_ = bytes;
  all_pieces_ = UINT64_MAX >> (kMostEqualPieces - slot_bytes_ / bytes);
}

PieceCoverage::Outcome PieceCoverage::add_run(std::size_t slot, std::uint32_t first,
                                              std::uint32_t bytes) {
  if (bytes == 0) return Outcome::added;
  if (!has_begun_) learn(first, bytes);
  if (std::uint64_t& pieces = equal_pieces_[slot]; pieces != kInRuns) {
    if (pieces != 0 && spares_in_use_ + kMostEqualPieces > kSpareRuns) return Outcome::no_room;
    for (; pieces != 0; pieces &= pieces - 1) {
      const std::uint32_t start = std::countr_zero(pieces) * piece_bytes_;
      insert(slot, start, start + piece_bytes_);
    }
    pieces = kInRuns;
  }
  const Outcome outcome = insert(slot, first, first + bytes);
  return runs_[slot].end - runs_[slot].first == slot_bytes_ ? Outcome::completes : outcome;
}

std::uint32_t PieceCoverage::take_spare() {
  if (spares_in_use_ == kSpareRuns) return 0;
  ++spares_in_use_;
  if (free_ != 0) return std::exchange(free_, runs_[free_].next);
  runs_.emplace_back();
  return static_cast<std::uint32_t>(runs_.size() - 1);
}

void PieceCoverage::give_back(std::uint32_t spare) {
  --spares_in_use_;
  runs_[spare].next = std::exchange(free_, spare);
}

PieceCoverage::Outcome PieceCoverage::insert(std::size_t slot, std::uint32_t first,
                                             std::uint32_t end) {
  Run* run = &runs_[slot];
  if (run->next == 0 && (run->end == 0 || run->end == first)) {
    *run = {run->end == 0 ? first : run->first, end};
    return Outcome::added;
  }
  // The last run that starts before the piece, or else the slot's first.
  while (run->next != 0 && runs_[run->next].first < first) run = &runs_[run->next];
  const bool comes_first = first <= run->first;
  const Run* const after = comes_first ? run : run->next != 0 ? &runs_[run->next] : nullptr;
  if ((!comes_first && first < run->end) || (after != nullptr && end > after->first))
    return Outcome::overlaps;

  const bool joins_after = after != nullptr && end == after->first;
  if (!comes_first && first == run->end) {
    run->end = joins_after ? after->end : end;
    if (joins_after) give_back(std::exchange(run->next, after->next));
  } else if (joins_after) {
    (comes_first ? *run : runs_[run->next]).first = first;
  } else {
    const std::uint32_t spare = take_spare();
    if (spare == 0) return Outcome::no_room;
    runs_[spare] = comes_first ? *run : Run{first, end, run->next};
    if (comes_first) *run = {first, end};
    run->next = spare;
  }
  return Outcome::added;
}

bool PieceCoverage::covers(std::size_t slot, std::uint32_t first, std::uint32_t bytes) const {
  const std::uint32_t end = first + bytes;
  const Run* run = &runs_[slot];
  if (run->end == 0) {
    return bytes == piece_bytes_ && first % bytes == 0 &&
           (equal_pieces_[slot] >> first / bytes & 1) != 0;
  }
  while (run->end < end && run->next != 0) run = &runs_[run->next];
  return run->first <= first && end <= run->end;
}

void PieceCoverage::clear(std::size_t first_slot, std::size_t count) {
  for (std::size_t slot = first_slot; slot < first_slot + count; ++slot) {
    for (std::uint32_t spare = runs_[slot].next; spare != 0;)
      give_back(std::exchange(spare, runs_[spare].next));
    runs_[slot] = {};
    equal_pieces_[slot] = 0;
  }
}

}  // namespace gpuwire::detail
