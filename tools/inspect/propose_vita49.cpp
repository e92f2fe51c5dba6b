#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "config/names.h"
#include "config/numbers.h"
#include "config/sample_types.h"
#include "inspect/proposal.h"
#include "inspect/tally.h"
#include "protocols/vita49.h"

namespace gpuwire::detail {
namespace {

/// What a context packet says of its stream's samples.
struct Vita49Context {
  std::optional<Ratio> sample_rate;
  std::optional<std::uint32_t> payload_format;  ///< Its first word.
};

void read_context(std::span<const std::byte> fields, Vita49Context& context) {
  // The words of the fields that bits 30 to 15 of the first indicator word announce.
  constexpr std::array kWords{1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2};
  constexpr std::uint32_t kFurtherIndicators = 0x8e;
  constexpr int kSampleRateBit = 21;
  constexpr int kPayloadFormatBit = 15;
  constexpr std::uint64_t kOneHertz = 1 << 20;
  if (fields.size() < 4) return;
  const std::uint32_t present = load_be32(fields.data());
  std::size_t at = 4 + 4 * static_cast<std::size_t>(std::popcount(present & kFurtherIndicators));
  for (int bit = 30; bit >= kPayloadFormatBit && at + 8 <= fields.size(); --bit) {
    if ((present >> bit & 1) == 0) continue;
    const std::uint64_t value = load_be64(&fields[at]);
    const std::uint64_t common = std::gcd(value, kOneHertz);
    if (bit == kSampleRateBit && value != 0)
      context.sample_rate = {value / common, kOneHertz / common};
    if (bit == kPayloadFormatBit) context.payload_format = value >> 32;
    at += std::size_t{4} * kWords.at(30 - bit);
  }
}

/// Empty for a format that no sample type describes.
std::optional<SampleType> type_of_format(std::uint32_t format) {
  constexpr std::uint32_t kSigned = 0x00;
  constexpr std::uint32_t kHalf = 0x0d;
  constexpr std::uint32_t kSingle = 0x0e;
  constexpr std::uint32_t kUnsigned = 0x10;
  constexpr std::uint32_t kTagsAndRepeats = 0xff0000;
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

Proposal vita49_proposal(const std::vector<std::uint64_t>& ids, bool is_difi,
                         const Vita49Context& context, bool with_rate) {
  Proposal proposal{.method = "vita49"};
  const auto type = context.payload_format ? type_of_format(*context.payload_format) : std::nullopt;
  std::vector<std::string> keys;
  if (ids.size() > 1) keys.push_back(fmt::format("stream_ids: [{:#x}]", fmt::join(ids, ", ")));
  if (with_rate && type && context.sample_rate)
    keys.push_back("sample_rate: " + format_ratio(*context.sample_rate));
  proposal.keys = {fmt::format("method: {{vita49: {{{}}}}}", fmt::join(keys, ", "))};
  proposal.facts = {
      {"Protocol", fmt::format("VITA 49{}, with stream id{} {:#x}", is_difi ? " (DIFI)" : "",
                               ids.size() > 1 ? "s" : "", fmt::join(ids, ", "))}};
  if (!type) {
    proposal.facts.emplace_back(
        "Samples", "no context packet gives a type that can be converted, so bytes are copied");
    return proposal;
  }
  const bool is_complex = (*context.payload_format >> 29 & 1) != 0;
  const double rate = context.sample_rate ? to_double(*context.sample_rate) : 0;
  proposal.keys.push_back(
      data_types_key(name_of(*type), "fp32", is_complex ? ", complex: true" : ""));
  proposal.facts.emplace_back(
      "Samples",
      fmt::format("{} {}{}, as the context packets say", is_complex ? "complex" : "real",
                  name_of(*type), rate > 0 ? fmt::format(" at {:.9g} MS/s", rate / 1e6) : ""));
  proposal.view = {.kind = SampleView::Kind::spectrum, .sample_rate = rate};
  return proposal;
}

}  // namespace

std::vector<Proposal> propose_vita49(const KeptPackets& packets) {
  std::map<std::uint64_t, std::uint64_t> bytes_by_id;
  std::map<std::uint64_t, Vita49Context> contexts;
  std::map<std::uint64_t, std::uint32_t> last_counts;
  std::size_t valid = 0;
  std::size_t pairs = 0;
  std::size_t counted = 0;
  Vita49Header data;
  for (const KeptPacket* packet : packets) {
    const std::span<const std::byte> payload = packet->payload();
    const Vita49Header header = parse_vita49(payload.data(), payload.size());
    if (!header.is_valid) continue;
    ++valid;
    if (header.type == Vita49Header::kContextType)
      read_context(payload.subspan(header.payload_offset), contexts[header.stream_id]);
    if (!header.has_samples()) continue;
    data = header;
    bytes_by_id[header.stream_id] += header.payload_bytes;
    const auto [last, is_first] = last_counts.try_emplace(header.stream_id, header.count);
    pairs += is_first ? 0 : 1;
    counted += std::exchange(last->second, header.count) != header.count ? 1 : 0;
  }
  if (!is_nearly_all(valid, packets.size()) || pairs == 0 || 2 * counted < pairs) return {};
  const std::vector<std::uint64_t> ids = regular_keys(bytes_by_id);
  // A stream's context has the stream's id. Some senders give it one of its own.
  const Vita49Context context =
      contexts.size() == 1 ? contexts.begin()->second : contexts[most_frequent(bytes_by_id)];
  std::vector<Proposal> proposals;
  for (const bool with_rate : {true, false}) {
    Proposal& proposal = proposals.emplace_back(
        vita49_proposal(ids, data.is_difi, context,
                        with_rate && data.fraction_kind != Vita49Header::Fraction::none));
    proposal.samples_offset = data.payload_offset;
  }
  return proposals;
}

}  // namespace gpuwire::detail
