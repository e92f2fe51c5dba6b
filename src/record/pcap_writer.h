#pragma once

#include <map>
#include <tuple>

#include "record/block_writer.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {

/// Lays packets out as a pcap file of Ethernet frames with nanosecond stamps. libpcap's own writer
/// goes through stdio, which cannot do direct I/O or tell where a record ends.
class PcapWriter {
 public:
  /// Writes the file's header.
  explicit PcapWriter(BlockWriter& out);

  /// `origin` is needed unless the packet is an Ethernet frame.
  void write(std::span<const std::byte> packet, Framing framing, const ChunkPool::Label& label,
             const ChunkPool::Origin* origin);

 private:
  void write_frame(std::span<const std::byte> headers, std::span<const std::byte> rest,
                   std::int64_t time_ns);
  std::uint32_t& sequence_of(const FlowKey& key, std::uint32_t connection);

  BlockWriter& out_;
  std::map<std::tuple<std::uint32_t, std::uint16_t, std::uint16_t>, std::uint32_t> sequences_;
};

}  // namespace gpuwire::detail
