// The ring is of version 2, which hands over each frame as it comes. Version 3 packs them better,
// but holds a block back for a millisecond or more.

#include <fmt/core.h>
#include <poll.h>

#include <cstring>

#include "engines/af_packet/packet_link.h"
#include "packet/checksum.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kViewsAtOnce = 256;
constexpr std::size_t kMostRingBytes = std::size_t{128} << 20;

/// struct virtio_net_hdr, whose own header is not valid C++. It lies just before the frame.
struct OffloadHeader {
  static constexpr std::uint8_t kNeedsChecksum = 1;
  std::uint8_t flags;
  std::uint8_t gso_type;
  std::uint16_t header_bytes;
  std::uint16_t gso_size;
  std::uint16_t checksum_start;
  std::uint16_t checksum_offset;
};

/// A frame from this host's own stack, as over veth, lacks the checksum that a NIC would add.
void finish_offload(std::span<std::byte> frame) {
  OffloadHeader header{};
  std::memcpy(&header, frame.data() - sizeof header, sizeof header);
  const std::size_t at = std::size_t{header.checksum_start} + header.checksum_offset;
  if ((header.flags & OffloadHeader::kNeedsChecksum) == 0 || at + 2 > frame.size()) return;
  store_be16(&frame[at], finish_checksum(add_words(frame.subspan(header.checksum_start))));
}

int with_offload_headers(int socket) {
  if (set_option(socket, SOL_PACKET, PACKET_VNET_HDR, 1)) return socket;
  throw Error(Layer::system, "a packet socket refused PACKET_VNET_HDR: " + describe_errno(),
              "Use Linux 4.6 or later.");
}

class PacketReceiver final : public RxEngine {
 public:
  PacketReceiver(PacketLink& link, int socket, const NetworkLink::Source& source)
      : link_(link),
        // Frames have room for a jumbo if the MTU allows it, for the sake of queues that come
        // later.
        ring_(with_offload_headers(socket), PACKET_RX_RING,
              std::min(link.mtu(), std::max(source.longest, kJumboBytes)) + kWrapHeadroom,
              std::min(source.buffer_bytes, kMostRingBytes), link.name()) {
    views_.reserve(kViewsAtOnce);
  }

  Traits traits() const override {
    return {.time_source = std::max(link_.timestamps().source(), TimeSource::kernel)};
  }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint deadline) override {
    release();
    while ((ring_.status(next_) & TP_STATUS_USER) == 0) {
      if (deadline == kAtOnce || Clock::now() >= deadline) return {.packets = {}, .drained = true};
      if ((await(ring_.socket(), POLLIN, deadline) & POLLERR) != 0) clear_error();
    }
    const std::size_t most = std::min(kViewsAtOnce, ring_.frames() / 2);
    for (; views_.size() < most && (ring_.status(next_) & TP_STATUS_USER) != 0; ++next_)
      views_.push_back(describe(ring_.frame(next_)));
    return {views_, views_.size() < most};
  }

  void release() override {
    for (std::uint64_t frame = next_ - views_.size(); frame < next_; ++frame)
      ring_.set_status(frame, TP_STATUS_KERNEL);
    views_.clear();
  }

  std::uint64_t kernel_drops() override {
    tpacket_stats since_last{};
    socklen_t length = sizeof since_last;
    getsockopt(ring_.socket(), SOL_PACKET, PACKET_STATISTICS, &since_last, &length);
    return drops_ += since_last.tp_drops;
  }

  bool is_nearly_full() const override {
    return (ring_.status(next_ - views_.size() + ring_.frames() / 4 * 3) & TP_STATUS_USER) != 0;
  }

  void explain(Diagnostics& diagnostics) override {
    clear_error();
    if (went_down_)
      diagnostics.warn(
          fmt::format("interface '{}': {} was down for a time", link_.name(), link_.device()));
    if (saw_train_) {
      diagnostics.warn(
          fmt::format("interface '{}' got packets that GSO or GRO had joined, which count as one; "
                      "turn those off, as in: ethtool -K {} gro off",
                      link_.name(), link_.device()));
    }
  }

 private:
  /// The kernel resumes by itself when the link is back.
  void clear_error() {
    if (take_error(ring_.socket()) == ENETDOWN) went_down_ = true;
  }

  PacketView describe(tpacket2_hdr& header) {
    std::span frame(reinterpret_cast<std::byte*>(&header) + header.tp_mac, header.tp_snaplen);
    const std::uint32_t missing = header.tp_len - header.tp_snaplen;
    saw_train_ = saw_train_ || load8(frame.data() - sizeof(OffloadHeader) +
                                     offsetof(OffloadHeader, gso_type)) != 0;
    if (missing == 0) finish_offload(frame);
    if ((header.tp_status & TP_STATUS_VLAN_VALID) != 0) {
      // The kernel has taken the outer tag out. It goes back over the end of the offload header.
      const bool typed = (header.tp_status & TP_STATUS_VLAN_TPID_VALID) != 0;
      frame = push_vlan(frame, (typed ? header.tp_vlan_tpid : 0x8100U) << 16 | header.tp_vlan_tci);
    }
    const auto size = static_cast<std::uint32_t>(frame.size());
    PacketView view = view_of_frame(frame.data(), size, parse_ethernet(frame.data(), size));
    view.missing = missing;
    // A frame that GRO has joined, or that this host has sent, has one of these too.
    const bool is_vouched_for =
        (header.tp_status & (TP_STATUS_CSUM_VALID | TP_STATUS_CSUMNOTREADY)) != 0;
    verify_checksums(view, is_vouched_for ? ChecksumReport::good : ChecksumReport::unchecked);
    view.time_ns = to_ns(header.tp_sec, header.tp_nsec);
    view.time_source =
        (header.tp_status & TP_STATUS_TS_RAW_HARDWARE) != 0 ? TimeSource::nic : TimeSource::kernel;
    return view;
  }

  PacketLink& link_;
  PacketRing ring_;
  std::vector<PacketView> views_;
  std::uint64_t next_ = 0;
  std::uint64_t drops_ = 0;
  bool went_down_ = false;
  bool saw_train_ = false;
};

}  // namespace

std::unique_ptr<RxEngine> make_packet_receiver(PacketLink& link, int socket,
                                               const NetworkLink::Source& source) {
  return std::make_unique<PacketReceiver>(link, socket, source);
}

}  // namespace gpuwire::detail
