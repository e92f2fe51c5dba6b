#include <fmt/format.h>

#include "config/names.h"
#include "config/numbers.h"
#include "config/sample_types.h"
#include "inspect/frequencies.h"
#include "inspect/proposal.h"
#include "protocols/vita49/context.h"
#include "protocols/vita49/vita49.h"

namespace gpuwire::detail {
namespace {

Proposal vita49_proposal(const std::vector<std::uint64_t>& ids, bool lists_ids, bool is_difi,
                         const Vita49Context& context, bool with_rate) {
  Proposal proposal{.method = "vita49"};
  const auto type = context.type();
  std::vector<std::string> keys;
  if (lists_ids) keys.push_back(fmt::format("stream_ids: [{:#x}]", fmt::join(ids, ", ")));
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
  const bool is_complex = context.is_complex();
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
  bool has_extension_data = false;
  for (const KeptPacket* packet : packets) {
    const std::span<const std::byte> payload = packet->payload();
    const Vita49Header header = parse_vita49(payload.data(), payload.size());
    if (!header.is_valid) continue;
    ++valid;
    if (header.type == Vita49Header::kContextType)
      contexts[header.stream_id].update(payload.subspan(header.payload_offset));
    if (!header.has_samples() && !header.has_extension_data()) continue;
    has_extension_data |= header.has_extension_data();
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
        vita49_proposal(ids, ids.size() > 1 || has_extension_data, data.is_difi, context,
                        with_rate && data.fraction_kind != Vita49Header::Fraction::none));
    proposal.samples_offset = data.payload_offset;
  }
  return proposals;
}

}  // namespace gpuwire::detail
