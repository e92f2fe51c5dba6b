#include "reorder/conversion.h"

namespace gpuwire::detail {
namespace {

Coding coding_of(SampleType type) {
  if (type == SampleType::fp16) return Coding::fp16;
  if (type == SampleType::fp32) return Coding::fp32;
  if (type == SampleType::uint32) return Coding::uint32;
  return bits_of(type) <= Conversion::kMostTableBits ? Coding::table : Coding::int32;
}

/// Whether floats give the once-rounded result: the product must be exact, and so must what comes
/// before it, unless the output is fp32 and that is the one rounding.
bool floats_suffice(const Conversion& conversion) {
  int exponent = 0;
  if (std::abs(std::frexp(conversion.scale, &exponent)) != 0.5) return false;
  if (conversion.output == SampleType::fp64) return false;
  if (conversion.coding == Coding::fp16) return conversion.offset == 0;
  if (conversion.coding == Coding::fp32)  // A subnormal product is rounded, and bf16 would show it.
    return conversion.output == SampleType::bf16 ? conversion.is_identity : conversion.offset == 0;
  if (conversion.input_bits == 32)
    return conversion.offset == 0 && conversion.output == SampleType::fp32;
  if (conversion.offset == 0) return true;
  const double quarters = conversion.offset * 4;
  return conversion.input_bits <= 16 && !conversion.has_exponents &&
         quarters == std::floor(quarters) && std::abs(conversion.offset) <= 0x1p20;
}

void fill_table(const DataTypes& types, Conversion& conversion) {
  const int codes = 1 << conversion.input_bits;
  for (int code = 0; code < codes; ++code) {
    const int number = conversion.is_signed && code >= codes / 2 ? code - codes : code;
    const double value = types.levels.empty() ? number : types.levels[code];
    conversion.table[code] = conversion.round((value - types.offset) * types.scale);
  }
  conversion.is_signed = false;  // A code is an index.
}

}  // namespace

Conversion make_conversion(const std::optional<DataTypes>& types) {
  Conversion conversion;
  if (!types) return conversion;
  const SampleKind from = kind_of(types->input_type);
  const SampleKind to = kind_of(types->output_type);
  conversion.converts = true;
  conversion.coding = coding_of(types->input_type);
  conversion.input_bits = bits_of(types->input_type);
  conversion.has_exponents = from == SampleKind::block_floating;
  conversion.is_signed = from == SampleKind::signed_integer || conversion.has_exponents;
  if (conversion.has_exponents || conversion.input_bits % 8 != 0) {
    conversion.msb_first = types->bit_order == BitOrder::msb;
  } else {
    conversion.msb_first = conversion.input_bits > 8 && types->endianness == Endianness::network;
  }
  if (is_packed_pixel(types->input_type)) {
    conversion.low_pixel_bits = types->input_type == SampleType::mono10packed ? 2 : 4;
    conversion.msb_first = false;
  }
  conversion.has_pairs = has_pairs(*types);
  conversion.has_padded_words = values_in_padded_word(*types) != 0;
  conversion.swaps_pairs = types->swap_iq;
  conversion.group = group_of(types);

  conversion.output = types->output_type;
  conversion.output_bytes = bits_of(types->output_type) / 8;
  conversion.to_integer = to != SampleKind::floating;
  if (conversion.to_integer) {
    const bool is_signed = to == SampleKind::signed_integer;
    conversion.highest = INT32_MAX >> (32 - bits_of(types->output_type) - (is_signed ? 0 : 1));
    conversion.lowest = is_signed ? -conversion.highest - 1 : 0;
  }

  conversion.offset = types->offset;
  conversion.scale = types->scale;
  conversion.narrow_offset = static_cast<float>(types->offset);
  conversion.narrow_scale = static_cast<float>(types->scale);
  conversion.is_identity = types->offset == 0 && types->scale == 1;
  conversion.wide = !floats_suffice(conversion);
  if (conversion.coding == Coding::table) fill_table(*types, conversion);
  return conversion;
}

}  // namespace gpuwire::detail
