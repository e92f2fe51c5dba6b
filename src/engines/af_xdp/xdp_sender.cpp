
#include <cstring>
#include <thread>

#include "engines/af_xdp/socket.h"
#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

/// What the kernel takes in one call, when it copies.
constexpr std::size_t kAtOneKick = 32;
constexpr Duration kTimeToLeave = 200ms;

class XdpSender final : public TxEngine {
 public:
  XdpSender(XdpSocket& socket, std::string interface, const MacAddress& mac, std::size_t mtu)
      : socket_(socket), interface_(std::move(interface)), mac_(mac), limit_(mtu) {}

  Traits traits() const override { return {.mac = mac_}; }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    packets = limit_.admit(packets, packets.size());
    const std::scoped_lock turn(socket_.turn);
    std::size_t sent = 0;
    while (sent < packets.size()) {
      const std::size_t before = sent;
      while (!is_down_ && sent < std::min(packets.size(), before + kAtOneKick) &&
             offer(packets[sent]))
        ++sent;
      kick();
      if (sent != before) continue;
      if (gives_up(dispatch)) break;
      std::this_thread::sleep_for(is_down_ ? 1ms : 10us);
    }
    // Nothing else would push out what is still in the ring.
    while (!is_handed_over() && !gives_up(dispatch)) {
      if (is_down_) std::this_thread::sleep_for(1ms);
      kick();
    }
    return sent;
  }

  void close() override {
    const std::scoped_lock turn(socket_.turn);
    for (const TimePoint end = deadline_after(kTimeToLeave);
         socket_.completed != socket_.submitted && Clock::now() < end; kick())
      std::this_thread::sleep_for(100us);
  }

  void explain(Diagnostics& diagnostics) override {
    limit_.explain(interface_, diagnostics);
    const std::string& device = socket_.spec.device;
    if (waited_)
      diagnostics.warn(
          fmt::format("interface '{}': sending waited for the link of {}", interface_, device));
    if (dropped_ == 0) return;
    diagnostics.warn(
        fmt::format("interface '{}': the driver of {} dropped {} frames that count as sent",
                    interface_, device, dropped_));
  }

 private:
  /// Copies a packet into free frames, if there are enough.
  bool offer(const Packet& packet) {
    const std::uint32_t parts = ceil_div(packet.size, XdpSocket::kFrameBytes);
    std::uint32_t place = 0;
    if (socket_.submitted - socket_.completed + parts > socket_.sending() ||
        xsk_ring_prod__reserve(&socket_.leaving, parts, &place) == 0)
      return false;
    for (std::uint32_t at = 0; at < packet.size; at += XdpSocket::kFrameBytes) {
      const std::uint64_t frame = socket_.spec.receiving + socket_.submitted++ % socket_.sending();
      const std::uint32_t bytes = std::min(packet.size - at, XdpSocket::kFrameBytes);
      std::memcpy(&socket_.spec.frames[frame * XdpSocket::kFrameBytes], packet.data + at, bytes);
      *xsk_ring_prod__tx_desc(&socket_.leaving, place++) = {
          frame * XdpSocket::kFrameBytes, bytes,
          at + bytes < packet.size ? XdpSocket::kContinues : 0};
    }
    xsk_ring_prod__submit(&socket_.leaving, parts);
    return true;
  }

  /// A driver that does not copy goes on by itself, until it asks to be woken.
  bool is_handed_over() {
    return xsk_prod_nb_free(&socket_.leaving, socket_.sending()) == socket_.sending() ||
           xsk_ring_prod__needs_wakeup(&socket_.leaving) == 0;
  }

  void kick() {
    // A link without a carrier would drop each frame that it is given.
    if (is_down_ && !is_running()) return;
    const bool failed = xsk_ring_prod__needs_wakeup(&socket_.leaving) != 0 &&
                        sendto(socket_.fd, nullptr, 0, MSG_DONTWAIT, nullptr, 0) < 0;
    const int code = failed ? errno : 0;
    dropped_ += code == EBUSY ? 1 : 0;
    is_down_ = code == ENETDOWN || (code == EBUSY && !is_running());
    waited_ |= is_down_;
    if (code != 0 && code != EBUSY && code != ENETDOWN && code != EAGAIN && code != ENOBUFS &&
        code != EINTR) {
      throw Error(Layer::device,
                  fmt::format("cannot send on {}: {}", socket_.spec.device, describe_errno(code)),
                  "Check that the network interface is still there.");
    }
    std::uint32_t first = 0;
    const std::uint32_t back = xsk_ring_cons__peek(&socket_.left, socket_.sending(), &first);
    if (back != 0) xsk_ring_cons__release(&socket_.left, back);
    socket_.completed += back;
  }

  bool is_running() const { return is_device_running(socket_.spec.device); }

  XdpSocket& socket_;
  const std::string interface_;
  const MacAddress mac_;
  FrameLimit limit_;
  bool is_down_ = !is_running();
  bool waited_ = false;
  std::uint64_t dropped_ = 0;
};

}  // namespace

std::unique_ptr<TxEngine> make_xdp_sender(XdpSocket& socket, std::string interface,
                                          const MacAddress& mac, std::size_t mtu) {
  return std::make_unique<XdpSender>(socket, std::move(interface), mac, mtu);
}

}  // namespace gpuwire::detail
