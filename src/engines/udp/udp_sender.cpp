#include <fmt/core.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>
#include <thread>

#include "config/derived.h"
#include "engines/udp/udp_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSentAtOnce = 64;
// What the oldest kernels with GSO allow in one train.
constexpr std::size_t kTrainPackets = 64;

class UdpSender final : public TxEngine {
 public:
  UdpSender(UdpLink& link, int socket)
      : link_(&link),
        socket_(socket),
        longest_segment_(link_->gso() ? kMaxDatagramSize / 2 : 0),
        parts_(kSentAtOnce * kTrainPackets) {}

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    std::size_t sent = 0;
    bool has_bounced = false;
    while (sent < packets.size()) {
      const std::optional<SocketAddress> peer = link_->peer();
      if (!peer) {
        if (gives_up(dispatch)) break;
        std::this_thread::sleep_for(1ms);
        continue;
      }
      peer_ = *peer;
      // Both families keep the port in the same place.
      if (dispatch.remote_port != 0) peer_.v4.sin_port = htons(dispatch.remote_port);
      const int got = transmit(packets.subspan(sent));
      for (int i = 0; i < got; ++i) sent += counts_[i];
      // An earlier datagram's error fails one call, and says nothing of this datagram.
      has_bounced = got < 0 && errno != EAGAIN && link_->take_bounces(socket_) &&
                    (!has_bounced || errno == ECONNREFUSED);
      if (got < 0 && (!(has_bounced || recover(errno, packets[sent])) || gives_up(dispatch))) break;
    }
    return sent;
  }

  void explain(Diagnostics& diagnostics) override {
    if (refusal_ == 0) return;
    diagnostics.warn(fmt::format("interface '{}' could not send some packets to {}: {}",
                                 link_->name(), peer_.to_string(), describe_errno(refusal_)));
  }

 private:
  struct alignas(cmsghdr) Control {
    std::array<char, CMSG_SPACE(sizeof(std::uint16_t))> bytes;
  };

  /// Returns the number of messages that left, or -1.
  int transmit(std::span<const Packet> packets) {
    if (packets.size() > 1) return sendmmsg(socket_, messages_.data(), pack(packets), 0);
    counts_[0] = 1;  // The kernel has less to copy and check for sendto.
    return sendto(socket_, packets[0].data, packets[0].size, 0, &peer_.any, peer_.length()) < 0 ? -1
                                                                                                : 1;
  }

  /// Groups packets of one size into GSO trains, and returns the number of messages.
  unsigned pack(std::span<const Packet> packets) {
    unsigned count = 0;
    iovec* part = parts_.data();
    for (std::size_t next = 0; next < packets.size() && count < kSentAtOnce; ++count) {
      const std::uint32_t size = packets[next].size;
      const std::size_t most = size == 0 || size > longest_segment_
                                   ? 1
                                   : std::min(kTrainPackets, kMaxDatagramSize / size);
      msghdr& header = messages_[count].msg_hdr;
      header = {};
      header.msg_name = &peer_;
      header.msg_namelen = peer_.length();
      header.msg_iov = part;
      std::size_t& taken = counts_[count];
      for (taken = 0; taken < most && next < packets.size() && packets[next].size == size;
           ++taken) {
        auto* data = const_cast<std::byte*>(packets[next++].data);
        // The kernel copies one long piece faster than many short ones.
        if (taken != 0 && static_cast<std::byte*>(part[-1].iov_base) + part[-1].iov_len == data) {
          part[-1].iov_len += size;
        } else {
          *part++ = {data, size};
        }
      }
      header.msg_iovlen = part - header.msg_iov;
      if (taken > 1) set_segment(header, controls_[count], static_cast<std::uint16_t>(size));
    }
    return count;
  }

  static void set_segment(msghdr& header, Control& control, std::uint16_t size) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = control.bytes.size();
    cmsghdr* item = CMSG_FIRSTHDR(&header);
    item->cmsg_level = SOL_UDP;
    item->cmsg_type = UDP_SEGMENT;
    item->cmsg_len = CMSG_LEN(sizeof size);
    std::memcpy(CMSG_DATA(item), &size, sizeof size);
  }

  /// Returns whether it is worth trying the first message again.
  bool recover(int code, const Packet& first) {
    if (code == EAGAIN || code == EINTR || code == ENOBUFS) {
      await(socket_, POLLOUT, deadline_after(20ms));
      return true;
    }
    // GSO is refused for segments above the MTU, and on devices without checksum offload.
    if (counts_[0] > 1 && (code == EINVAL || code == EMSGSIZE || code == EIO)) {
      longest_segment_ = code == EIO ? 0 : first.size - 1;
      return true;
    }
    refusal_ = code;
    return false;
  }

  UdpLink* link_;
  int socket_;
  std::size_t longest_segment_;
  SocketAddress peer_{};
  std::vector<iovec> parts_;
  std::array<mmsghdr, kSentAtOnce> messages_{};
  std::array<Control, kSentAtOnce> controls_{};
  std::array<std::size_t, kSentAtOnce> counts_{};
  int refusal_ = 0;
};

}  // namespace

std::unique_ptr<TxEngine> make_udp_sender(UdpLink& link, int socket) {
  return std::make_unique<UdpSender>(link, socket);
}

}  // namespace gpuwire::detail
