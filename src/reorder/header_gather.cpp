#include "reorder/header_gather.h"

#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {

HeaderGather::HeaderGather(int gpu, PacketReader& reader)
    : reader_(reader),
      stride_(round_up(std::max(reader.header_bytes(), 1U), 16U)),
      piece_(std::min<std::size_t>(8192, (std::size_t{2} << 20) / stride_)),
      datagrams_(2 * piece_ * sizeof(Datagram), {MemoryKind::host_pinned, gpu}),
      headers_(2 * piece_ * stride_, {MemoryKind::host_pinned, gpu}) {}

void HeaderGather::read(std::span<const Packet> packets, const ArrivalTimes& times) {
  // The GPU gathers the next piece while the protocol reads this one.
  const std::size_t pieces = ceil_div(packets.size(), piece_);
  const auto datagrams_of = [&](std::size_t piece) {
    return datagrams_.as<Datagram>().subspan(piece % 2 * piece_,
                                             std::min(piece_, packets.size() - piece * piece_));
  };
  const auto gather = [&](std::size_t piece) {
    if (piece == pieces) return;
    const std::span<Datagram> datagrams = datagrams_of(piece);
    launch_gather(reader_.from_udp_payload(), packets.data() + piece * piece_,
                  static_cast<std::uint32_t>(datagrams.size()), datagrams.data(),
                  headers_.data() + piece % 2 * piece_ * stride_, stride_,
                  reader_.header_bytes_of_long(), stream_.get());
    gathered_[piece % 2].record(stream_.get());
  };
  gather(0);
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    gather(piece + 1);
    gathered_[piece % 2].wait();
    for (std::size_t i = piece * piece_; Datagram & datagram : datagrams_of(piece))
      datagram.arrival_ns = times[i++];
    reader_.read(datagrams_of(piece));
  }
}

}  // namespace gpuwire::detail
