#include "protocols/vita49/context.h"

#include <array>
#include <bit>
#include <numeric>

#include "config/sample_types.h"
#include "protocols/datagram.h"

namespace gpuwire::detail {

void Vita49Context::update(std::span<const std::byte> payload) {
  // The words of the fields that bits 30 to 15 of the first indicator word announce.
  constexpr std::array kWords{1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2};
  constexpr std::uint32_t kFurtherIndicators = 0x8e;
  constexpr int kBandwidthBit = 29;
  constexpr int kFrequencyBit = 27;
  constexpr int kFrequencyOffsetBit = 26;
  constexpr int kGainBit = 23;
  constexpr int kSampleRateBit = 21;
  constexpr int kPayloadFormatBit = 15;
  constexpr std::uint64_t kOneHertz = 1 << 20;
  constexpr double kOneDecibel = 1 << 7;
  if (payload.size() < 4) return;
  const std::uint32_t present = load_be32(payload.data());
  std::size_t at = 4 + 4 * static_cast<std::size_t>(std::popcount(present & kFurtherIndicators));
  for (int bit = 30; bit >= kPayloadFormatBit; --bit) {
    if ((present >> bit & 1) == 0) continue;
    const std::size_t bytes = std::size_t{4} * kWords.at(30 - bit);
    if (at + bytes > payload.size()) return;
    const std::uint64_t value = bytes == 8 ? load_be64(&payload[at]) : load_be32(&payload[at]);
    at += bytes;
    const double hertz = static_cast<double>(static_cast<std::int64_t>(value)) / kOneHertz;
    if (bit == kBandwidthBit) bandwidth = hertz;
    if (bit == kFrequencyBit) frequency = hertz;
    if (bit == kFrequencyOffsetBit && (present >> kFrequencyBit & 1) != 0) *frequency += hertz;
    if (bit == kGainBit)
      gain =
          (static_cast<std::int16_t>(value >> 16) + static_cast<std::int16_t>(value)) / kOneDecibel;
    if (bit == kSampleRateBit && hertz > 0) {
      const std::uint64_t common = std::gcd(value, kOneHertz);
      sample_rate = {value / common, kOneHertz / common};
    }
    if (bit == kPayloadFormatBit) payload_format = value >> 32;
  }
}

std::optional<SampleType> Vita49Context::type() const {
  constexpr std::uint32_t kSigned = 0x00;
  constexpr std::uint32_t kHalf = 0x0d;
  constexpr std::uint32_t kSingle = 0x0e;
  constexpr std::uint32_t kUnsigned = 0x10;
  constexpr std::uint32_t kTagsAndRepeats = 0xff0000;
  // Some senders leave the field at zero, which would be one bit.
  const std::uint32_t format = payload_format.value_or(0);
  if (format == 0) return std::nullopt;
  const std::uint32_t bits = (format & 63) + 1;
  const bool is_link_efficient = format >> 31 != 0;
  const bool is_polar = (format >> 29 & 3) > 1;
  if (is_polar || (format & kTagsAndRepeats) != 0 || (format >> 6 & 63) + 1 != bits ||
      (!is_link_efficient && 32 % bits != 0))
    return std::nullopt;
  const std::uint32_t item = format >> 24 & 31;
  if (item == kHalf && bits == 16) return SampleType::fp16;
  if (item == kSingle && bits == 32) return SampleType::fp32;
  if (item != kSigned && item != kUnsigned) return std::nullopt;
  return integer_type(bits,
                      item == kSigned ? SampleKind::signed_integer : SampleKind::unsigned_integer);
}

std::optional<WireType> Vita49Context::wire_type() const {
  if (!type()) return std::nullopt;
  return WireType{*type(), is_complex(), Endianness::network};
}

bool Vita49Context::contradicts(const Vita49Context& other) const {
  const auto differ = [](const auto& a, const auto& b) { return a && b && *a != *b; };
  const auto parts = [](const std::optional<Ratio>& rate) {
    return rate ? std::optional(std::pair(rate->numerator, rate->denominator)) : std::nullopt;
  };
  return differ(parts(sample_rate), parts(other.sample_rate)) ||
         differ(frequency, other.frequency) || differ(bandwidth, other.bandwidth) ||
         differ(gain, other.gain) || differ(payload_format, other.payload_format);
}

}  // namespace gpuwire::detail
