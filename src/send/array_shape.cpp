#include "send/array_shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "config/names.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

using Lengths = std::vector<std::uint64_t>;

std::uint64_t product_of(std::span<const std::uint64_t> lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{1}, std::multiplies());
}

bool is_in_order(const Tensor& array) {
  std::int64_t expected = 1;
  for (std::size_t axis = array.strides.size(); axis-- > 0; expected *= array.shape[axis]) {
    if (array.shape[axis] > 1 && array.strides[axis] != expected) return false;
  }
  return true;
}

class ShapeMatcher {
 public:
  ShapeMatcher(const Tensor& array, const SentStream& stream)
      : array_(array), stream_(stream), known_(samples_in(stream.types, stream.message_bytes)) {}

  ArrayShape match(const PacketSizes& sizes) const {
    const std::optional<Element> element = element_of(array_.dtype);
    if (!element || (!stream_.types && array_.dtype.bits != 8)) {
      throw refusal(stream_.types ? "Give integers or floats."
                                  : "Without data_types the stage copies bytes, so give uint8.");
    }
    const bool has_strides = !array_.strides.empty();
    if (array_.shape.empty() || std::ranges::any_of(array_.shape, [](auto n) { return n < 0; }) ||
        (has_strides && array_.strides.size() != array_.shape.size()))
      throw refusal("Give an array with one or more axes.");
    const std::size_t alignment = array_.dtype.bytes() / (is_complex() ? 2 : 1);
    if (!is_in_order(array_) || std::bit_cast<std::uintptr_t>(array_.data) % alignment != 0)
      throw refusal("Its values must be aligned and lie in C's order, so give a contiguous copy.");

    const Lengths lengths = lengths_in_values();
    const std::uint64_t values = product_of(lengths);
    if (values == 0) return {*element, 0, known_};
    const std::uint64_t message =
        lengths.size() == 1 ? size_for_flat(values, sizes) : size_by_axes(lengths);
    const Grid& grid = stream_.grid;
    if (message == 0 ||
        values % (message * (stream_.time_axis == 0 ? grid.cells : grid.slots())) != 0)
      throw refusal("Give one batch or several, or with time first any number of time indices.");
    return {*element, values / message / grid.cells, message};
  }

 private:
  bool is_complex() const { return array_.dtype.code == DataType::kComplex; }
  bool wants_pairs() const { return stream_.types && stream_.types->complex; }

  Error refusal(const std::string& advice) const {
    std::vector<std::string> given;
    std::vector<std::string> wanted;
    given.reserve(array_.shape.size());
    for (const std::int64_t length : array_.shape) given.push_back(std::to_string(length));
    wanted.reserve(stream_.axes.size() + 2);
    for (const BatchAxis& axis : stream_.axes) wanted.push_back(std::to_string(axis.length));
    std::uint64_t inner = stream_.description.height.value_or(1);
    if (stream_.slot_bytes != 0U)
      inner = stream_.slot_bytes ? stream_.message_bytes / *stream_.slot_bytes : 1;
    if (inner != 1) wanted.push_back(std::to_string(inner));
    wanted.push_back(known_ != 0 ? std::to_string(known_ / inner / (wants_pairs() ? 2 : 1)) : "N");
    return {
        Layer::input,
        fmt::format("the array has shape ({}) of {}, and the batches of reorder '{}' have shape "
                    "({}) of {}{}",
                    join(given), to_string(array_.dtype), stream_.stage.name, join(wanted),
                    wants_pairs() ? "complex " : "",
                    name_of(stream_.types ? stream_.types->output_type : SampleType::uint8)),
        advice};
  }

  /// With each complex sample as two values on the last axis.
  Lengths lengths_in_values() const {
    Lengths lengths(array_.shape.begin(), array_.shape.end());
    if (!is_complex() && wants_pairs()) {
      if (lengths.size() < 2 || lengths.back() != 2)
        throw refusal("Give complex numbers, or a last axis of 2 for their parts.");
      lengths.pop_back();
    }
    if (is_complex() || wants_pairs()) lengths.back() *= 2;
    return lengths;
  }

  /// The array's first axes must be the batch's, and the others together make a message.
  std::uint64_t size_by_axes(std::span<const std::uint64_t> lengths) const {
    const std::span<const BatchAxis> axes = stream_.axes;
    const auto size_after = [&](std::size_t skipped,
                                std::span<const BatchAxis> wanted) -> std::uint64_t {
      const std::size_t used = skipped + wanted.size();
      if (used >= lengths.size() || !std::ranges::equal(lengths.subspan(skipped, wanted.size()),
                                                        wanted, {}, {}, &BatchAxis::length))
        return 0;
      const std::uint64_t size = product_of(lengths.subspan(used));
      return known_ == 0 || size == known_ ? size : 0;
    };
    const bool is_time_first = stream_.time_axis == 0;
    std::uint64_t size = size_after(1, axes);  // A stack of batches.
    if (size == 0) size = is_time_first ? size_after(1, axes.subspan(1)) : size_after(0, axes);
    if (size == 0 && is_time_first && axes[0].length == 1) size = size_after(0, axes.subspan(1));
    return size;
  }

  /// Without a size in the config, it is the largest packet that divides the array.
  std::uint64_t size_for_flat(std::uint64_t values, const PacketSizes& sizes) const {
    if (known_ != 0) return known_;
    if (stream_.grid.cells != 1)
      throw refusal("Give the array those axes, or the stage a packet_size.");
    const std::uint32_t largest = sizes.most / sizes.granule * sizes.granule;
    if (largest == 0) return 0;
    for (std::uint32_t bytes = largest; bytes != 0; bytes -= sizes.granule) {
      const std::uint64_t size = samples_in(stream_.types, bytes);
      if (values % size == 0 && (bytes >= largest / 16 || size == values)) return size;
    }
    throw refusal(
        fmt::format("Cut the array to a multiple of {} samples, which fill a packet.",
                    samples_in(stream_.types, largest) / (is_complex() || wants_pairs() ? 2 : 1)));
  }

  const Tensor& array_;
  const SentStream& stream_;
  std::uint64_t known_;  ///< The values in a message, or 0.
};

}  // namespace

ArrayShape shape_of_array(const Tensor& array, const SentStream& stream, const PacketSizes& sizes) {
  return ShapeMatcher(array, stream).match(sizes);
}

}  // namespace gpuwire::detail
