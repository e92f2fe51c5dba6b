#pragma once

#include <thread>

#include "engines/common/connection_list.h"
#include "engines/common/socket_link.h"

namespace gpuwire::detail {

struct TcpConnection {
  bool is_usable() const { return !broken; }
  /// A peer that has only closed its sending side stays, if it has been written to since.
  bool has_left() const { return read_ended && !was_written_after_end; }

  FileDescriptor socket;
  std::uint32_t id = 0;
  FlowKey key;
  std::array<in6_addr, 2> ipv6{};
  std::atomic<std::int64_t> heard_at{0};
  std::atomic<bool> read_ended{false};
  std::atomic<bool> was_written_after_end{false};
  std::atomic<bool> broken{false};  ///< Nothing more can be sent.
  std::atomic<TimePoint> last_used{Clock::now()};
  std::mutex sending;  ///< Keeps the packets of several queues from running into one another.

  // The receiver's.
  std::vector<std::byte> partial;  ///< The start of a message.
  bool readable = true;
};

/// The connections of a tcp:// interface. A thread of its own accepts, connects and closes them.
class TcpLink final : public SocketLink {
 public:
  static constexpr std::size_t kMostConnections = 1024;

  /// Throws Error.
  TcpLink(const InterfaceConfig& interface, bool stamps, Diagnostics& diagnostics);

  std::unique_ptr<RxEngine> add_source(const Source& source) override;
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override;
  void close(Diagnostics& diagnostics) override;

  std::optional<std::uint32_t> message_size() const { return message_size_; }
  /// The listening socket, or -1.
  int listener() const { return remote_ ? -1 : anchor_.get(); }
  /// Takes in the callers that wait. Returns false if it could not.
  bool accept_callers();
  ConnectionList<TcpConnection>& connections() { return connections_; }

 private:
  void visit_sockets(const std::function<void(int)>& visit) override;
  FileDescriptor open_socket();
  void keep(const std::stop_token& stop);
  void call(const std::stop_token& stop);
  void adopt(FileDescriptor socket);
  bool is_over(TcpConnection& connection) const;
  void review(bool is_final);

  Diagnostics& diagnostics_;
  const TimePoint started_ = Clock::now();
  std::optional<std::uint32_t> message_size_;
  SocketAddress local_{};
  std::optional<SocketAddress> remote_;  ///< Set for a client.
  /// The listener, or for a client a socket that holds its port and tries out options.
  FileDescriptor anchor_;
  std::atomic<bool> receives_{false};
  std::atomic<bool> sends_{false};
  int call_failure_ = ETIMEDOUT;

  ConnectionList<TcpConnection> connections_;
  std::mutex mutex_;  ///< For adding to that.
  std::uint32_t made_ = 0;
  std::uint64_t turned_away_ = 0;
  std::jthread connection_thread_;
};

std::unique_ptr<RxEngine> make_tcp_receiver(TcpLink& link);
std::unique_ptr<TxEngine> make_tcp_sender(TcpLink& link);

}  // namespace gpuwire::detail
