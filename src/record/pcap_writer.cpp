#include "record/pcap_writer.h"

#include "packet/frame_builder.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kNanosecondMagic = 0xa1b23c4d;
constexpr std::uint32_t kSnapshotLength = 262144;
constexpr std::uint32_t kLinkEthernet = 1;
constexpr std::size_t kMostConnections = 65536;

// Both are in this machine's byte order, which the magic number tells.
struct FileHeader {
  std::uint32_t magic = kNanosecondMagic;
  std::array<std::uint16_t, 2> version{2, 4};
  std::array<std::uint32_t, 2> reserved{};
  std::uint32_t snapshot_length = kSnapshotLength;
  std::uint32_t link_type = kLinkEthernet;
};

struct RecordHeader {
  std::uint32_t seconds;
  std::uint32_t nanoseconds;
  std::uint32_t captured_length;
  std::uint32_t length;
};

}  // namespace

PcapWriter::PcapWriter(BlockWriter& out) : out_(out) {
  const FileHeader header;
  out_.append(std::as_bytes(std::span(&header, 1)));
  out_.end_record(false);
  out_.flush();
}

void PcapWriter::write_frame(std::span<const std::byte> headers, std::span<const std::byte> rest,
                             std::int64_t time_ns) {
  const auto length = static_cast<std::uint32_t>(headers.size() + rest.size());
  const auto time = static_cast<std::uint64_t>(time_ns);
  const RecordHeader header{static_cast<std::uint32_t>(time / 1'000'000'000),
                            static_cast<std::uint32_t>(time % 1'000'000'000), length, length};
  out_.append(std::as_bytes(std::span(&header, 1)));
  out_.append(headers);
  out_.append(rest);
}

std::uint32_t& PcapWriter::sequence_of(const FlowKey& key, std::uint32_t connection) {
  if (sequences_.size() == kMostConnections) sequences_.erase(sequences_.begin());  // The oldest.
  return sequences_[{connection, key.src_port, key.dst_port}];
}

void PcapWriter::write(std::span<const std::byte> packet, Framing framing,
                       const ChunkPool::Label& label, const ChunkPool::Origin* origin) {
  std::array<std::byte, kMostSynthesizedHeaderBytes> headers{};
  if (framing == Framing::ethernet) {
    write_frame({}, packet, label.time_ns);
  } else if (!origin->key.has_ports) {
    // A capture without Ethernet headers gives such a packet from its network layer on.
    store_be16(&headers[2 * kMacBytes], origin->key.ether_type);
    write_frame(std::span(headers).first(kEthernetBytes), packet, label.time_ns);
  } else {
    std::uint32_t unused = 0;
    std::uint32_t& sequence =
        label.connection != 0 ? sequence_of(origin->key, label.connection) : unused;
    do {
      const auto payload = packet.first(std::min(packet.size(), longest_payload(origin->key)));
      const std::size_t length =
          synthesize_headers(origin->key, origin->ipv6.data(), sequence, payload, headers.data());
      write_frame(std::span(headers).first(length), payload, label.time_ns);
      sequence += payload.size();
      packet = packet.subspan(payload.size());
    } while (!packet.empty());
  }
  out_.end_record();
}

}  // namespace gpuwire::detail
