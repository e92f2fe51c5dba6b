#include "protocols/cell_lookup.h"

#include <numeric>

namespace gpuwire::detail {

ValueIndex::ValueIndex(const std::vector<std::uint64_t>& values) {
  constexpr std::uint64_t kLongestTable = 1 << 16;
  for (const std::uint64_t value : values) sorted_.emplace_back(value, sorted_.size());
  std::sort(sorted_.begin(), sorted_.end());
  if (empty() || sorted_.back().first - sorted_.front().first >= kLongestTable) return;
  table_.assign(sorted_.back().first - sorted_.front().first + 1, kNoIndex);
  for (const auto& [value, index] : sorted_) table_[value - sorted_.front().first] = index;
}

CellAxis::CellAxis(const AxisConfig& config, const StreamFormat& format)
    : base_(config.base.value_or(0)),
      step_(config.step),
      count_(config.values.empty() ? config.count : config.values.size()),
      values_(config.values) {
  const std::uint64_t common = std::gcd(step_.numerator, step_.denominator);
  step_ = {step_.numerator / common, step_.denominator / common};
  // Cells count through the axes in the order of the layout, leaving time out.
  for (std::size_t i = format.axes.size() - 1; format.axes[i].name != config.name; --i)
    stride_ *= i == format.time_axis ? 1 : format.axes[i].length;
}

CellLookup::CellLookup(const std::vector<AxisConfig>& axes, const StreamFormat& format) {
  for (std::size_t i = 1; i < axes.size(); ++i) axes_.emplace_back(axes[i], format);
}

}  // namespace gpuwire::detail
