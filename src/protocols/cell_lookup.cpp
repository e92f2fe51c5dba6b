#include "protocols/cell_lookup.h"

#include <numeric>

namespace gpuwire::detail {

constexpr std::uint64_t kLongestTable = 1 << 16;

ValueIndex::ValueIndex(const std::vector<std::uint64_t>& values) {
  for (const std::uint64_t value : values) sorted_.emplace_back(value, sorted_.size());
  std::sort(sorted_.begin(), sorted_.end());
  if (empty() || sorted_.back().first - sorted_.front().first >= kLongestTable) return;
  lowest_ = sorted_.front().first;
  table_.assign(sorted_.back().first - sorted_.front().first + 1, kNoIndex);
  for (const auto& [value, index] : sorted_) table_[value - sorted_.front().first] = index;
}

std::uint32_t ValueIndex::search(std::uint64_t value) const {
  const auto found = std::lower_bound(sorted_.begin(), sorted_.end(), std::pair(value, 0U));
  return found != sorted_.end() && found->first == value ? found->second : kNoIndex;
}

CellAxis::CellAxis(const AxisConfig& config, const StreamFormat& format)
    : lowest_(config.values.empty()
                  ? config.base.value_or(0)
                  : *std::min_element(config.values.begin(), config.values.end())),
      base_(config.base.value_or(0)),
      step_(config.step),
      count_(config.values.empty() ? config.count : config.values.size()),
      values_(config.values) {
  const std::uint64_t common = std::gcd(step_.numerator, step_.denominator);
  step_ = {step_.numerator / common, step_.denominator / common};
  // Cells count through the axes in the order of the layout, leaving time out.
  for (std::size_t i = format.axes.size() - 1; format.axes[i].name != config.name; --i)
    stride_ *= i == format.time_axis ? 1 : format.axes[i].length;
  for (std::uint32_t found = 0; found < count_ && table_size_ < kLongestTable; ++table_size_)
    found += table_.emplace_back(work_out(lowest_ + table_size_)) != kNoIndex ? 1 : 0;
}

std::uint32_t CellAxis::work_out(AxisValue value) const {
  if (value < base_ || value - base_ > UINT64_MAX) return kNoIndex;
  auto index = static_cast<std::uint64_t>(value - base_);
  if (!values_.empty()) {
    index = values_.find(index);
  } else if (step_.numerator != step_.denominator) {
    // The step is in lowest terms, so only a multiple of its numerator is a whole number of steps.
    if (index % step_.numerator != 0 || index / step_.numerator >= count_) return kNoIndex;
    index = index / step_.numerator * step_.denominator;
  }
  return index < count_ ? static_cast<std::uint32_t>(index) * stride_ : kNoIndex;
}

CellLookup::CellLookup(const std::vector<AxisConfig>& axes, const StreamFormat& format) {
  for (std::size_t i = 1; i < axes.size(); ++i) axes_.emplace_back(axes[i], format);
}

}  // namespace gpuwire::detail
