#pragma once

// The user plane of O-RAN's fronthaul, over eCPRI.

#include "protocols/protocol.h"

namespace gpuwire {

/// In this namespace so that the config's reader finds it by its argument.
constexpr auto names_of(OranDirection) {
  return std::array{"uplink", "downlink"};
}

}  // namespace gpuwire

namespace gpuwire::detail {

constexpr std::uint32_t kOranSubframes = 10;  ///< In a frame.
constexpr std::uint32_t kOranSymbols = 14;    ///< In a slot.

/// The bytes of a resource block of 12 subcarriers.
inline std::uint32_t resource_block_bytes(SampleType type) {
  return 3 * bits_of(type) + (kind_of(type) == SampleKind::block_floating ? 1 : 0);
}

struct OranHeader {
  static constexpr std::uint32_t kBytes = 12;

  bool is_valid = false;
  bool has_samples = false;  ///< Of an ordinary channel. Random access has other subcarriers.
  std::uint32_t eaxc_id = 0;
  std::uint32_t sequence = 0;
  OranDirection direction = OranDirection::uplink;
  std::uint32_t frame = 0;
  std::uint32_t subframe = 0;
  std::uint32_t slot = 0;
  std::uint32_t symbol = 0;
  std::uint32_t end = 0;  ///< Of the message. Ethernet may pad it.
};

/// For one eCPRI message that is no fragment.
inline OranHeader parse_oran(const std::byte* at, std::uint32_t size) {
  constexpr std::uint32_t kRevision1 = 0x10;
  constexpr std::uint32_t kOnlyFragment = 0x80;
  OranHeader header;
  if (size < 4 || (load8(at) & 0xf1) != kRevision1) return header;
  header.end = 4 + load_be16(at + 2);
  header.is_valid = header.end <= size;
  if (!header.is_valid || load8(at + 1) != 0) return header;
  header.is_valid = header.end >= OranHeader::kBytes && load8(at + 7) == kOnlyFragment;
  if (!header.is_valid) return header;
  header.has_samples = (load8(at + 8) & 15) == 0;
  header.eaxc_id = load_be16(at + 4);
  header.sequence = load8(at + 6);
  header.direction = load8(at + 8) >> 7 != 0 ? OranDirection::downlink : OranDirection::uplink;
  header.frame = load8(at + 9);
  header.subframe = load8(at + 10) >> 4;
  header.slot = load_be16(at + 10) >> 6 & 63;
  header.symbol = load8(at + 11) & 63;
  return header;
}

/// Some resource blocks of one symbol.
struct OranSection {
  std::uint32_t symbols_on = 0;  ///< From the message's own symbol.
  std::uint32_t first_block = 0;
  std::uint32_t block_step = 1;
  std::uint32_t blocks = 0;
  std::uint32_t samples_offset = 0;

  std::uint32_t end_block() const { return first_block + (blocks - 1) * block_step + 1; }
};

/// Calls visit() with each section of a message whose samples are of that type. False, perhaps
/// after some calls, if they are not, or if the sections do not fill the message.
template <class Visit>
bool for_each_oran_section(const std::byte* at, const OranHeader& header, SampleType type,
                           bool has_compression_headers, Visit visit) {
  const std::uint32_t block_bytes = resource_block_bytes(type);
  const std::uint32_t compression =
      bits_of(type) % 16 << 4 | (kind_of(type) == SampleKind::block_floating ? 1 : 0);
  OranSection section;
  std::uint32_t start = OranHeader::kBytes;
  do {
    section.samples_offset = start + (has_compression_headers ? 6 : 4);
    if (section.samples_offset > header.end ||
        (has_compression_headers && load8(at + start + 4) != compression))
      return false;
    const std::uint32_t word = load_be32(at + start);
    section.block_step = 1 + (word >> 19 & 1);
    section.symbols_on += word >> 18 & 1;
    section.first_block = word >> 8 & 1023;
    // A count of 0 stands for all of them.
    section.blocks =
        (word & 255) != 0 ? word & 255 : (header.end - section.samples_offset) / block_bytes;
    start = section.samples_offset + section.blocks * block_bytes;
    if (section.blocks == 0 || start > header.end) return false;
    visit(section);
  } while (start != header.end);
  return true;
}

std::unique_ptr<Protocol> make_oran_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_oran_writer(const SentStream& stream);

}  // namespace gpuwire::detail
