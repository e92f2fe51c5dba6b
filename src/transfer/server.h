#pragma once

#include <map>
#include <unordered_map>

#include "peer/listener.h"
#include "transfer/channels/channel_server.h"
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
  ~Server();

  const SocketAddress& address() const { return listener_->address(); }

  void add(const std::shared_ptr<const Region>& region);
  /// Returns once every peer has released the region, or has been disconnected.
  void remove(const Region& region);
  /// Whether a peer that was disconnected may still be copying to or from a removed region.
  bool may_be_in_use(const Region& region);
  /// As TransferEngine::fence().
  bool fence(std::string_view name, TimePoint deadline);
  /// For the descriptors that are made now. From any thread.
  std::uint64_t generation() const { return generation_; }
  /// Stops listening, and drops every peer.
  void close();

  NotificationQueue notifications;

 private:
  class InitiatorLink;
  struct Entry;
  /// A peer that was disconnected while it could copy by itself. It closes its end of the socket
  /// once it has stopped.
  struct Unconfirmed {
    bool has_stopped() const { return await(socket->get(), POLLRDHUP, kAtOnce) != 0; }

    std::string name;
    std::shared_ptr<const Socket> socket;
    /// What it can reach. This keeps the memory that the engine allocated.
    std::vector<std::shared_ptr<const Region>> regions;
  };

  void on_handshake(const PeerSocket& caller);
  void warn_of_refusal(Refused why);
  /// On the blocking loop. After it, nothing touches the region for a peer.
  void revoke(const Region& region);
  const NamedTransport* find_transport(std::string_view name) const;
  void forget_confirmed();
  void resume_senders();

  Resources& resources_;
  std::vector<NamedTransport>& transports_;
  ChannelServer channels_{resources_};
  Notifier released_;
  std::atomic<std::uint64_t> generation_{0};
  // These belong to the control thread.
  /// For each name that has been fenced, the first generation of descriptors that it may use.
  std::unordered_map<std::string, std::uint64_t> oldest_generations_;
  std::map<std::uint64_t, std::shared_ptr<Entry>> entries_;
  std::map<std::uint64_t, std::shared_ptr<InitiatorLink>> initiators_;
  std::vector<Unconfirmed> unconfirmed_;
  std::size_t peers_ = 0;  ///< The initiators that have shown a key.
  std::map<Refused, TimePoint> last_warnings_;
  std::shared_ptr<Listener> listener_;
};

}  // namespace gpuwire::detail
