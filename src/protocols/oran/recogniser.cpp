#include <fmt/format.h>

#include <bit>

#include "config/names.h"
#include "inspect/frequencies.h"
#include "inspect/proposal.h"
#include "protocols/oran/oran.h"

namespace gpuwire::detail {
namespace {

struct OranMessage {
  const std::byte* at;
  OranHeader header;
};

/// The resource blocks that they reach to, if nearly all have samples of that type. Otherwise 0.
std::uint32_t count_blocks(const std::vector<OranMessage>& messages, SampleType type) {
  constexpr std::uint32_t kMostBlocks = 275;
  std::size_t fitting = 0;
  std::uint32_t blocks = 0;
  for (const OranMessage& message : messages) {
    for (const bool with_headers : {false, true}) {
      std::uint32_t end = 0;
      const auto note = [&](const OranSection& section) {
        end = std::max(end, section.end_block());
      };
      if (!for_each_oran_section(message.at, message.header, type, with_headers, note) ||
          end > kMostBlocks)
        continue;
      blocks = std::max(blocks, end);
      ++fitting;
      break;
    }
  }
  return is_nearly_all(fitting, messages.size()) ? blocks : 0;
}

}  // namespace

std::vector<Proposal> propose_oran(const KeptPackets& packets) {
  std::vector<OranMessage> messages;
  std::map<std::uint64_t, std::uint64_t> by_direction;
  std::size_t valid = 0;
  for (const KeptPacket* packet : packets) {
    const std::span<const std::byte> payload = packet->payload();
    const OranHeader header = parse_oran(payload.data(), payload.size());
    valid += header.is_valid ? 1 : 0;
    if (!header.has_samples) continue;
    messages.push_back({payload.data(), header});
    by_direction[static_cast<std::uint64_t>(header.direction)] += header.end;
  }
  if (!is_nearly_all(valid, packets.size()) || messages.empty()) return {};
  const auto direction = static_cast<OranDirection>(most_frequent(by_direction));
  std::erase_if(messages,
                [&](const OranMessage& each) { return each.header.direction != direction; });
  std::map<std::uint64_t, std::uint64_t> ids;
  std::map<std::uint64_t, std::uint64_t> subframes;
  std::uint32_t slots = 1;
  for (const OranMessage& message : messages) {
    ++ids[message.header.eaxc_id];
    ++subframes[message.header.subframe];
    slots = std::max(slots, std::bit_ceil(message.header.slot + 1));
  }
  const std::vector<std::uint64_t> listed = regular_keys(ids);

  using enum SampleType;
  for (const SampleType type :
       {bfp9, bfp14, bfp12, bfp8, int16, bfp16, bfp10, bfp11, bfp13, bfp15}) {
    const std::uint32_t blocks = count_blocks(messages, type);
    if (blocks == 0) continue;
    Proposal proposal{
        .method = "oran",
        .keys = {fmt::format("method: {{oran: {{eaxc_ids: [{:#x}], resource_blocks: {}, "
                             "subcarrier_spacing: {}, direction: {}}}}}",
                             fmt::join(listed, ", "), blocks, 15 * slots, name_of(direction)),
                 data_types_key(name_of(type), "fp32", ", complex: true")},
        .facts = {
            {"Protocol", fmt::format("O-RAN {}, at {} kHz, with eAxC ids {:#x}", name_of(direction),
                                     15 * slots, fmt::join(listed, ", "))},
            {"Samples", fmt::format("{}, in {} resource blocks", name_of(type), blocks)}}};
    if (subframes.size() < 2)
      proposal.doubts.emplace_back("no subframe ends in the capture, so check subcarrier_spacing");
    if (by_direction.size() > 1)
      proposal.facts.emplace_back("Other",
                                  "change direction to read the packets that go the other way");
    return {proposal};
  }
  return {};
}

}  // namespace gpuwire::detail
