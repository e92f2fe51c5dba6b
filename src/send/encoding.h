#pragma once

// A stage's conversion run backwards, from an array's values to their bits on the wire. The CPU
// and the GPU share it, and so give the same bytes.

#include "gpuwire/selection.h"
#include "reorder/conversion.h"

namespace gpuwire::detail {

/// The types of value that an array to send may have.
enum class Element : std::uint8_t {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  fp16,
  bf16,
  fp32,
  fp64
};

/// Appends codes of up to 32 bits to bytes.
class BitWriter {
 public:
  GPUWIRE_HD BitWriter(std::byte* to, bool is_msb_first) : next_(to), is_msb_first_(is_msb_first) {}

  GPUWIRE_HD void put(std::uint32_t code, std::uint32_t bits) {
    const std::uint64_t own = code & ((std::uint64_t{1} << bits) - 1);
    waiting_ = is_msb_first_ ? waiting_ << bits | own : waiting_ | own << count_;
    for (count_ += bits; count_ >= 8; count_ -= 8) {
      *next_++ = static_cast<std::byte>(is_msb_first_ ? waiting_ >> (count_ - 8) : waiting_);
      if (!is_msb_first_) waiting_ >>= 8;
    }
  }
  GPUWIRE_HD void fill_until(const std::byte* end) {
    while (next_ < end) put(0, 8 - count_);
  }

 private:
  std::byte* next_;
  bool is_msb_first_;
  std::uint64_t waiting_ = 0;
  std::uint32_t count_ = 0;  ///< Of the bits that wait.
};

struct Encoding {
  static constexpr std::uint32_t kMostLevels = 1 << Conversion::kMostTableBits;

  Conversion wire;  ///< Says how values lie on the wire.
  Element element = Element::uint8;
  std::uint32_t element_bytes = 1;
  bool copies = true;  ///< The array's bytes are those of the wire.
  bool wide = false;   ///< The arithmetic is in doubles rather than floats.
  /// A value on the wire is (x + shift) × factor. No compiler fuses an addition that comes first.
  double shift = 0;
  double factor = 1;
  double lowest = 0;  ///< Values beyond these count as clipped.
  double highest = 0;
  /// With `levels`: their codes in rising order, and the values half way between them.
  std::uint32_t levels = 0;
  std::uint32_t codes[kMostLevels] = {};
  float thresholds[kMostLevels] = {};

  /// Fills `bytes` at `to` from the values at `from`, and returns how many of them clipped.
  GPUWIRE_HD std::uint32_t encode(const std::byte* from, std::uint32_t bytes, std::byte* to) const {
    if (!copies)
      return wide ? encode_as<double>(from, bytes, to) : encode_as<float>(from, bytes, to);
    for (std::uint32_t i = 0; i < bytes; ++i) to[i] = from[i];
    return 0;
  }

 private:
  template <class T>
  GPUWIRE_HD static T read(const std::byte* from, std::uint32_t index) {
    T value;
    memcpy(&value, __builtin_assume_aligned(from + sizeof(T) * index, sizeof(T)), sizeof value);
    return value;
  }

  template <class Real>
  GPUWIRE_HD Real load(const std::byte* from, std::uint32_t i) const {
    if (element == Element::fp32) return read<float>(from, i);
    switch (element) {
      case Element::int8:
        return read<std::int8_t>(from, i);
      case Element::uint8:
        return read<std::uint8_t>(from, i);
      case Element::int16:
        return read<std::int16_t>(from, i);
      case Element::uint16:
        return read<std::uint16_t>(from, i);
      case Element::int32:
        return static_cast<Real>(read<std::int32_t>(from, i));
      case Element::uint32:
        return static_cast<Real>(read<std::uint32_t>(from, i));
      case Element::int64:
        return static_cast<Real>(read<std::int64_t>(from, i));
      case Element::fp16:
        return from_fp16(read<std::uint16_t>(from, i));
      case Element::bf16:
        return bits_as<float>(std::uint32_t{read<std::uint16_t>(from, i)} << 16);
      default:
        return static_cast<Real>(read<double>(from, i));
    }
  }

  template <class Real>
  GPUWIRE_HD Real scale(Real value) const {
    return (value + static_cast<Real>(shift)) * static_cast<Real>(factor);
  }

  GPUWIRE_HD std::uint32_t float_code(double value, std::uint32_t& clipped) const {
    if (value != value) return ~0U >> (33 - wire.input_bits);
    clipped += fabs(value) >= highest && fabs(value) < HUGE_VAL ? 1 : 0;
    return wire.coding == Coding::fp16 ? to_fp16(value)
                                       : bits_as<std::uint32_t>(static_cast<float>(value));
  }

  /// `step` is 1, or for block floating point 2 to the minus exponent. NaN is sent as 0, and clips.
  template <class Real>
  GPUWIRE_HD std::uint32_t code_of(Real given, Real step, std::uint32_t& clipped) const {
    if (wire.coding == Coding::fp16 || wire.coding == Coding::fp32)
      return float_code(scale(given), clipped);
    const bool is_nan = std::isnan(given);
    const Real exact = scale(is_nan ? 0 : given) * step;
    const Real value = levels != 0 ? exact : std::rint(exact);
    const auto low = static_cast<Real>(lowest);
    const auto high = static_cast<Real>(highest);
    clipped += is_nan || value < low || value > high ? 1 : 0;
    if (levels == 0) {
      const Real held = value < low ? low : value > high ? high : value;
      return held < 0 ? static_cast<std::int32_t>(held) : static_cast<std::uint32_t>(held);
    }
    std::uint32_t rank = 0;
    while (rank + 1 < levels && value > thresholds[rank]) ++rank;
    return codes[rank];
  }

  /// The least with which a block does not clip.
  template <class Real>
  GPUWIRE_HD std::uint32_t exponent_of(const std::byte* from, std::uint32_t first) const {
    std::uint32_t exponent = 0;
    for (std::uint32_t i = first; i < first + kBfpBlockSamples; ++i) {
      const Real value = scale(load<Real>(from, i));
      for (; exponent < 15; ++exponent) {
        const Real rounded = std::rint(value / static_cast<Real>(1 << exponent));
        if (!(rounded < static_cast<Real>(lowest) || rounded > static_cast<Real>(highest))) break;
      }
    }
    return exponent;
  }

  /// The reverse of Conversion::join_pixel().
  GPUWIRE_HD std::uint32_t split_pixel(std::uint32_t pixel, bool is_second) const {
    const std::uint32_t high = pixel >> wire.low_pixel_bits;
    const std::uint32_t low = pixel & ((1 << wire.low_pixel_bits) - 1);
    return is_second ? high << 4 | low : low << 8 | high;
  }

  template <class Real>
  GPUWIRE_HD std::uint32_t encode_as(const std::byte* from, std::uint32_t bytes,
                                     std::byte* to) const {
    BitWriter out(to, wire.msb_first);
    const std::uint32_t values = wire.samples_in(bytes);
    const std::uint32_t run =
        wire.has_exponents || wire.has_padded_words ? wire.group.samples : values;
    std::uint32_t clipped = 0;
    for (std::uint32_t first = 0; first < values; first += run) {
      Real step = 1;
      if (wire.has_exponents) {
        const std::uint32_t exponent = exponent_of<Real>(from, first);
        out.put(exponent, 8);
        step /= static_cast<Real>(1 << exponent);
      }
      for (std::uint32_t i = first; i < first + run; ++i) {
        const std::uint32_t code =
            code_of(load<Real>(from, wire.swaps_pairs ? i ^ 1 : i), step, clipped);
        out.put(wire.low_pixel_bits != 0 ? split_pixel(code, i % 2 == 1) : code, wire.input_bits);
      }
      if (wire.has_padded_words) out.put(0, 32 - run * wire.input_bits);
    }
    out.fill_until(to + bytes);
    return clipped;
  }
};

/// The type of an array's values, or of each half of a complex one. Empty if it cannot be sent.
std::optional<Element> element_of(DataType type);
/// The type of an array that has such samples.
GPUWIRE_TOOLS_API DataType array_type_of(SampleType type);

/// `types` must be valid. Without them, the elements must be bytes.
Encoding make_encoding(const std::optional<DataTypes>& types, Element element, double gain);

/// As Encoding::encode(), with the processor's vectors.
std::uint32_t encode_on_cpu(const Encoding& encoding, const std::byte* from, std::uint32_t bytes,
                            std::byte* to);

}  // namespace gpuwire::detail
