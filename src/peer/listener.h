#pragma once

#include <atomic>
#include <deque>

#include "base/event_loop.h"
#include "base/export.h"
#include "peer/handshake.h"

namespace gpuwire::detail {

/// Accepts connections on one address, and hands over those that send a handshake. Connections that
/// send rubbish or nothing are dropped, and do not delay the others.
class GPUWIRE_TOOLS_API Listener : public EventLoop::Source {
 public:
  /// Runs on the loop, and has to answer(). A caller of another protocol has been answered.
  using Handler = std::function<void(PeerSocket)>;

  /// Throws Error. Not from the loop's thread.
  static std::shared_ptr<Listener> open(EventLoop& loop, const SocketAddress& address,
                                        Handler handler);

  const SocketAddress& address() const { return address_; }
  /// Whether a caller is waiting, and the limit on open files keeps it from being accepted.
  bool is_out_of_files() const { return is_out_of_files_; }
  /// From the loop's thread.
  void close();

 private:
  class Caller;

  Listener(EventLoop& loop, const SocketAddress& address, Handler handler);
  TimePoint service() override;

  EventLoop& loop_;
  Handler handler_;
  FileDescriptor socket_;
  SocketAddress address_{};
  std::atomic<bool> is_out_of_files_{false};
  std::deque<std::shared_ptr<Caller>> callers_;
};

}  // namespace gpuwire::detail
