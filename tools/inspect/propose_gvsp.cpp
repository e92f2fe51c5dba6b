#include <fmt/core.h>

#include "inspect/proposal.h"
#include "inspect/tally.h"
#include "protocols/gvsp.h"

namespace gpuwire::detail {
namespace {

/// The key for a GenICam pixel format; empty if no sample type describes it.
std::string pixel_types_key(std::uint32_t format) {
  constexpr std::uint32_t kSignedMono8 = 0x01080002;
  const std::uint32_t bits = format >> 16 & 0xff;
  const std::uint32_t id = format & 0xffff;
  const bool has_one_value = format >> 24 == 1;
  if (format == kSignedMono8) return data_types_key("int8", "int8");
  if (bits == 8 || (!has_one_value && id >= 0x14 && id <= 0x17))
    return data_types_key("uint8", "uint8");
  if (has_one_value ? bits == 16 : bits == 48) return data_types_key("uint16", "uint16");
  // The older formats whose names end in "Packed": Mono, and the four Bayer patterns.
  if (has_one_value && bits == 12 && (id == 0x04 || (id >= 0x26 && id <= 0x29)))
    return data_types_key("mono10packed", "uint16");
  if (has_one_value && bits == 12 && (id == 0x06 || (id >= 0x2a && id <= 0x2d)))
    return data_types_key("mono12packed", "uint16");
  // Those whose names end in "p".
  if (has_one_value && (bits == 10 || bits == 12) && id >= 0x46 && id <= 0x59)
    return data_types_key(fmt::format("uint{}", bits), "uint16");
  return "";
}

void describe_image(const GvspImage& image, Proposal& proposal) {
  const std::uint64_t pixels = std::uint64_t{image.width} * image.height;
  const bool is_padded = image.bytes * 8 != pixels * (image.pixel_format >> 16 & 0xff);
  const std::string types = is_padded ? "" : pixel_types_key(image.pixel_format);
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
