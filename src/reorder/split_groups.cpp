#include "reorder/split_groups.h"

namespace gpuwire::detail {

SplitGroups::SplitGroups(std::span<std::byte> cells)
    : storage_(kCells * 128, {.prefault = false}),
      arena_(storage_.data(), storage_.size()),
      nodes_(&arena_),
      open_(kCells, &nodes_) {
  free_.reserve(kCells);
  removed_.reserve(kCells);
  for (std::size_t cell = kCells; cell-- > 0;) free_.push_back(&cells[cell * kCellBytes]);
}

SplitGroups::SplitGroup* SplitGroups::find_or_add(std::uint64_t key) {
  if (const auto found = open_.find(key); found != open_.end()) return &found->second;
  if (free_.empty()) return nullptr;
  SplitGroup* const split_group = &(open_[key] = {free_.back()});
  free_.pop_back();
  return split_group;
}

void SplitGroups::remove(std::uint64_t key) {
  removed_.push_back(open_.extract(key).mapped().cell);
}

void SplitGroups::remove_between(std::uint64_t first_key, std::uint64_t end_key) {
  std::erase_if(open_, [&](const auto& entry) {
    const bool goes = entry.first >= first_key && entry.first < end_key;
    if (goes) removed_.push_back(entry.second.cell);
    return goes;
  });
}

void SplitGroups::recycle() {
  free_.insert(free_.end(), removed_.begin(), removed_.end());
  removed_.clear();
}

}  // namespace gpuwire::detail
