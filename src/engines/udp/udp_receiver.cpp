// The kernel hands over single datagrams, or with GRO trains of up to 64 KiB, and which comes next
// cannot be known. So each message gets a head in the queue's memory and an overflow in scratch
// memory. Single datagrams are taken many to a call, a slot each; trains one to a call, end to end.
// A wrong guess costs a copy, never a packet.

#include <fmt/core.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "engines/udp/udp_link.h"
#include "memory/buffer.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMessages = 64;
constexpr std::size_t kLongestMessage = 65536;
constexpr std::size_t kLongestTrain = 128;  // In datagrams.
constexpr std::size_t kTrainsAtOnce = 16;
/// Single datagrams in a row before it stops expecting trains.
constexpr int kTrainMemory = 8;
constexpr Duration kSpin = 100us;

class UdpReceiver final : public RxEngine {
 public:
  UdpReceiver(std::shared_ptr<UdpLink> link, std::size_t socket, bool spin)
      : link_(std::move(link)),
        socket_(link_->socket(socket)),
        spin_(spin),
        scratch_(kMessages * kLongestMessage, {.prefault = false}) {
    views_.reserve(kMessages * kLongestTrain);
  }

  Received receive(const Landing& landing, TimePoint deadline) override {
    views_.clear();
    const TimePoint spin_end = spin_ ? deadline_after(kSpin) : TimePoint{};
    for (;;) {
      const bool drained = expect_trains_ > 0 ? take_trains(landing.space) : take_singles(landing);
      if (!views_.empty()) return {views_, drained};
      const TimePoint now = Clock::now();
      if (now >= deadline) return {.packets = {}, .drained = true};
      if (now < spin_end) continue;
      pollfd readable{socket_, POLLIN, 0};
      const timespec left = time_left(deadline);
      ppoll(&readable, 1, &left, nullptr);
    }
  }

  std::uint64_t kernel_drops() override {
    std::array<std::uint32_t, SK_MEMINFO_VARS> info{};
    socklen_t length = sizeof info;
    drops_known_ = getsockopt(socket_, SOL_SOCKET, SO_MEMINFO, info.data(), &length) == 0;
    // The kernel's count is 32 bits wide.
    if (drops_known_) drops_ += info[SK_MEMINFO_DROPS] - static_cast<std::uint32_t>(drops_);
    return drops_;
  }

  void close(Notes& notes) override {
    if (!drops_known_) {
      notes.warn(
          fmt::format("interface '{}': this kernel does not report its drops", link_->name()));
    } else if (drops_ != 0 && saw_trains_) {
      notes.warn(fmt::format(
          "interface '{}': the kernel counts a dropped GRO train as one drop, so more packets were "
          "lost than it says; socket_config.gro: false gives exact counts",
          link_->name()));
    }
  }

 private:
  struct Slot {
    SocketAddress from{};
    std::array<iovec, 2> parts{};
    alignas(cmsghdr)
        std::array<char, CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(in_pktinfo))> control{};
  };

  std::byte* scratch(std::size_t index) const { return scratch_.data() + index * kLongestMessage; }

  void prepare(std::size_t index, std::span<std::byte> head) {
    head = head.first(std::min(head.size(), kLongestMessage));
    Slot& slot = slots_[index];
    slot.parts = {iovec{head.data(), head.size()},
                  iovec{scratch(index) + head.size(), kLongestMessage - head.size()}};
    msghdr& header = messages_[index].msg_hdr;
    header.msg_name = &slot.from;
    header.msg_namelen = sizeof slot.from;
    header.msg_iov = slot.parts.data();
    header.msg_iovlen = slot.parts.size();
    header.msg_control = slot.control.data();
    header.msg_controllen = slot.control.size();
  }

  std::size_t fetch(std::size_t count) {
    const int got = recvmmsg(socket_, messages_.data(), static_cast<unsigned>(count), 0, nullptr);
    if (got >= 0) return got;
    if (errno == EAGAIN || errno == EINTR || errno == ENOMEM) return 0;
    throw Error(Layer::system,
                fmt::format("interface '{}' cannot receive: {}", link_->name(), describe_errno()),
                "Check the state of the network interface.");
  }

  /// These two return whether the socket ran dry.
  bool take_singles(const Landing& landing) {
    std::span<std::byte> space = landing.space;
    const std::size_t room = space.empty() ? 0 : space.size() / landing.stride;
    // Taking just what fits saves copies, unless that makes for many more calls.
    const std::size_t count = room >= 8 ? std::min(room, kMessages) : kMessages;
    for (std::size_t i = 0; i < count; ++i) {
      prepare(i, i < room ? space.subspan(i * landing.stride, landing.stride) : space.first(0));
    }
    const std::size_t got = fetch(count);
    bool in_place = true;
    for (std::size_t i = 0; i < got; ++i) in_place = split(i, in_place);
    return got < count;
  }

  bool take_trains(std::span<std::byte> space) {
    for (std::size_t train = 0; train < kTrainsAtOnce; ++train) {
      prepare(0, space);
      if (fetch(1) == 0) return true;
      if (!split(0, true)) break;
      space = space.subspan(messages_[0].msg_len);
      if (space.size() < messages_[0].msg_len) break;
    }
    return false;
  }

  /// Makes a view of each datagram of a message. Returns whether they stayed in the queue's memory.
  bool split(std::size_t index, bool may_stay) {
    const Slot& slot = slots_[index];
    const std::uint32_t length = messages_[index].msg_len;
    auto* data = static_cast<std::byte*>(slot.parts[0].iov_base);
    const bool stays = may_stay && data != nullptr && length <= slot.parts[0].iov_len;
    if (!stays) {
      const std::size_t head = std::min<std::size_t>(length, slot.parts[0].iov_len);
      if (head != 0) std::memcpy(scratch(index), data, head);
      data = scratch(index);
    }

    PacketView view;
    const std::uint32_t segment = describe(index, view.key);
    view.whole = (messages_[index].msg_hdr.msg_flags & MSG_TRUNC) == 0;
    const bool train = segment != 0 && segment < length;
    saw_trains_ = saw_trains_ || train;
    expect_trains_ = train ? kTrainMemory : std::max(0, expect_trains_ - 1);
    std::uint32_t at = 0;
    do {
      view.payload_size = train ? std::min(segment, length - at) : length;
      view.header = data + at;
      view.packet = {view.header, view.payload_size,
                     view.whole ? Framing::udp_payload : Framing::damaged};
      view.key.ip_length = static_cast<std::uint16_t>(view.payload_size + kIpv4Bytes + kUdpBytes);
      views_.push_back(view);
      at += view.payload_size;
    } while (at < length);
    return stays;
  }

  /// Fills in a message's addresses, and returns its GRO segment size or 0.
  std::uint32_t describe(std::size_t index, FlowKey& key) {
    const SocketAddress& from = slots_[index].from;
    msghdr& header = messages_[index].msg_hdr;
    const std::optional<std::uint32_t> source = from.ipv4();
    key = {.ip_src = source.value_or(0),
           .ip_dst = link_->local().ipv4().value_or(0),
           .ether_type = static_cast<std::uint16_t>(source ? kEtherIpv4 : kEtherIpv6),
           .src_port = from.port(),
           .dst_port = link_->local().port(),
           .protocol = kProtocolUdp,
           .has_ipv4 = source.has_value(),
           .has_ports = true};
    if (link_->follows_peer()) link_->peer().store(from);

    int segment = 0;
    for (cmsghdr* item = CMSG_FIRSTHDR(&header); item != nullptr;
         item = CMSG_NXTHDR(&header, item)) {
      if (item->cmsg_level == SOL_UDP && item->cmsg_type == UDP_GRO) {
        std::memcpy(&segment, CMSG_DATA(item), sizeof segment);
      } else if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
        in_pktinfo info{};
        std::memcpy(&info, CMSG_DATA(item), sizeof info);
        key.ip_dst = ntohl(info.ipi_addr.s_addr);
      }
    }
    return segment;
  }

  std::shared_ptr<UdpLink> link_;
  int socket_;
  bool spin_;
  Buffer scratch_;
  std::array<Slot, kMessages> slots_{};
  std::array<mmsghdr, kMessages> messages_{};
  std::vector<PacketView> views_;
  int expect_trains_ = 0;
  bool saw_trains_ = false;
  std::uint64_t drops_ = 0;
  bool drops_known_ = true;
};

}  // namespace

std::unique_ptr<RxEngine> make_udp_receiver(std::shared_ptr<UdpLink> link, std::size_t socket,
                                            bool spin) {
  return std::make_unique<UdpReceiver>(std::move(link), socket, spin);
}

}  // namespace gpuwire::detail
