#include "gpuwire/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "gpuwire/error.h"
#include "transfer/index_scan.h"

namespace gpuwire {
namespace {

[[noreturn]] void refuse_index(std::int64_t index, std::size_t axis, std::int64_t length) {
  throw Error(
      Layer::input,
      fmt::format("index {} is out of range for axis {}, of length {}", index, axis, length),
      "Check the selection's shape.");
}

std::int64_t from_start(std::int64_t index, std::size_t axis, std::int64_t length) {
  if (index < -length || index >= length) refuse_index(index, axis, length);
  return index < 0 ? index + length : index;
}

template <class Index>
auto make_indices(std::size_t count) {
  return std::make_shared_for_overwrite<Index[]>(count);  // NOLINT(*-avoid-c-arrays)
}

}  // namespace

std::string to_string(DataType type) {
  constexpr std::array kNames{"int", "uint", "float", "opaque", "bfloat", "complex", "bool"};
  if (type.code == DataType::kBool) return "bool";
  if (type.code == DataType::kOpaque) return fmt::format("{} opaque bytes", type.bytes());
  const std::string lanes = type.lanes == 1 ? "" : fmt::format("x{}", type.lanes);
  return type.code < kNames.size()
             ? fmt::format("{}{}{}", kNames[type.code], type.bits, lanes)
             : fmt::format("DLPack's type {} of {}{} bits", type.code, type.bits, lanes);
}

std::int64_t Selection::length_of(std::size_t axis) const {
  if (axis < layout_.rank) return layout_.shape[axis];
  throw Error(Layer::input,
              fmt::format("there is no axis {} in a selection of {} axes", axis, layout_.rank),
              "Check the selection's shape.");
}

template <class IndexAt>
void Selection::set_indices(std::size_t count, const IndexAt& index_at) {
  const auto fill = [&](auto memory) {
    for (std::size_t i = 0; i < count; ++i) memory.get()[i] = index_at(i);
    indices_ = memory.get();
    index_memory_ = std::move(memory);
  };
  highest_index_ <= UINT32_MAX ? fill(make_indices<std::uint32_t>(count))
                               : fill(make_indices<std::uint64_t>(count));
}

Selection Selection::at(std::size_t axis, std::int64_t index) const {
  index = from_start(index, axis, length_of(axis));
  Selection result = *this;
  detail::TensorLayout& layout = result.layout_;
  if (is_indexed(axis)) {
    index = static_cast<std::int64_t>(indices_[index]);
    result.indices_ = {};
  }
  layout.offset += index * layout.strides[axis];
  std::shift_left(layout.shape.begin() + axis, layout.shape.end(), 1);
  std::shift_left(layout.strides.begin() + axis, layout.strides.end(), 1);
  --layout.rank;
  if (indexed_axis_ > axis) --result.indexed_axis_;
  return result;
}

Selection Selection::slice(std::size_t axis, std::int64_t first, std::int64_t count,
                           std::int64_t step) const {
  const std::int64_t length = length_of(axis);
  if (count < 0 || step == 0)
    throw Error(Layer::input, "a slice has a negative count or a step of 0", "Correct it.");
  Selection result = *this;
  result.layout_.shape[axis] = count;
  if (count == 0) return result;
  first = from_start(first, axis, length);
  std::int64_t last = 0;
  if (__builtin_mul_overflow(count - 1, step, &last) ||
      __builtin_add_overflow(last, first, &last) || last < 0 || last >= length)
    refuse_index(last, axis, length);
  if (!is_indexed(axis)) {
    result.layout_.offset += first * layout_.strides[axis];
    if (count > 1) result.layout_.strides[axis] *= step;
  } else if (step == 1) {
    result.indices_ = indices_ + first;
  } else {
    result.set_indices(count, [&](std::size_t i) { return indices_[first + i * step]; });
  }
  return result;
}

Selection Selection::take(std::size_t axis, std::span<const std::int64_t> indices) const {
  const std::int64_t length = length_of(axis);
  if (indices_ && axis != indexed_axis_) {
    throw Error(Layer::input, "only one axis of a selection can be chosen by an array of indices",
                "Make a list of selections.");
  }
  Selection result = *this;
  result.layout_.shape[axis] = std::ssize(indices);
  result.indexed_axis_ = axis;
  if (!indices_) result.highest_index_ = length - 1;
  if (!indices_ && result.highest_index_ <= UINT32_MAX) {
    const auto narrow = make_indices<std::uint32_t>(indices.size());
    result.indices_ = narrow.get();
    result.index_memory_ = narrow;
    if (detail::try_to_narrow(
            {reinterpret_cast<const std::uint64_t*>(indices.data()), indices.size()}, length,
            narrow.get()))
      return result;
  }
  result.set_indices(indices.size(), [&](std::size_t i) {
    const std::uint64_t index = from_start(indices[i], axis, length);
    return indices_ ? indices_[index] : index;
  });
  return result;
}

Selection Selection::transpose(std::span<const std::size_t> axes) const {
  constexpr std::array<std::size_t, kMostAxes> kInOrder{0, 1, 2, 3, 4, 5, 6, 7};
  if (!std::ranges::is_permutation(axes, std::span(kInOrder).first(layout_.rank))) {
    throw Error(Layer::input,
                fmt::format("a transpose must name each of the {} axes once", layout_.rank),
                "Check the selection's shape.");
  }
  Selection result = *this;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    result.layout_.shape[i] = layout_.shape[axes[i]];
    result.layout_.strides[i] = layout_.strides[axes[i]];
    if (axes[i] == indexed_axis_) result.indexed_axis_ = i;
  }
  return result;
}

Selection Selection::insert_axis(std::size_t axis) const {
  if (axis != layout_.rank) length_of(axis);
  if (layout_.rank == kMostAxes) {
    throw Error(Layer::input, fmt::format("a selection has up to {} axes", kMostAxes),
                "Use fewer.");
  }
  Selection result = *this;
  detail::TensorLayout& layout = result.layout_;
  std::shift_right(layout.shape.begin() + axis, layout.shape.end(), 1);
  std::shift_right(layout.strides.begin() + axis, layout.strides.end(), 1);
  layout.shape[axis] = 1;
  layout.strides[axis] = 0;
  ++layout.rank;
  if (indexed_axis_ >= axis) ++result.indexed_axis_;
  return result;
}

}  // namespace gpuwire
