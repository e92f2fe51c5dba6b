#include "reorder/piece_coverage.h"

#include <utility>

namespace gpuwire::detail {

PieceCoverage::PieceCoverage(std::size_t slots) {
  constexpr std::size_t kSpares = 1 << 19;
  if (slots != 0) runs_.reserve(slots + kSpares);
  runs_.resize(slots);
}

std::uint32_t PieceCoverage::take_spare() {
  if (free_ != 0) return std::exchange(free_, runs_[free_].next);
  if (runs_.size() == runs_.capacity()) return 0;
  runs_.emplace_back();
  return static_cast<std::uint32_t>(runs_.size() - 1);
}

void PieceCoverage::give_back(std::uint32_t spare) {
  runs_[spare].next = std::exchange(free_, spare);
}

PieceCoverage::Outcome PieceCoverage::insert(std::size_t slot, std::uint32_t first,
                                             std::uint32_t end) {
  // The last run that starts before the piece, or else the slot's first.
  Run* run = &runs_[slot];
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

bool PieceCoverage::covers(std::size_t slot, std::uint32_t first, std::uint32_t end) const {
  const Run* run = &runs_[slot];
  while (run->end < end && run->next != 0) run = &runs_[run->next];
  return run->first <= first && end <= run->end;
}

void PieceCoverage::clear(std::size_t first_slot, std::size_t count) {
  for (std::size_t slot = first_slot; slot < first_slot + count; ++slot) {
    for (std::uint32_t spare = runs_[slot].next; spare != 0;)
      give_back(std::exchange(spare, runs_[spare].next));
    runs_[slot] = {};
  }
}

}  // namespace gpuwire::detail
