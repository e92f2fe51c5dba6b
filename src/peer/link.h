#pragma once

#include <atomic>
#include <string>

#include "base/event_loop.h"
#include "peer/socket.h"
#include "peer/wire.h"

namespace gpuwire::detail {

/// Why a link closed.
struct CloseReason {
  std::string why;
  bool silent = false;  ///< The peer may still exist, and not know.
};

/// Throws unless `timeout` can serve as a link's. `name` is its option's.
void require_timeout(Duration timeout, std::string_view name);

/// Messages and heartbeats over a socket whose handshake is done. It belongs to its loop's thread.
class Link : public EventLoop::Source {
 public:
  struct Limits {
    Duration timeout;  ///< Of silence. Eight heartbeats go out in this time.
    std::size_t longest_message;
  };

  /// The timeout that both sides use, given the peer's from its handshake.
  static Duration agree(Duration own, std::uint64_t theirs_ns);

  int socket() const { return socket_ ? socket_->get() : -1; }
  /// When the peer's silence becomes too long. From any thread.
  TimePoint alive_until() const { return alive_until_.load(std::memory_order_relaxed); }

  /// `type` is an enumeration of one byte, from 1 up. It allocates only for a backlog.
  template <class Type, class... Fields>
  void send(Type type, const Fields&... fields) {
    if (!socket_ || finishing_) return;
    const std::size_t start = out_.size();
    append(out_, std::uint32_t{0});
    append(out_, static_cast<std::uint8_t>(type));
    (append(out_, fields), ...);
    const auto length = static_cast<std::uint32_t>(out_.size() - start - sizeof(std::uint32_t));
    std::memcpy(&out_[start], &length, sizeof length);
    loop_.wake(*this);
  }

  /// Delivers what was sent; the peer then closes the link.
  void finish();
  void close(const CloseReason& reason);

 protected:
  Link(EventLoop& loop, std::shared_ptr<Socket> socket, const Limits& limits);

  /// What it throws closes the link.
  virtual void on_message(std::uint8_t type, MessageReader& fields) = 0;
  virtual void on_closed(const CloseReason& reason) = 0;
  TimePoint service() override;
  TimePoint last_heartbeat() const { return next_beat_ - limits_.timeout / 8; }
  /// Whoever holds this keeps the peer from seeing the link close.
  std::weak_ptr<const Socket> shared_socket() const { return socket_; }

  EventLoop& loop_;

 private:
  /// Returns whether there may be more.
  bool receive();
  void flush();

  std::shared_ptr<Socket> socket_;  ///< Null once closed.
  const Limits limits_;
  std::atomic<TimePoint> alive_until_;
  TimePoint next_beat_ = kAtOnce;
  Message in_;
  std::size_t filled_ = 0;
  Message out_;
  bool finishing_ = false;
};

}  // namespace gpuwire::detail
