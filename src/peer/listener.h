#pragma once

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

  /// Which callers it takes.
  struct Admission {
    Encryption encryption = Encryption::off;
    TlsKey key{};
    std::function<void(Refused)> on_refusal = [](Refused /*why*/) {};  ///< Runs on the loop.
  };

  /// Throws Error. Not from the loop's thread.
  static std::shared_ptr<Listener> open(EventLoop& loop, const SocketAddress& address,
                                        Admission admission, Handler handler);

  const SocketAddress& address() const { return address_; }
  /// From the loop's thread.
  void close();

 private:
  class Caller;

  Listener(EventLoop& loop, const SocketAddress& address, Admission admission, Handler handler);
  TimePoint service() override;
  FileDescriptor accept() const;
  void refuse(Socket& caller, Refused why) const;
  bool try_to_refuse_for_files();

  EventLoop& loop_;
  Admission admission_;
  Handler handler_;
  FileDescriptor spare_file_;  ///< Closed to make room for a caller that has to be refused.
  FileDescriptor socket_;
  SocketAddress address_{};
  std::deque<std::shared_ptr<Caller>> callers_;
};

}  // namespace gpuwire::detail
