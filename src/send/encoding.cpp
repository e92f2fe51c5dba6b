#include "send/encoding.h"

#include <algorithm>
#include <array>

namespace gpuwire::detail {
namespace {

/// In the order of Element.
constexpr std::array<DataType, 11> kElementTypes{{{DataType::kInt, 8},
                                                  {DataType::kUInt, 8},
                                                  {DataType::kInt, 16},
                                                  {DataType::kUInt, 16},
                                                  {DataType::kInt, 32},
                                                  {DataType::kUInt, 32},
                                                  {DataType::kInt, 64},
                                                  {DataType::kFloat, 16},
                                                  {DataType::kBfloat, 16},
                                                  {DataType::kFloat, 32},
                                                  {DataType::kFloat, 64}}};

void set_levels(const std::vector<double>& levels, Encoding& encoding) {
  encoding.levels = static_cast<std::uint32_t>(levels.size());
  const std::span codes(encoding.codes, levels.size());
  std::iota(codes.begin(), codes.end(), 0);
  std::ranges::stable_sort(codes, {}, [&](std::uint32_t code) { return levels[code]; });
  for (std::size_t i = 0; i + 1 < codes.size(); ++i)
    encoding.thresholds[i] = static_cast<float>((levels[codes[i]] + levels[codes[i + 1]]) / 2);
  // With one or two bits, the outer levels stand for all that lies beyond them.
  const bool can_clip = codes.size() > 4;
  encoding.lowest = can_clip ? 2 * levels[codes.front()] - encoding.thresholds[0] : -HUGE_VAL;
  encoding.highest =
      can_clip ? 2 * levels[codes.back()] - encoding.thresholds[codes.size() - 2] : HUGE_VAL;
}

}  // namespace

std::optional<Element> element_of(DataType type) {
  if (type.code == DataType::kComplex)
    type = {DataType::kFloat, static_cast<std::uint8_t>(type.bits / 2), type.lanes};
  if (type.code == DataType::kBool) type.code = DataType::kUInt;
  const auto* const found = std::ranges::find(kElementTypes, type);
  if (found == kElementTypes.end()) return std::nullopt;
  return static_cast<Element>(found - kElementTypes.begin());
}

DataType array_type_of(SampleType type) {
  const SampleKind kind = kind_of(type);
  return {type == SampleType::bf16             ? DataType::kBfloat
          : kind == SampleKind::floating       ? DataType::kFloat
          : kind == SampleKind::signed_integer ? DataType::kInt
                                               : DataType::kUInt,
          static_cast<std::uint8_t>(bits_of(type))};
}

Encoding make_encoding(const std::optional<DataTypes>& types, Element element, double gain) {
  const DataType given = kElementTypes.at(static_cast<std::size_t>(element));
  Encoding encoding{.wire = make_conversion(types),
                    .element = element,
                    .element_bytes = static_cast<std::uint32_t>(given.bytes())};
  if (!types) return encoding;
  const Conversion& wire = encoding.wire;
  const SampleKind kind = kind_of(types->input_type);
  encoding.factor = gain / types->scale;
  // Adding -0 changes no value, and adding 0 would change -0.
  encoding.shift = types->offset != 0 ? types->offset / encoding.factor : -0.0;
  encoding.copies = given == array_type_of(types->input_type) && !wire.has_exponents &&
                    !wire.msb_first && !wire.swaps_pairs && encoding.factor == 1 &&
                    types->offset == 0;
  encoding.wide = wire.input_bits > 16 || kind == SampleKind::floating ||
                  (given.bits > 16 && element != Element::fp32);
  if (!types->levels.empty()) {
    set_levels(types->levels, encoding);
  } else if (kind == SampleKind::floating) {
    encoding.highest = wire.input_bits == 16 ? 65520 : 0x1.ffffffp127;  // They round to infinity.
  } else {
    const auto bits =
        static_cast<int>(wire.low_pixel_bits != 0 ? 8 + wire.low_pixel_bits : wire.input_bits);
    const bool is_signed = kind != SampleKind::unsigned_integer;
    encoding.lowest = is_signed ? -std::ldexp(1, bits - 1) : 0;
    encoding.highest = encoding.lowest + std::ldexp(1, bits) - 1;
  }
  return encoding;
}

}  // namespace gpuwire::detail
