#include "support/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "config/sample_types.h"

namespace gpuwire {

std::ostream& operator<<(std::ostream& out, const ReorderCounters& c) {
  return out << "received=" << c.received << " placed=" << c.placed << " duplicate=" << c.duplicate
             << " late=" << c.late << " malformed=" << c.malformed << " overrun=" << c.overrun
             << " missing=" << c.missing << " batches=" << c.batches << " resyncs=" << c.resyncs
             << " withheld=" << c.withheld << " outside=" << c.outside << " control=" << c.control
             << " short=" << c.padded << " idle=" << c.idle << " empty_batches=" << c.empty_batches;
}

namespace test {
namespace {

/// Rounds to nearest even in a binary format with these field widths.
std::uint64_t to_format(double value, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const std::uint64_t sign = std::signbit(value) ? 1ULL << (exponent_bits + fraction_bits) : 0;
  const std::uint64_t infinity = ((1ULL << exponent_bits) - 1) << fraction_bits;
  if (std::isnan(value)) return (1ULL << (exponent_bits + fraction_bits)) - 1;
  if (value == 0 || std::isinf(value)) return sign | (value == 0 ? 0 : infinity);
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto units = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  // The leading one of `units` carries into the exponent field.
  return sign |
         std::min(infinity,
                  (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) + units);
}

/// Such as "uint" and 12, from the type's name.
std::pair<std::string, std::size_t> describe(SampleType type) {
  const std::string name(detail::kSampleTypeNames.at(static_cast<std::size_t>(type)));
  const std::size_t digits = name.find_first_of("123456789");
  return {name.substr(0, digits), std::stoul(name.substr(digits))};
}

Bytes encode(SampleType type, double value) {
  if (type == SampleType::fp16) return little_endian(to_format(value, 5, 10), 2);
  if (type == SampleType::bf16) return little_endian(to_format(value, 8, 7), 2);
  if (type == SampleType::fp32) return little_endian(to_format(value, 8, 23), 4);
  if (type == SampleType::fp64) return little_endian(to_format(value, 11, 52), 8);
  const auto [name, bits] = describe(type);
  const double span = std::ldexp(1, static_cast<int>(bits));
  const double lowest = name == "uint" ? 0 : -span / 2;
  return little_endian(
      std::isnan(value) ? 0 : std::llrint(std::clamp(value, lowest, lowest + span - 1)),
      static_cast<int>(bits / 8));
}

double from_format(std::uint64_t code, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const auto exponent = static_cast<int>(code >> fraction_bits) % (1 << exponent_bits);
  const double fraction =
      std::ldexp(static_cast<double>(code % (1ULL << fraction_bits)), -fraction_bits);
  const double size = exponent == 2 * bias + 1 ? (fraction == 0 ? HUGE_VAL : std::nan(""))
                      : exponent == 0          ? std::ldexp(fraction, 1 - bias)
                                               : std::ldexp(1 + fraction, exponent - bias);
  return code >> (exponent_bits + fraction_bits) != 0 ? -size : size;
}

/// The number that the bits from `first` on stand for, before any offset and scale.
double read_sample(const DataTypes& types, const Bytes& input, std::size_t first) {
  const auto [name, bits] = describe(types.input_type);
  const bool is_packed = bits % 8 != 0 || name == "bfp";
  const bool low_first =
      is_packed ? types.bit_order == BitOrder::lsb : types.endianness == Endianness::host;
  std::uint64_t code = 0;
  for (std::size_t i = 0; i < bits; ++i) {
    const std::size_t at = first + i;
    const std::uint64_t bit = input[at / 8] >> (low_first ? at % 8 : 7 - at % 8) & 1;
    code |= bit << (low_first ? i : bits - 1 - i);
  }
  if (!types.levels.empty()) return types.levels.at(code);
  if (name == "fp") return bits == 16 ? from_format(code, 5, 10) : from_format(code, 8, 23);
  const bool is_negative = name != "uint" && code >> (bits - 1) != 0;
  return static_cast<double>(code) - (is_negative ? std::ldexp(1, static_cast<int>(bits)) : 0);
}

Wide size_of(Wide value) {
  return value < 0 ? -value : value;
}

Wide divide_down(Wide value, Wide by) {
  return (value - (value % by + by) % by) / by;
}

}  // namespace

Bytes convert(const std::optional<DataTypes>& types, const Bytes& input) {
  if (!types) return input;
  const auto [name, bits] = describe(types->input_type);
  std::vector<double> values;
  for (std::size_t at = 0; name == "bfp" && at + 1 + 3 * bits <= input.size(); at += 1 + 3 * bits) {
    for (std::size_t i = 0; i < 24; ++i)
      values.push_back(
          std::ldexp(read_sample(*types, input, 8 * at + 8 + i * bits), input[at] % 16));
  }
  for (std::size_t at = 0; name == "mono" && at + 3 <= input.size(); at += 3) {
    const int low = 1 << (bits - 8);
    values.push_back(input[at] * low + input[at + 1] % low);
    values.push_back(input[at + 2] * low + (input[at + 1] >> 4) % low);
  }
  for (std::size_t first = 0; name != "bfp" && name != "mono" && first + bits <= input.size() * 8;
       first += bits)
    values.push_back(read_sample(*types, input, first));
  if (types->complex || types->swap_iq) values.resize(values.size() / 2 * 2);
  Bytes output;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = values[types->swap_iq ? i ^ 1 : i];
    output = std::move(output) + encode(types->output_type, (value - types->offset) * types->scale);
  }
  return output;
}

std::ostream& operator<<(std::ostream& out, const Delivered& batch) {
  out << "batch " << batch.id << " at " << batch.index
      << (batch.follows_resync ? " after a resync " : " ");
  for (const std::uint8_t present : batch.present) out << int{present};
  return out;
}

Delivered copy_of(const Batch& batch) {
  Delivered copy{batch.id(), batch.follows_resync(), Bytes(batch.slots()),
                 Bytes(batch.size_bytes()), batch.index()};
  batch.copy_present(copy.present);
  batch.copy_data(std::as_writable_bytes(std::span(copy.data)));
  return copy;
}

Wide SentSamples::distance(Wide value, Wide index) const {
  const Wide cycle = axes_.modulus * axes_.step_denominator;
  const Wide ahead =
      (value - axes_.base.value_or(0)) * axes_.step_denominator - index * axes_.step_numerator;
  return cycle == 0 ? ahead : ahead - divide_down(2 * ahead + cycle, 2 * cycle) * cycle;
}

bool SentSamples::explains(const Delivered& batch) const {
  const std::size_t size = batch.data.size() / batch.present.size();
  // Without a base, a step starts wherever the segment's first packet did.
  const Wide leeway = axes_.step_numerator == axes_.step_denominator ? 0
                      : axes_.base                                   ? axes_.step_numerator / 2
                                                                     : 3 * axes_.step_numerator / 2;
  for (std::int64_t cell = 0; cell < std::ssize(axes_.first_slots); ++cell) {
    for (std::int64_t row = 0; row < axes_.rows; ++row) {
      const std::size_t slot = axes_.first_slots[cell] + row * axes_.row_stride;
      const Bytes got(&batch.data[slot * size], &batch.data[slot * size] + size);
      const bool is_present = batch.present[slot] != 0;
      if (!is_present && got == Bytes(size)) continue;
      const auto is_source = [&](const Sample& sent) {
        if (sent.converted.size() > size || (is_present && sent.converted.size() != size) ||
            !std::equal(sent.converted.begin(), sent.converted.end(), got.begin()))
          return false;
        // A batch's index has only 64 bits.
        const Wide turn = Wide{1} << 64;
        return got == sent.converted + Bytes(size - sent.converted.size()) &&
               std::ranges::any_of(std::array<Wide, 3>{0, turn, -turn}, [&](Wide turns) {
                 return (turns == 0 || axes_.step_numerator == 1) &&
                        size_of(distance(sent.value, turns + batch.index + row)) <= leeway;
               });
      };
      if (!by_cell_.contains(cell) || std::ranges::none_of(by_cell_.at(cell), is_source))
        return false;
    }
  }
  return true;
}

}  // namespace test
}  // namespace gpuwire
