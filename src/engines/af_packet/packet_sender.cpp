#include <fmt/core.h>

#include <cstring>
#include <thread>

#include "engines/af_packet/packet_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kRingBytes = std::size_t{2} << 20;
constexpr std::size_t kFramesAtOnce = 64;
constexpr std::size_t kDataAt = TPACKET_ALIGN(sizeof(tpacket2_hdr));
/// How long a driver with a link may refuse a frame before the frame is taken to be at fault.
constexpr Duration kMaxWait = 20ms;

class PacketSender final : public TxEngine {
 public:
  PacketSender(PacketLink& link, std::shared_ptr<FileDescriptor> socket, std::size_t longest)
      : link_(link),
        socket_(std::move(socket)),
        ring_(socket_->get(), PACKET_TX_RING, longest + kWrapHeadroom, kRingBytes, link.name()) {}

  Traits traits() const override { return {.mac = link_.mac()}; }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    std::size_t sent = 0;
    TimePoint stuck_until = kNever;
    while (sent < packets.size()) {
      if (packets[sent].size < kEthernetBytes) return refuse(sent, packets[sent], EINVAL);
      const std::size_t offered = offer(packets.subspan(sent));
      const int code = ::send(ring_.socket(), nullptr, 0, MSG_DONTWAIT) < 0 ? errno : 0;
      const std::size_t taken = withdraw(offered);
      sent += taken;
      if (taken != 0) {
        stuck_until = kNever;
        continue;
      }
      const bool busy = code == 0 || code == EAGAIN || code == EINTR;
      if (!busy && code != ENOBUFS && code != ENETDOWN) return refuse(sent, packets[sent], code);
      if (gives_up(dispatch)) break;
      if (stuck_until == kNever) stuck_until = deadline_after(kMaxWait);
      if (busy || Clock::now() < stuck_until) {
        std::this_thread::sleep_for(10us);
      } else if (code == ENOBUFS && link_.is_running()) {
        return refuse(sent, packets[sent], code);
      } else {
        waited_ = true;
        stuck_until = kNever;
      }
    }
    return sent;
  }

  void explain(Diagnostics& diagnostics) override {
    if (waited_)
      diagnostics.warn(fmt::format("interface '{}': sending waited for the link of {}",
                                   link_.name(), link_.device()));
    if (refusal_ == 0) return;
    diagnostics.warn(fmt::format(
        "interface '{}' could not send a frame of {} bytes on {}, whose MTU is {}: {}",
        link_.name(), refused_bytes_, link_.device(), link_.mtu(), describe_errno(refusal_)));
  }

 private:
  /// Copies packets into the frames that are free, and returns how many.
  std::size_t offer(std::span<const Packet> packets) {
    const std::size_t most = std::min({packets.size(), kFramesAtOnce, ring_.frames() - 1});
    std::size_t count = 0;
    for (; count < most && packets[count].size >= kEthernetBytes &&
           ring_.status(next_ + count) == TP_STATUS_AVAILABLE;
         ++count) {
      tpacket2_hdr& frame = ring_.frame(next_ + count);
      std::memcpy(reinterpret_cast<std::byte*>(&frame) + kDataAt, packets[count].data,
                  packets[count].size);
      frame.tp_len = packets[count].size;
      ring_.set_status(next_ + count, TP_STATUS_SEND_REQUEST);
    }
    return count;
  }

  /// Takes back the frames that the kernel stopped before, and returns how many it took.
  std::size_t withdraw(std::size_t offered) {
    std::size_t taken = 0;
    while (taken < offered &&
           (ring_.status(next_ + taken) & (TP_STATUS_SEND_REQUEST | TP_STATUS_WRONG_FORMAT)) == 0)
      ++taken;
    for (std::size_t i = taken; i < offered; ++i) ring_.set_status(next_ + i, TP_STATUS_AVAILABLE);
    next_ += taken;
    return taken;
  }

  std::size_t refuse(std::size_t sent, const Packet& packet, int code) {
    refusal_ = code;
    refused_bytes_ = packet.size;
    return sent;
  }

  PacketLink& link_;
  std::shared_ptr<FileDescriptor> socket_;
  PacketRing ring_;
  std::uint64_t next_ = 0;  ///< The frame that the kernel looks at next.
  int refusal_ = 0;
  std::uint32_t refused_bytes_ = 0;
  bool waited_ = false;
};

}  // namespace

std::unique_ptr<TxEngine> make_packet_sender(PacketLink& link,
                                             std::shared_ptr<FileDescriptor> socket,
                                             std::size_t longest) {
  return std::make_unique<PacketSender>(link, std::move(socket), longest);
}

}  // namespace gpuwire::detail
