#pragma once

// The conversion of one sample. Vector code and kernels use it for their ragged edges.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>

#include "base/export.h"
#include "config/sample_types.h"
#include "packet/frame.h"

namespace gpuwire::detail {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "gpuwire needs a little-endian host");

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

/// A subnormal float has too few bits for narrow_to_odd(). Doubles next to 2^-81 are 2^-133 apart,
/// as subnormal bf16 values are, so the addition rounds.
GPUWIRE_HD inline double round_if_subnormal_bf16(double value) {
  return fabs(value) < 0x1p-126 ? copysign(fabs(value) + 0x1p-81 - 0x1p-81, value) : value;
}

GPUWIRE_HD inline std::uint16_t to_bf16(double value) {
  const auto bits = bits_as<std::uint32_t>(narrow_to_odd(round_if_subnormal_bf16(value)));
  return static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Bit patterns of floats.
constexpr std::uint32_t kSmallestNormalHalf = 0x38800000;
constexpr std::uint32_t kHalfRebias = 0x38000000;
constexpr std::uint32_t kOneHalf = 0x3f000000;
constexpr std::uint32_t kHalfInfinity = 0x7c00;

GPUWIRE_HD inline std::uint16_t to_fp16(double value) {
  const auto bits = bits_as<std::uint32_t>(narrow_to_odd(value));
  const std::uint32_t magnitude = bits & 0x7fffffff;
  std::uint32_t half = (magnitude - kHalfRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  if (magnitude < kSmallestNormalHalf) {
    // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds.
    half = bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5F) - kOneHalf;
  }
  if (half > kHalfInfinity) half = kHalfInfinity;
  return static_cast<std::uint16_t>(half | (bits >> 16 & 0x8000));
}

GPUWIRE_HD inline float from_fp16(std::uint32_t half) {
  const std::uint32_t magnitude = (half & 0x7fff) << 13;
  const float value = (half & kHalfInfinity) == kHalfInfinity
                          ? bits_as<float>(magnitude | 0x7f800000)
                          : bits_as<float>(magnitude) * 0x1p112F;
  return (half & 0x8000) != 0 ? -value : value;
}

/// What the 32 bits that Conversion::load() returns stand for.
enum class Coding : std::uint8_t { int32, table, uint32, fp16, fp32 };

struct Conversion {
  static constexpr std::uint32_t kMostTableBits = 4;

  bool converts = false;  ///< Otherwise a "sample" is a byte, and is copied.
  Coding coding = Coding::int32;
  bool is_signed = false;
  /// Big-endian values and packed ones with `bit_order: msb` are the same kind of bit stream.
  bool msb_first = false;
  bool has_exponents = false;  ///< Block floating point.
  bool has_pairs = false;
  bool has_padded_words = false;  ///< A group is then one word.
  bool swaps_pairs = false;
  /// 2 or 4 for packed pixels, which have so many low bits apart from their high eight.
  std::uint8_t low_pixel_bits = 0;
  /// Whether the arithmetic has to be in doubles for the result to be rounded only once.
  bool wide = false;
  bool is_identity = true;  ///< No offset and no scale.
  bool to_integer = false;
  SampleType output = SampleType::uint8;
  std::uint32_t input_bits = 8;
  std::uint32_t output_bytes = 1;
  SampleGroup group;
  std::int32_t lowest = 0;  ///< Where an integer output saturates.
  std::int32_t highest = 0;
  float narrow_offset = 0;  ///< These equal `offset` and `scale` unless `wide`.
  float narrow_scale = 1;
  double offset = 0;
  double scale = 1;
  /// With Coding::table, the output's bits for each code.
  std::uint64_t table[1 << kMostTableBits] = {};

  /// For the bytes of one packet.
  GPUWIRE_HD std::uint32_t samples_in(std::uint32_t bytes) const {
    if (has_exponents || has_padded_words) return bytes / group.bytes * group.samples;
    return bytes * 8 / input_bits & (has_pairs ? ~1U : ~0U);
  }

  /// Where sample `index` of a packet starts, before any swap.
  GPUWIRE_HD std::uint32_t bit_of(std::uint32_t index) const {
    if (has_padded_words) return index / group.samples * 32 + index % group.samples * input_bits;
    return index * input_bits + (has_exponents ? 8 * (index / kBfpBlockSamples + 1) : 0);
  }

  /// The exponent of the block that holds sample `index`. The rest of its byte is reserved.
  GPUWIRE_HD std::uint32_t exponent_of(const std::byte* samples, std::uint32_t index) const {
    return load8(samples + std::size_t{index / kBfpBlockSamples} * group.bytes) & 15;
  }

  /// A packed pixel, from the 12 bits at its place.
  GPUWIRE_HD std::int32_t join_pixel(std::int32_t code, bool is_second) const {
    const std::int32_t high = is_second ? code >> 4 : code & 255;
    return high << low_pixel_bits | ((is_second ? code : code >> 8) & ((1 << low_pixel_bits) - 1));
  }

  GPUWIRE_HD std::int32_t load(const std::byte* samples, std::uint32_t index) const {
    if (swaps_pairs) index ^= 1;
    const std::uint32_t bit = bit_of(index);
    const std::uint32_t bytes = (bit % 8 + input_bits + 7) / 8;
    std::uint32_t word = 0;
    for (std::uint32_t i = 0; i < bytes; ++i)
      word |= load8(samples + bit / 8 + i) << (msb_first ? 24 - 8 * i : 8 * i);
    // The sample, in the highest bits.
    const std::uint32_t top = word << (msb_first ? bit % 8 : 32 - input_bits - bit % 8);
    if (low_pixel_bits != 0)
      return join_pixel(static_cast<std::int32_t>(top >> 20), index % 2 == 1);
    if (!is_signed) return static_cast<std::int32_t>(top >> (32 - input_bits));
    const std::int32_t value = static_cast<std::int32_t>(top) >> (32 - input_bits);
    return has_exponents ? value * (1 << exponent_of(samples, index)) : value;
  }

  /// The output's bits, in the low output_bytes.
  GPUWIRE_HD std::uint64_t encode(std::int32_t sample) const {
    if (!converts) return static_cast<std::uint32_t>(sample);
    if (coding == Coding::table) return table[sample];
    const double value = coding == Coding::int32    ? sample
                         : coding == Coding::uint32 ? 1.0 * static_cast<std::uint32_t>(sample)
                         : coding == Coding::fp16   ? from_fp16(sample)
                                                    : bits_as<float>(sample);
    return round((value - offset) * scale);
  }

  GPUWIRE_HD std::uint64_t round(double value) const {
    const bool is_nan = value != value;
    if (to_integer) {
      if (is_nan) return 0;
      const double clamped = fmin(fmax(value, static_cast<double>(lowest)), 1.0 * highest);
      return static_cast<std::uint32_t>(static_cast<std::int32_t>(rint(clamped)));
    }
    // Processors differ in the NaNs that they make. This one is what a GPU's arithmetic gives.
    if (is_nan) return ~std::uint64_t{0} >> (65 - 8 * output_bytes);
    if (output == SampleType::fp16) return to_fp16(value);
    if (output == SampleType::bf16) return to_bf16(value);
    if (output == SampleType::fp32) return bits_as<std::uint32_t>(static_cast<float>(value));
    return bits_as<std::uint64_t>(value);
  }
};

/// Stores the low `bytes` of `bits` as sample `index`. `samples` must be aligned to that size.
GPUWIRE_HD inline void store_sample(std::byte* samples, std::size_t index, std::uint64_t bits,
                                    std::uint32_t bytes) {
  if (bytes == 1) {
    samples[index] = static_cast<std::byte>(bits);
  } else if (bytes == 2) {
    memcpy(__builtin_assume_aligned(samples + 2 * index, 2), &bits, 2);
  } else if (bytes == 4) {
    memcpy(__builtin_assume_aligned(samples + 4 * index, 4), &bits, 4);
  } else {
    memcpy(__builtin_assume_aligned(samples + 8 * index, 8), &bits, 8);
  }
}

/// `types` must be valid.
GPUWIRE_TOOLS_API Conversion make_conversion(const std::optional<DataTypes>& types);

}  // namespace gpuwire::detail
