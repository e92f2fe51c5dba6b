#pragma once

// Parts of registered tensors: blocks, slices and transposes. A RemoteEngine copies between them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpuwire/export.h"

namespace gpuwire {

/// The type of a tensor's elements, as DLPack's DLDataType gives it. The default is a byte.
struct DataType {
  /// DLPack's codes. Any other of them may be used too.
  enum Code : std::uint8_t { kInt, kUInt, kFloat, kOpaque, kBfloat, kComplex, kBool };

  std::uint8_t code = kUInt;
  std::uint8_t bits = 8;
  std::uint16_t lanes = 1;

  /// The size of one element.
  std::size_t bytes() const noexcept { return std::size_t{bits} * lanes / 8; }
  bool operator==(const DataType&) const = default;
};

/// The type's name, such as "float16".
GPUWIRE_API std::string to_string(DataType type);

/// Describes a tensor in host, pinned or GPU memory. It does not own the memory.
struct Tensor {
  /// Describes the same memory as DLPack's DLTensor does.
  template <class DLTensor>
  static Tensor from_dlpack(const DLTensor& tensor) {
    return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
            {tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes},
            {tensor.shape, tensor.shape + tensor.ndim},
            {tensor.strides, tensor.strides + (tensor.strides != nullptr ? tensor.ndim : 0)}};
  }

  void* data = nullptr;  ///< The element whose indices are all 0.
  DataType dtype{};
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};  ///< In elements. Empty for C's order, with no gaps.
};

namespace detail {

class GroupList;

/// Points to indices of 32 or 64 bits, or to none. Reading them is much of a long request's time,
/// so a selection keeps them in 32 bits if they fit.
class IndexPointer {
 public:
  IndexPointer() = default;
  template <class Index>
  // NOLINTNEXTLINE(google-explicit-constructor): it stands for a pointer.
  IndexPointer(const Index* first) : data_(first), width_(sizeof(Index)) {}

  explicit operator bool() const { return data_ != nullptr; }
  const void* data() const { return data_; }
  std::size_t width() const { return width_; }  ///< In bytes.
  std::uint64_t operator[](std::size_t place) const {
    return width_ == 4 ? static_cast<const std::uint32_t*>(data_)[place]
                       : static_cast<const std::uint64_t*>(data_)[place];
  }
  IndexPointer operator+(std::size_t places) const {
    return moved_to(static_cast<const std::byte*>(data_) + places * width_);
  }
  IndexPointer moved_to(const void* data) const {
    IndexPointer moved = *this;
    moved.data_ = data;
    return moved;
  }

 private:
  const void* data_ = nullptr;
  std::size_t width_ = 0;
};

/// Where a tensor's elements lie in a registration.
struct TensorLayout {
  static constexpr std::size_t kMostAxes = 8;

  DataType dtype{};
  std::uint32_t rank = 0;
  std::int64_t offset = 0;  ///< In bytes, as the strides are.
  std::array<std::int64_t, kMostAxes> shape{};
  std::array<std::int64_t, kMostAxes> strides{};
};

}  // namespace detail

/// Some elements of a registration, with a shape. Making one moves nothing, and takes no memory but
/// for a copy of take()'s indices. Begin with Registration::select() or RemoteEngine::select().
/// As in NumPy, a negative index counts from the end. The calls throw Error.
class GPUWIRE_API Selection {
 public:
  /// The most axes of a selection.
  static constexpr std::size_t kMostAxes = detail::TensorLayout::kMostAxes;

  /// Not for applications.
  Selection(std::uint64_t registration, const detail::TensorLayout& layout)
      : registration_(registration), layout_(layout) {}

  /// The id of the registration that it is part of.
  std::uint64_t registration() const noexcept { return registration_; }
  /// The type of its elements.
  DataType dtype() const noexcept { return layout_.dtype; }
  /// The length of each axis. The span lasts as long as the selection.
  std::span<const std::int64_t> shape() const noexcept {
    return {layout_.shape.data(), layout_.rank};
  }

  /// One index of an axis, which the result lacks.
  Selection at(std::size_t axis, std::int64_t index) const;
  /// `count` indices of an axis, from `first` on and `step` apart.
  Selection slice(std::size_t axis, std::int64_t first, std::int64_t count,
                  std::int64_t step = 1) const;
  /// Those indices of an axis. Only one axis of a selection can be chosen so.
  Selection take(std::size_t axis, std::span<const std::int64_t> indices) const;
  /// The result's axis `i` is this one's `axes[i]`.
  Selection transpose(std::span<const std::size_t> axes) const;
  Selection transpose(std::initializer_list<std::size_t> axes) const {
    return transpose({axes.begin(), axes.size()});
  }
  /// With a new axis of length 1 in that place.
  Selection insert_axis(std::size_t axis) const;

 private:
  friend class detail::GroupList;

  std::int64_t length_of(std::size_t axis) const;
  /// Gives this `count` new indices, none above `highest_index_`.
  template <class IndexAt>
  void set_indices(std::size_t count, const IndexAt& index_at);
  bool is_indexed(std::size_t axis) const { return indices_ && axis == indexed_axis_; }

  std::uint64_t registration_;
  detail::TensorLayout layout_;
  std::shared_ptr<const void> index_memory_;
  detail::IndexPointer indices_;
  std::size_t indexed_axis_ = 0;
  std::uint64_t highest_index_ = 0;  ///< None of `indices_` is above it.
};

}  // namespace gpuwire
