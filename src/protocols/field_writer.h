#pragma once

// For the writers of headers.

#include <cstring>
#include <vector>

#include "protocols/header_fields.h"
#include "protocols/header_writer.h"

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
  FieldWriter& text(std::string_view bytes) {
    std::memcpy(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
    return *this;
  }
  std::span<const std::byte> written() const { return {start_, next_}; }

 private:
  std::byte* start_;
  std::byte* next_;
};

/// For a header whose fields the stage's config names.
class ConfiguredWriter : public HeaderWriter {
 public:
  Limits limits() const override {
    const std::uint32_t offset = stream_.stage.payload_byte_offset;
    return {.header_bytes = offset - std::min(skipped_, offset), .has_configured_fields = true};
  }

 protected:
  explicit ConfiguredWriter(const SentStream& stream)
      : HeaderWriter(stream),
        skipped_(stream.stage.offset_base == OffsetBase::frame ? stream.bytes_before : 0) {}

  /// Writes the value modulo the field's modulus.
  void put(const BitField& field, Int128 value, std::byte* to) const {
    const Bits bits = to_bits(field);
    bits.write(to + (std::ptrdiff_t{bits.first_byte()} - skipped_),
               static_cast<std::uint64_t>(field.modulus ? floor_mod<Int128>(value, *field.modulus)
                                                        : value));
  }
  /// Each field gets what the fields with a larger `times` leave of the value.
  void put(const std::vector<AxisField>& fields, Int128 value, std::byte* to) const {
    for (const AxisField& part : fields) {
      Int128 rest = value;
      for (std::uint64_t larger = UINT64_MAX; larger > part.times;) {
        std::uint64_t next = part.times;
        for (const AxisField& other : fields)
          next = other.times < larger ? std::max(next, other.times) : next;
        if (next > part.times) rest = floor_mod<Int128>(rest, next);
        larger = next;
      }
      put(part.field, part.times == 1 ? rest : floor_div(rest, part.times), to);
    }
  }

 private:
  std::uint32_t skipped_;
};

/// The values that packets have on the axes that a config lists.
class AxisValues {
 public:
  /// Both must outlive it.
  AxisValues(const SentStream& stream, const std::vector<AxisConfig>& axes);

  std::optional<std::int64_t> index_at(std::int64_t utc_ns) const;
  /// The time wins over the index. Without a `base`, the values keep its part below a step too.
  void start(std::int64_t index, std::optional<std::int64_t> utc_ns);

  Int128 on_time(std::int64_t index) const {
    const Ratio step = time_.step;
    const Int128 units = (Int128{index} + shift_) * step.numerator;
    const Int128 value =
        base_ +
        (step.denominator == 1 ? units : floor_div(units + step.denominator / 2, step.denominator));
    return modulus_ != 0 ? floor_mod(value, modulus_) : value;
  }
  /// For each axis after time, in the config's order.
  std::span<const std::uint64_t> of_cell(std::uint32_t cell) const {
    return std::span(values_).subspan(cell * others_, others_);
  }

 private:
  std::optional<Int128> value_at(std::int64_t utc_ns) const;

  const AxisConfig& time_;
  Int128 modulus_;
  Int128 base_;
  std::int64_t shift_ = 0;  ///< From the caller's indices to those of their times.
  std::size_t others_;
  std::vector<std::uint64_t> values_;
};

}  // namespace gpuwire::detail
