#include "send/schedule.h"

#include <algorithm>

namespace gpuwire::detail {

Schedule::Schedule(const Impairment& impair) : impair_(impair), random_(impair.seed) {
  impair_.shuffle = std::max(impair_.shuffle, 1U);
  group_.reserve(2 * std::size_t{impair_.shuffle});
}

std::span<const std::uint64_t> Schedule::next_group(std::uint64_t end) {
  group_.clear();
  if (!is_impaired()) return {&group_.emplace_back(next_++), 1};
  for (end = std::min(end, next_ + impair_.shuffle); next_ < end; ++next_) {
    if (random_.happens(impair_.loss)) {
      ++left_out_;
      continue;
    }
    group_.push_back(next_);
    if (random_.happens(impair_.duplicate)) {
      ++doubled_;
      group_.push_back(next_);
    }
  }
  random_.shuffle(std::span(group_));
  return group_;
}

}  // namespace gpuwire::detail
