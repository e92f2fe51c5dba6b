#pragma once

#include <map>

#include "peer/listener.h"
#include "transfer/notification_queue.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The target's side of an engine: it knows the registrations, and who holds each.
class Server {
 public:
  /// Throws Error.
  Server(Resources& resources, std::vector<NamedTransport>& transports);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  const SocketAddress& address() const { return listener_->address(); }

  void add(const std::shared_ptr<const Region>& region);
  /// Returns once no peer can touch it; false if one fell silent instead of saying so.
  bool remove(const Region& region);
  /// As TransferEngine::fence().
  bool fence(std::string_view name, TimePoint deadline);
  /// Stops listening, and drops every peer.
  void close();

  NotificationQueue notifications;

 private:
  class InitiatorLink;
  struct Entry;
  /// A peer that was disconnected while it could copy by itself. It closes its end of the socket
  /// once it has stopped.
  struct Unconfirmed {
    std::string name;
    std::shared_ptr<const FileDescriptor> socket;
  };

  void on_handshake(PeerSocket caller);
  const NamedTransport* find_transport(std::string_view name) const;
  void forget_confirmed();

  Resources& resources_;
  std::vector<NamedTransport>& transports_;
  Notifier released_;
  // These belong to the control thread.
  std::map<std::uint64_t, std::shared_ptr<Entry>> entries_;
  std::map<std::uint64_t, std::shared_ptr<InitiatorLink>> initiators_;
  std::vector<Unconfirmed> unconfirmed_;
  std::size_t peers_ = 0;  ///< The initiators that have shown a key.
  std::shared_ptr<Listener> listener_;
};

}  // namespace gpuwire::detail
