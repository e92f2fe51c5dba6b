#pragma once

// What each sample type is, and the sizes that follow from a conversion.

#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>

#include "gpuwire/config.h"

namespace gpuwire::detail {

/// In the order of the enumerators. A name gives the type's kind and its bits.
constexpr std::array kSampleTypeNames{
    "int1",         "int2",        "int3",   "int4",   "int5",   "int6",   "int7",   "int8",
    "int9",         "int10",       "int11",  "int12",  "int13",  "int14",  "int15",  "int16",
    "int24",        "int32",       "uint1",  "uint2",  "uint3",  "uint4",  "uint5",  "uint6",
    "uint7",        "uint8",       "uint9",  "uint10", "uint11", "uint12", "uint13", "uint14",
    "uint15",       "uint16",      "uint32", "fp16",   "bf16",   "fp32",   "fp64",   "bfp8",
    "bfp9",         "bfp10",       "bfp11",  "bfp12",  "bfp13",  "bfp14",  "bfp15",  "bfp16",
    "mono10packed", "mono12packed"};
static_assert(kSampleTypeNames.size() == static_cast<std::size_t>(SampleType::mono12packed) + 1);

/// The values that share one exponent byte in O-RAN's block floating point.
constexpr std::uint32_t kBfpBlockSamples = 24;

enum class SampleKind { signed_integer, unsigned_integer, floating, block_floating };

/// GigE Vision's, which have two pixels in three bytes, with the low bits of both in the middle
/// one.
constexpr bool is_packed_pixel(SampleType type) {
  return type == SampleType::mono10packed || type == SampleType::mono12packed;
}

constexpr SampleKind kind_of(SampleType type) {
  const std::string_view name = kSampleTypeNames.at(static_cast<std::size_t>(type));
  if (name.starts_with("int")) return SampleKind::signed_integer;
  if (name.starts_with("uint") || is_packed_pixel(type)) return SampleKind::unsigned_integer;
  return name.starts_with("bfp") ? SampleKind::block_floating : SampleKind::floating;
}

/// On the wire. For block floating point, the bits of a mantissa.
constexpr std::uint32_t bits_of(SampleType type) {
  if (is_packed_pixel(type)) return 12;
  std::uint32_t bits = 0;
  for (const char letter : std::string_view(kSampleTypeNames.at(static_cast<std::size_t>(type)))) {
    if (letter <= '9') bits = bits * 10 + (letter - '0');
  }
  return bits;
}

/// The integer type of that width, if there is one.
constexpr std::optional<SampleType> integer_type(std::uint32_t bits, SampleKind kind) {
  for (std::size_t i = 0; i < kSampleTypeNames.size(); ++i) {
    const auto type = static_cast<SampleType>(i);
    if (bits_of(type) == bits && kind_of(type) == kind) return type;
  }
  return std::nullopt;
}

constexpr bool is_input_type(SampleType type) {
  return type != SampleType::bf16 && type != SampleType::fp64;
}

constexpr bool is_output_type(SampleType type) {
  using enum SampleType;
  return kind_of(type) == SampleKind::floating || type == int8 || type == uint8 || type == int16 ||
         type == uint16 || type == int32;
}

constexpr const char* kInputTypesAdvice =
    "Use the type that the sender has: int1 to int16, uint1 to uint16, int24, int32, uint32, fp16, "
    "fp32, bfp8 to bfp16, mono10packed or mono12packed. For I and Q, give the type of one, and "
    "complex: true. Without data_types, bytes are "
    "copied.";
constexpr const char* kOutputTypesAdvice =
    "Use fp16, bf16, fp32 or fp64; or int8, uint8, int16, uint16 or int32, which saturate. Without "
    "data_types, bytes are copied.";

/// The fewest whole bytes that can be converted by themselves, and the values in them.
struct SampleGroup {
  std::uint32_t bytes = 1;
  std::uint32_t samples = 1;
};

inline bool has_pairs(const DataTypes& types) {
  return types.complex || types.swap_iq || is_packed_pixel(types.input_type);
}

/// The values in each 32-bit word, if padding follows them. Otherwise 0.
inline std::uint32_t values_in_padded_word(const DataTypes& types) {
  const std::uint32_t bits = bits_of(types.input_type);
  const std::uint32_t together = has_pairs(types) ? 2 : 1;
  return types.padded_words && 32 % bits != 0 && bits < 16 ? 32 / (together * bits) * together : 0;
}

inline SampleGroup group_of(const std::optional<DataTypes>& types) {
  if (!types) return {};
  const std::uint32_t bits = bits_of(types->input_type);
  if (kind_of(types->input_type) == SampleKind::block_floating)
    return {1 + kBfpBlockSamples * bits / 8, kBfpBlockSamples};
  if (const std::uint32_t values = values_in_padded_word(*types)) return {4, values};
  const std::uint32_t group_bits = std::lcm(has_pairs(*types) ? 2 * bits : bits, 8U);
  return {group_bits / 8, group_bits / bits};
}

/// The values in `bytes`. A trailing part of a value, of a pair or of a block is left out.
inline std::uint64_t samples_in(const std::optional<DataTypes>& types, std::uint64_t bytes) {
  if (!types) return bytes;
  if (kind_of(types->input_type) == SampleKind::block_floating ||
      values_in_padded_word(*types) != 0)
    return bytes / group_of(types).bytes * group_of(types).samples;
  const std::uint64_t count = bytes * 8 / bits_of(types->input_type);
  return has_pairs(*types) ? count / 2 * 2 : count;
}

/// What `bytes` of samples become after conversion.
inline std::uint64_t output_bytes(const std::optional<DataTypes>& types, std::uint64_t bytes) {
  return samples_in(types, bytes) * (types ? bits_of(types->output_type) / 8 : 1);
}

/// Whether converting `bytes` would leave a whole byte of them out.
inline bool leaves_bytes_over(const std::optional<DataTypes>& types, std::uint64_t bytes) {
  return samples_in(types, bytes) == samples_in(types, bytes - 1);
}

}  // namespace gpuwire::detail
