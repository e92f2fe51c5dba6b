#pragma once

// The conversion of one sample. Vector code and kernels use it for their ragged edges.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>

#include "config/derived.h"
#include "packet/frame.h"

namespace gpuwire::detail {

template <class To, class From>
GPUWIRE_HD To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// The bits of a double's significand that a float lacks.
constexpr std::uint64_t kBeyondFloat = (std::uint64_t{1} << 29) - 1;

/// Rounds to odd, which keeps enough for a second rounding to 16 bits to act as the only one.
GPUWIRE_HD inline float narrow_to_odd(double value) {
  const auto bits = bits_as<std::uint64_t>(value);
  const std::uint64_t sticky = (bits & kBeyondFloat) + kBeyondFloat;
  return static_cast<float>(bits_as<double>((bits | sticky) & ~kBeyondFloat));
}

GPUWIRE_HD inline std::uint16_t to_bf16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Bit patterns of floats.
constexpr std::uint32_t kSmallestNormalHalf = 0x38800000;
constexpr std::uint32_t kHalfRebias = 0x38000000;
constexpr std::uint32_t kOneHalf = 0x3f000000;
constexpr std::uint32_t kHalfInfinity = 0x7c00;

GPUWIRE_HD inline std::uint16_t to_fp16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffff;
  std::uint32_t half = (magnitude - kHalfRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  if (magnitude < kSmallestNormalHalf) {
    // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds.
    half = bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5F) - kOneHalf;
  }
  if (half > kHalfInfinity) half = kHalfInfinity;
  return static_cast<std::uint16_t>(half | (bits >> 16 & 0x8000));
}

GPUWIRE_HD inline std::int32_t to_int32(double value) {
  return static_cast<std::int32_t>(rint(fmin(fmax(value, -2147483648.0), 2147483647.0)));
}

struct Conversion {
  bool converts = false;  ///< Otherwise a "sample" is a byte, and is copied.
  SampleType input = SampleType::uint8;
  SampleType output = SampleType::uint8;
  std::uint32_t input_bits = 8;
  std::uint32_t output_bytes = 1;
  bool big_endian = false;
  /// Whether the product with `scale` has to be a double for the result to be rounded only once.
  bool wide = false;
  double scale = 1;
  float narrow_scale = 1;  ///< Equal to `scale` unless `wide`.

  GPUWIRE_HD std::uint32_t samples_in(std::uint32_t bytes) const { return bytes * 8 / input_bits; }

  GPUWIRE_HD std::int32_t load(const std::byte* samples, std::uint32_t index) const {
    const std::byte* at = samples + index * input_bits / 8;
    const std::uint32_t odd = index % 2 * 4;
    std::uint32_t top = 0;  // The sample, in the highest bits.
    if (input == SampleType::uint8) return static_cast<std::int32_t>(load8(at));
    if (input == SampleType::int4) {
      top = load8(at) << (24 + odd);
    } else if (input == SampleType::int12) {
      top = load_be16(at) << (16 + odd);
    } else {
      const std::uint32_t bytes = input_bits / 8;
      for (std::uint32_t i = 0; i < bytes; ++i) {
        top = top >> 8 | load8(at + (big_endian ? bytes - 1 - i : i)) << 24;
      }
    }
    return static_cast<std::int32_t>(top) >> (32 - input_bits);
  }

  /// The output's bits, in the low output_bytes.
  GPUWIRE_HD std::uint64_t encode(std::int32_t sample) const {
    if (!converts) return static_cast<std::uint32_t>(sample);
    const double value = sample * scale;
    if (output == SampleType::fp16) return to_fp16(narrow_to_odd(value));
    if (output == SampleType::bf16) return to_bf16(narrow_to_odd(value));
    if (output == SampleType::fp32) return bits_as<std::uint32_t>(static_cast<float>(value));
    if (output == SampleType::fp64) return bits_as<std::uint64_t>(value);
    return static_cast<std::uint32_t>(to_int32(value));
  }
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "gpuwire needs a little-endian host");

inline Conversion make_conversion(const std::optional<DataTypes>& types) {
  Conversion conversion;
  if (!types) return conversion;
  conversion.converts = true;
  conversion.input = types->input_type;
  conversion.output = types->output_type;
  conversion.input_bits = bits_of(types->input_type);
  conversion.output_bytes = bits_of(types->output_type) / 8;
  conversion.big_endian = types->endianness == Endianness::network;
  conversion.scale = types->scale;
  conversion.narrow_scale = static_cast<float>(types->scale);

  int exponent = 0;
  const bool power_of_two = std::abs(std::frexp(types->scale, &exponent)) == 0.5;
  if (conversion.output == SampleType::int32) {
    conversion.wide = types->scale != 1;
  } else {
    conversion.wide = !power_of_two || conversion.output == SampleType::fp64 ||
                      (conversion.input_bits == 32 && conversion.output_bytes == 2);
  }
  return conversion;
}

}  // namespace gpuwire::detail
