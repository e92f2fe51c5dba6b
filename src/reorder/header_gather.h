#pragma once

#include <array>
#include <span>

#include "reorder/packet_reader.h"

namespace gpuwire::detail {

/// Feeds a protocol from packets in device memory. A kernel copies their headers to the host, and
/// their samples stay where they are.
class HeaderGather {
 public:
  HeaderGather(int gpu, PacketReader& reader);

  void read(std::span<const Packet> packets, const ArrivalTimes& times);

 private:
  PacketReader& reader_;
  std::uint32_t stride_;
  std::size_t piece_;  ///< Packets that one kernel reads.
  Buffer datagrams_;
  Buffer headers_;
  std::array<GpuEvent, 2> gathered_;
  GpuStream stream_;
};

}  // namespace gpuwire::detail
