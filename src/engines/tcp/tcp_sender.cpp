#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "engines/tcp/tcp_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kParts = 1024;

class TcpSender final : public TxEngine {
 public:
  explicit TcpSender(TcpLink& link)
      : link_(link), connections_(link.connections()), parts_(kParts) {}

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    TcpConnection* connection = nullptr;
    while ((connection = connections_.choose(dispatch.connection)) == nullptr) {
      if (dispatch.connection != 0 || gives_up(dispatch)) return 0;
      std::this_thread::sleep_for(1ms);
    }
    const std::scoped_lock lock(connection->sending);
    const int socket = connection->socket.get();
    if (connection->read_ended) connection->was_written_after_end = true;
    std::size_t sent = 0;
    std::size_t begun = 0;  // The bytes of packets[sent] that have left.
    while (sent < packets.size()) {
      const ssize_t taken = write(socket, packets.subspan(sent), begun);
      connection->last_used = Clock::now();
      if (taken >= 0) {
        for (begun += taken; sent < packets.size() && begun >= packets[sent].size; ++sent)
          begun -= packets[sent].size;
        continue;
      }
      const bool failed = errno != EAGAIN && errno != EINTR;
      if (failed || gives_up(dispatch)) {
        // Whatever followed half a packet would be misread.
        if (failed || begun != 0) {
          connection->broken = true;
          shutdown(socket, SHUT_RDWR);
        }
        break;
      }
      await(socket, POLLOUT, deadline_after(20ms));
    }
    return sent;
  }

  std::optional<std::size_t> connected_backlog() const override {
    std::optional<std::size_t> bytes;
    for (const auto& connection : link_.connections().copy()) {
      const int socket = connection->socket.get();
      int waiting = 0;
      // After a reset, the kernel goes on counting bytes that will never leave.
      if (!connection->broken && await(socket, POLLHUP, kAtOnce) == 0 &&
          ioctl(socket, SIOCOUTQNSD, &waiting) == 0)
        bytes = bytes.value_or(0) + waiting;
    }
    return bytes;
  }

 private:
  ssize_t write(int socket, std::span<const Packet> packets, std::size_t skipped) {
    std::size_t count = 0;
    for (const Packet& packet : packets) {
      auto* data = const_cast<std::byte*>(packet.data) + skipped;
      const std::size_t size = packet.size - std::exchange(skipped, 0);
      if (count != 0 &&
          static_cast<std::byte*>(parts_[count - 1].iov_base) + parts_[count - 1].iov_len == data) {
        parts_[count - 1].iov_len += size;
      } else if (count < kParts) {
        parts_[count++] = {data, size};
      } else {
        break;
      }
    }
    msghdr message{};
    message.msg_iov = parts_.data();
    message.msg_iovlen = count;
    return sendmsg(socket, &message, MSG_NOSIGNAL);
  }

  TcpLink& link_;
  ConnectionList<TcpConnection>::Snapshot connections_;
  std::vector<iovec> parts_;
};

}  // namespace

std::unique_ptr<TxEngine> make_tcp_sender(TcpLink& link) {
  return std::make_unique<TcpSender>(link);
}

}  // namespace gpuwire::detail
