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
#include <thread>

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
/// Being woken costs more than a datagram does. So while they come this often, it sleeps this long
/// between calls, provided that the socket's buffer takes what any link brings meanwhile.
constexpr Duration kNap = 100us;
constexpr std::uint32_t kLeastBufferForNaps = 4 << 20;

/// Ours, and room for some that the application's socket options may add.
constexpr std::size_t kControlBytes = CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(in_pktinfo)) +
                                      CMSG_SPACE(sizeof(in6_pktinfo)) + Timestamps::kControlBytes +
                                      128;

class UdpReceiver final : public RxEngine {
 public:
  UdpReceiver(UdpLink& link, int socket)
      : link_(&link), socket_(socket), scratch_(kMessages * kLongestMessage, {.prefault = false}) {
    views_.reserve(kMessages * kLongestTrain);
  }

  Traits traits() const override { return {.time_source = link_->timestamps().source()}; }

  Received receive(const ReceiveSpace& receive_space, TimePoint deadline) override {
    views_.clear();
    if (std::exchange(may_nap_, false) && receive_space.is_for_batches && deadline != kAtOnce)
      std::this_thread::sleep_until(std::min(deadline, ran_dry_at_ + kNap));
    for (;;) {
      const bool drained =
          expect_trains_ > 0 ? take_trains(receive_space.space) : take_singles(receive_space);
      if (!views_.empty()) {
        if (drained && has_room_for_naps_ && expect_trains_ == 0) {
          const TimePoint before = std::exchange(ran_dry_at_, Clock::now());
          may_nap_ = views_.size() > 1 || ran_dry_at_ < before + kNap;
        }
        return {views_, drained};
      }
      if (deadline == kAtOnce || Clock::now() >= deadline) return {.packets = {}, .drained = true};
      if ((await(socket_, POLLIN, deadline) & POLLERR) == 0) continue;
      errno = take_error(socket_);
      link_->take_bounces(socket_);
    }
  }

  std::uint64_t kernel_drops() override {
    const std::optional<MemoryInfo> info = memory_info();
    drops_known_ = info.has_value();
    has_room_for_naps_ = info && (*info)[SK_MEMINFO_RCVBUF] >= kLeastBufferForNaps;
    // The kernel's count is 32 bits wide.
    if (info) drops_ += (*info)[SK_MEMINFO_DROPS] - static_cast<std::uint32_t>(drops_);
    return drops_;
  }

  bool is_nearly_full() const override {
    const std::optional<MemoryInfo> info = memory_info();
    return !info || (*info)[SK_MEMINFO_RMEM_ALLOC] >= (*info)[SK_MEMINFO_RCVBUF] / 4 * 3;
  }

  void explain(Diagnostics& diagnostics) override {
    if (other_peer_) {
      diagnostics.warn(fmt::format(
          "interface '{}' accepts only its remote_addr, {}, so datagrams from others, such as {}, "
          "were dropped as unmatched",
          link_->name(), link_->only_peer(), other_peer_->to_string()));
    }
    if (unanswered_) {
      diagnostics.warn(
          fmt::format("interface '{}' sends only to its first client, and so not to others, such "
                      "as {}. To answer "
                      "whoever sent last, set socket_config.reply_to: last",
                      link_->name(), unanswered_->to_string()));
    }
    if (!drops_known_) {
      diagnostics.warn(
          fmt::format("interface '{}': this kernel does not report its drops", link_->name()));
    } else if (drops_ != 0 && saw_trains_) {
      diagnostics.warn(fmt::format(
          "interface '{}': the kernel counts a dropped GRO train as one drop, so more packets were "
          "lost than it says; socket_config.gro: false gives exact counts",
          link_->name()));
    }
  }

 private:
  struct Slot {
    SocketAddress from{};
    std::array<iovec, 2> parts{};
    std::array<in6_addr, 2> ipv6{};
    alignas(cmsghdr) std::array<char, kControlBytes> control{};
  };

  using MemoryInfo = std::array<std::uint32_t, SK_MEMINFO_VARS>;

  std::optional<MemoryInfo> memory_info() const {
    MemoryInfo info{};
    socklen_t length = sizeof info;
    if (getsockopt(socket_, SOL_SOCKET, SO_MEMINFO, info.data(), &length) != 0) return std::nullopt;
    return info;
  }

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

  std::size_t fetch(std::size_t first, std::size_t count) {
    if (count == 1) {  // The kernel has less to do for recvmsg.
      const ssize_t bytes = recvmsg(socket_, &messages_[first].msg_hdr, 0);
      messages_[first].msg_len = static_cast<unsigned>(bytes);
      return bytes >= 0 ? 1 : none();
    }
    const int got = recvmmsg(socket_, &messages_[first], static_cast<unsigned>(count), 0, nullptr);
    return got >= 0 ? got : none();
  }

  /// After a call that failed.
  std::size_t none() const {
    if (errno == EAGAIN || errno == EINTR || errno == ENOMEM || link_->take_bounces(socket_))
      return 0;
    throw Error(Layer::system,
                fmt::format("interface '{}' cannot receive: {}", link_->name(), describe_errno()),
                "Check the state of the network interface.");
  }

  /// These two return whether the socket ran dry.
  bool take_singles(const ReceiveSpace& receive_space) {
    std::span<std::byte> space = receive_space.space;
    const std::size_t room = space.empty() ? 0 : space.size() / receive_space.stride;
    // Taking just what fits saves copies, unless that makes for many more calls.
    std::size_t count = room >= 8 ? std::min(room, kMessages) : kMessages;
    // The first after a silence is not kept waiting while the kernel looks for a second.
    if (idle_) count = 1;
    for (std::size_t i = 0; i < count; ++i) {
      prepare(i, i < room ? space.subspan(i * receive_space.stride, receive_space.stride)
                          : space.first(0));
    }
    const std::size_t got = fetch(0, count);
    idle_ = got == 0;
    bool in_place = true;
    for (std::size_t i = 0; i < got; ++i) in_place = split(i, in_place);
    return got < count;
  }

  bool take_trains(std::span<std::byte> space) {
    for (std::size_t train = 0; train < kTrainsAtOnce; ++train) {
      prepare(train, space);
      if (fetch(train, 1) == 0) return true;
      if (!split(train, true)) break;
      space = space.subspan(messages_[train].msg_len);
      if (space.size() < messages_[train].msg_len) break;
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
    add_views(index, data);
    return stays;
  }

  void add_views(std::size_t index, const std::byte* data) {
    const std::uint32_t length = messages_[index].msg_len;

    PacketView view;
    const std::uint32_t segment = describe(index, view);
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
  }

  /// Fills in a message's addresses and time, and returns its GRO segment size or 0.
  std::uint32_t describe(std::size_t index, PacketView& view) {
    Slot& slot = slots_[index];
    const SocketAddress& from = slot.from;
    msghdr& header = messages_[index].msg_hdr;
    view.key = key_of(from, link_->local(), kProtocolUdp);
    if (!view.key.has_ipv4) {
      slot.ipv6[0] = from.v6.sin6_addr;
      view.ipv6 = reinterpret_cast<const std::byte*>(slot.ipv6.data());
    }
    if (!link_->hears(from)) {
      view.key.rejection = Rejection::other_peer;
      if (!other_peer_) other_peer_ = from;
    } else if (!link_->note_sender(from) && !unanswered_) {
      unanswered_ = from;
    }

    int segment = 0;
    for (cmsghdr* item = CMSG_FIRSTHDR(&header); item != nullptr;
         item = CMSG_NXTHDR(&header, item)) {
      if (item->cmsg_level == SOL_UDP && item->cmsg_type == UDP_GRO) {
        std::memcpy(&segment, CMSG_DATA(item), sizeof segment);
      } else if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
        in_pktinfo info{};
        std::memcpy(&info, CMSG_DATA(item), sizeof info);
        view.key.ip_dst = ntohl(info.ipi_addr.s_addr);
      } else if (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_PKTINFO) {
        std::memcpy(&slot.ipv6[1], CMSG_DATA(item), sizeof(in6_addr));
      } else {
        Timestamps::read(*item, view);
      }
    }
    return segment;
  }

  UdpLink* link_;
  int socket_;
  bool idle_ = false;
  bool has_room_for_naps_ = false;
  bool may_nap_ = false;
  TimePoint ran_dry_at_;
  Buffer scratch_;
  std::array<Slot, kMessages> slots_{};
  std::array<mmsghdr, kMessages> messages_{};
  std::vector<PacketView> views_;
  int expect_trains_ = 0;
  bool saw_trains_ = false;
  std::uint64_t drops_ = 0;
  bool drops_known_ = true;
  std::optional<SocketAddress> other_peer_;  ///< The first sender that was rejected.
  std::optional<SocketAddress> unanswered_;  ///< The first sender that was not the server's client.
};

}  // namespace

std::unique_ptr<RxEngine> make_udp_receiver(UdpLink& link, int socket) {
  return std::make_unique<UdpReceiver>(link, socket);
}

}  // namespace gpuwire::detail
