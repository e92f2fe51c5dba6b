#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "protocols/rejections.h"
#include "protocols/stream_format.h"

namespace gpuwire::detail {

constexpr std::uint32_t kNoIndex = UINT32_MAX;

inline constexpr RejectReason kOffAxis{
    &ReorderCounters::outside,
    "were outside: they have values such as {1} on axis {0}, counting time as axis 0. Check that "
    "axis's values, count, base and step",
    true};

/// Finds a value in a list.
class ValueIndex {
 public:
  explicit ValueIndex(const std::vector<std::uint64_t>& values = {});

  bool empty() const { return sorted_.empty(); }

  /// kNoIndex if it is not there.
  std::uint32_t find(std::uint64_t value) const {
    const std::uint64_t offset = value - lowest_;
    return offset < table_.size() ? table_[offset] : search(value);
  }

 private:
  [[gnu::noinline]] std::uint32_t search(std::uint64_t value) const;

  std::uint64_t lowest_ = 0;
  std::vector<std::pair<std::uint64_t, std::uint32_t>> sorted_;
  std::vector<std::uint32_t> table_;  ///< From the lowest value on, if they lie close together.
};

/// A protocol's list of ids. Without a list, the first id seen is taken.
class IdAxis {
 public:
  explicit IdAxis(const std::vector<std::uint64_t>& ids) : listed_(ids) {}

  bool is_listed() const { return !listed_.empty(); }
  bool has_first() const { return first_.has_value(); }
  std::uint64_t first() const { return first_.value_or(0); }

  std::uint32_t find(std::uint64_t id) {
    if (is_listed()) return listed_.find(id);
    if (!first_) first_ = id;
    return id == *first_ ? 0 : kNoIndex;
  }

 private:
  ValueIndex listed_;
  std::optional<std::uint64_t> first_;
};

/// One of the axes after time.
class CellAxis {
 public:
  CellAxis(const AxisConfig& config, const StreamFormat& format);

  /// The value's part of a cell's number, or kNoIndex if it is off the axis.
  std::uint32_t cell_of(AxisValue value) const {
    const AxisValue offset = value - lowest_;
    if (offset >> 64 == 0 && static_cast<std::uint64_t>(offset) < table_size_) [[likely]]
      return table_[static_cast<std::size_t>(offset)];
    return work_out(value);
  }

 private:
  [[gnu::noinline]] std::uint32_t work_out(AxisValue value) const;

  // The cells of the axis's lowest values, which are usually all.
  AxisValue lowest_;
  std::size_t table_size_ = 0;
  std::vector<std::uint32_t> table_;

  AxisValue base_;
  Ratio step_;
  std::uint32_t count_;
  std::uint32_t stride_ = 1;
  ValueIndex values_;
};

/// All the axes after time.
class CellLookup {
 public:
  CellLookup(const std::vector<AxisConfig>& axes, const StreamFormat& format);

  /// value_of(i) is the value on axis i, counting time as 0. Returns kNoIndex after calling
  /// on_outside(i, value).
  template <class ValueOf, class OnOutside>
  std::uint32_t find(ValueOf value_of, OnOutside on_outside) const {
    std::uint32_t cell = 0;
    for (std::size_t i = 1; const CellAxis& axis : axes_) {
      const AxisValue value = value_of(i);
      const std::uint32_t part = axis.cell_of(value);
      if (part == kNoIndex) {
        on_outside(i, static_cast<std::uint64_t>(value));
        return kNoIndex;
      }
      cell += part;
      ++i;
    }
    return cell;
  }

 private:
  std::vector<CellAxis> axes_;
};

}  // namespace gpuwire::detail
