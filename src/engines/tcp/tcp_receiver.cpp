// TCP has no packets, so this cuts them: at message_size if that is set, and otherwise wherever a
// read ends or a buffer is full. One read takes many, straight into the queue's memory.

#include <fmt/core.h>
#include <poll.h>

#include <cstring>

#include "engines/tcp/tcp_link.h"
#include "memory/buffer.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostPackets = 4096;
constexpr std::size_t kSpillBytes = std::size_t{256} << 10;

class TcpReceiver final : public RxEngine {
 public:
  explicit TcpReceiver(TcpLink& link)
      : link_(link),
        connections_(link.connections()),
        scratch_(std::max<std::size_t>(kSpillBytes, link.message_size().value_or(0)),
                 {.prefault = false}) {
    views_.reserve(kMostPackets);
    watched_.reserve(TcpLink::kMostConnections + 1);
  }

  Traits traits() const override {
    return {.lossless = true, .time_source = link_.timestamps().source()};
  }

  Received receive(const ReceiveSpace& receive_space, TimePoint deadline) override {
    views_.clear();
    // Without a queue, the bytes are better left with the kernel.
    if (receive_space.longest == 0) {
      await(-1, 0, deadline);
      return {.packets = {}, .drained = true};
    }
    do {
      // Connections take turns, and each round of them ends with a look at all.
      const auto& list = connections_.get();
      while (next_ < list.size()) {
        TcpConnection& connection = *list[next_++];
        if (connection.readable && !connection.read_ended) read(connection, receive_space);
        if (!views_.empty()) return {views_};
      }
      next_ = 0;
    } while (watch(deadline));
    return {.packets = {}, .drained = true};
  }

  void close(Diagnostics& diagnostics) override {
    for (const auto& connection : connections_.get()) {
      if (connection->partial.empty()) continue;
      diagnostics.warn(
          fmt::format("interface '{}' stopped {} bytes into a message, which is not counted",
                      link_.name(), connection->partial.size()));
    }
  }

 private:
  /// Returns whether there is anything to do.
  bool watch(TimePoint deadline) {
    const auto& list = connections_.get();
    watched_.clear();
    for (const auto& connection : list)
      watched_.push_back({connection->read_ended ? -1 : connection->socket.get(), POLLIN, 0});
    watched_.push_back({Clock::now() < deaf_until_ ? -1 : link_.listener(), POLLIN, 0});
    const timespec left = time_left(deadline);
    if (ppoll(watched_.data(), watched_.size(), &left, nullptr) <= 0) return false;
    for (std::size_t i = 0; i < list.size(); ++i) list[i]->readable = watched_[i].revents != 0;
    if (watched_.back().revents != 0 && !link_.accept_callers())
      deaf_until_ = deadline_after(100ms);
    return true;
  }

  void read(TcpConnection& connection, const ReceiveSpace& receive_space) {
    const std::size_t size = link_.message_size().value_or(receive_space.longest);
    const bool fixed = link_.message_size().has_value();
    std::span<std::byte> space =
        receive_space.space.size() >= size ? receive_space.space : scratch_.as<std::byte>();
    if (space.size() >= size)
      space = space.first(std::min(space.size() / size, kMostPackets) * size);

    // What is left over from the last read goes before this one, but only once a message is whole.
    std::vector<std::byte>& partial = connection.partial;
    const std::size_t had = partial.size();
    PacketView view{.key = connection.key, .connection = connection.id, .whole = true};
    const ssize_t got = fetch(connection, space.subspan(had), view);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    const bool ended = got <= 0;
    const std::size_t bytes = had + std::max<ssize_t>(got, 0);
    const std::size_t usable = fixed && !ended ? bytes / size * size : bytes;
    if (usable != 0) {
      std::copy(partial.begin(), partial.end(), space.begin());
      partial.clear();
    }
    partial.insert(partial.end(), space.begin() + std::max(usable, had), space.begin() + bytes);

    if (!view.key.has_ipv4) view.ipv6 = reinterpret_cast<const std::byte*>(connection.ipv6.data());
    for (std::size_t at = 0; at < usable; at += size) {
      view.payload_size = static_cast<std::uint32_t>(std::min(size, usable - at));
      view.header = &space[at];
      view.packet = {view.header, view.payload_size,
                     ended ? Framing::damaged : Framing::udp_payload};
      views_.push_back(view);
    }
    if (!ended) {
      link_.connections().note_data_from(connection);
      return;
    }
    connection.last_used = Clock::now();
    if (got < 0) connection.broken = true;
    connection.read_ended = true;
  }

  static ssize_t fetch(const TcpConnection& connection, std::span<std::byte> to, PacketView& view) {
    alignas(cmsghdr) std::array<char, Timestamps::kControlBytes> control{};
    iovec part{to.data(), to.size()};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const ssize_t got = recvmsg(connection.socket.get(), &message, 0);
    if (const cmsghdr* item = got > 0 ? CMSG_FIRSTHDR(&message) : nullptr)
      Timestamps::read(*item, view);
    return got;
  }

  TcpLink& link_;
  ConnectionList<TcpConnection>::Snapshot connections_;
  Buffer scratch_;
  std::vector<PacketView> views_;
  std::vector<pollfd> watched_;
  std::size_t next_ = 0;
  TimePoint deaf_until_;  ///< A listener that cannot accept stays ready.
};

}  // namespace

std::unique_ptr<RxEngine> make_tcp_receiver(TcpLink& link) {
  return std::make_unique<TcpReceiver>(link);
}

}  // namespace gpuwire::detail
