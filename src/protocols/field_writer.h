#pragma once

// For the writers of headers.

#include <cstring>
#include <vector>

#include "protocols/header_fields.h"

namespace gpuwire::detail {

/// Writes fields of 1 to 8 whole bytes, one after another.
class FieldWriter {
 public:
  explicit FieldWriter(std::byte* to) : start_(to), next_(to) {}

  FieldWriter& little(std::uint32_t bytes, std::uint64_t value) {
    std::memcpy(next_, &value, bytes);
    next_ += bytes;
    return *this;
  }
  FieldWriter& big(std::uint32_t bytes, std::uint64_t value) {
    return little(bytes, __builtin_bswap64(value) >> (64 - 8 * bytes));
  }
  std::uint32_t bytes_written() const { return static_cast<std::uint32_t>(next_ - start_); }

 private:
  std::byte* start_;
  std::byte* next_;
};

/// A header whose fields the stage's config names. Its other bytes are zero.
class ConfiguredHeader {
 public:
  ConfiguredHeader(const ReorderConfig& stage, std::byte* to)
      : skipped_(stage.offset_base == OffsetBase::frame ? kPlainHeaderBytes : 0),
        bytes_(stage.payload_byte_offset - skipped_),
        to_(to) {
    std::memset(to, 0, bytes_);
  }

  /// Writes the value modulo the field's modulus.
  void write(const BitField& field, std::uint64_t value) const {
    const Bits bits = to_bits(field);
    bits.write(to_ + (bits.first_byte() - skipped_),
               field.modulus ? value % *field.modulus : value);
  }
  /// Each field gets what the fields with a larger `times` leave of the value.
  void write(const std::vector<AxisField>& fields, std::uint64_t value) const {
    for (const AxisField& part : fields) {
      std::uint64_t rest = value;
      for (const AxisField& other : fields)
        rest %= other.times > part.times ? other.times : UINT64_MAX;
      write(part.field, rest / part.times);
    }
  }
  std::uint32_t bytes() const { return bytes_; }

 private:
  std::uint32_t skipped_;
  std::uint32_t bytes_;
  std::byte* to_;
};

/// Calls visit(axis, value) with each axis's value for a stream's slot `number`, time last.
template <class Visit>
void for_each_axis_value(const std::vector<AxisConfig>& axes, std::uint64_t number, Visit visit) {
  for (std::size_t i = axes.size(); i-- > 0;) {
    const AxisConfig& axis = axes[i];
    std::uint64_t index = number;
    if (i != 0) {
      const std::uint64_t length = axis.values.empty() ? axis.count : axis.values.size();
      index %= length;
      number /= length;
    }
    const AxisValue value =
        axis.values.empty()
            ? axis.base.value_or(0) + index * axis.step.numerator / axis.step.denominator
            : axis.values[index];
    visit(axis, static_cast<std::uint64_t>(axis.modulus ? value % *axis.modulus : value));
  }
}

}  // namespace gpuwire::detail
