#include <fmt/core.h>

#include "config/names.h"
#include "inspect/frequencies.h"
#include "inspect/proposal.h"
#include "protocols/gvsp/gvsp.h"

namespace gpuwire::detail {
namespace {

void describe_image(const GvspImage& image, Proposal& proposal) {
  const std::optional<SampleType> type = image.sample_type();
  const std::string types =
      type ? data_types_key(name_of(*type),
                            name_of(is_output_type(*type) ? *type : SampleType::uint16))
           : "";
  proposal.keys = {fmt::format("method: {{gvsp: {{frame_bytes: {}{}}}}}", image.bytes,
                               types.empty() ? "" : fmt::format(", height: {}", image.height))};
  proposal.facts = {
      {"Protocol", fmt::format("GigE Vision, with images of {} by {}", image.width, image.height)},
      {"Samples", fmt::format("pixel format {:#010x}{}", image.pixel_format,
                              types.empty() ? ", whose bytes are copied" : "")}};
  if (types.empty()) return;
  proposal.keys.push_back(types);
  proposal.view = {.kind = SampleView::Kind::picture, .rows = image.height};
}

}  // namespace

std::vector<Proposal> propose_gvsp(const KeptPackets& packets) {
  std::optional<GvspImage> image;
  std::map<std::uint64_t, std::map<std::uint32_t, std::uint32_t>>
      blocks;  // The bytes of each packet.
  std::size_t fitting = 0;
  std::size_t ends = 0;
  for (const KeptPacket* packet : packets) {
    const std::span<const std::byte> payload = packet->payload();
    const GvspHeader header = parse_gvsp(payload.data(), payload.size());
    const bool is_leader = header.format == GvspHeader::kLeader;
    if (header.payload_offset == 0 || load8(payload.data()) > 1 || header.format == 0 ||
        header.format > GvspHeader::kPayload || (is_leader != (header.packet_id == 0)))
      continue;
    ++fitting;
    if (const auto found = parse_gvsp_leader(header, payload.data(), payload.size())) image = found;
    if (header.format == GvspHeader::kPayload) {
      blocks[header.block_id][header.packet_id] = payload.size() - header.payload_offset;
    } else {
      ++ends;
    }
  }
  if (!is_nearly_all(fitting, packets.size()) || ends == 0 || blocks.empty()) return {};
  Proposal proposal{.method = "gvsp"};
  if (image) {
    describe_image(*image, proposal);
    return {proposal};
  }
  std::uint64_t longest = 0;
  for (const auto& [id, sizes] : blocks) {
    longest = std::max(longest, std::uint64_t{sizes.rbegin()->first - 1} * sizes.begin()->second +
                                    sizes.rbegin()->second);
  }
  proposal.keys = {fmt::format("method: {{gvsp: {{frame_bytes: {}}}}}", longest)};
  proposal.facts = {{"Protocol", fmt::format("GigE Vision, with blocks of {} bytes", longest)}};
  proposal.doubts = {
      "no leader describes a plain image, so frame_bytes is that of the longest block. "
      "Check it against the camera's PayloadSize"};
  return {proposal};
}

}  // namespace gpuwire::detail
