#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "engines/tcp/tcp_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kParts = 1024;
constexpr Duration kTimeToDrain = 500ms;

class TcpSender final : public TxEngine {
 public:
  explicit TcpSender(TcpLink& link) : connections_(link.connections()), parts_(kParts) {}

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    TcpConnection* connection = nullptr;
    while ((connection = connections_.choose(dispatch.connection)) == nullptr) {
      if (dispatch.connection != 0 || gives_up(dispatch)) return 0;
      std::this_thread::sleep_for(1ms);
    }
    const std::scoped_lock lock(connection->sending);
    const int socket = connection->socket.get();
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

  /// A receiver in the same stream stops next, and should have had everything by then.
  void close(Diagnostics& /*notes*/) override {
    const Dispatch leaving{.deadline = deadline_after(kTimeToDrain)};
    for (const auto& connection : connections_.get()) {
      int waiting = 0;
      while (!connection->broken && ioctl(connection->socket.get(), SIOCOUTQNSD, &waiting) == 0 &&
             waiting != 0 && !gives_up(leaving)) {
        std::this_thread::sleep_for(1ms);
      }
    }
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

  ConnectionList<TcpConnection>::Snapshot connections_;
  std::vector<iovec> parts_;
};

}  // namespace

std::unique_ptr<TxEngine> make_tcp_sender(TcpLink& link) {
  return std::make_unique<TcpSender>(link);
}

}  // namespace gpuwire::detail
