#pragma once

#include "engines/common/socket_link.h"

namespace gpuwire::detail {

/// The sockets of a udp:// interface: one for each source, which share a port. Senders use the
/// first.
class UdpLink final : public SocketLink {
 public:
  /// Throws Error.
  UdpLink(const InterfaceConfig& interface, bool stamps, Diagnostics& diagnostics);

  std::unique_ptr<RxEngine> add_source(const Source& source) override;
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override;
  bool can_steer(const FlowTable& flows) const override;
  void steer(const FlowTable& flows, const Steering& steering) override;

  const SocketAddress& local() const { return local_; }
  /// Where to send: remote_addr, or for a server the client that reply_to gives.
  std::optional<SocketAddress> peer() const { return peer_.load(); }
  /// A receiver calls this with the sender of a wanted datagram. Returns false if the server goes
  /// on sending to another client.
  bool note_sender(const SocketAddress& from);
  /// Call after a socket has reported an error. Returns whether that was only the network's answer
  /// to a datagram which had been sent.
  bool take_bounces(int socket);
  /// Whether a datagram from there is wanted: a server with a remote_addr accepts no other.
  bool hears(const SocketAddress& from) const { return !only_peer_ || is_only_peer(from); }
  std::string only_peer() const;
  bool gso() const { return gso_; }

 private:
  void visit_sockets(const std::function<void(int)>& visit) override;
  bool is_only_peer(const SocketAddress& from) const;
  void ask_for_bounces(int socket) const;
  void open_socket(bool shared_port);
  void set_up_multicast(const InterfaceConfig& interface,
                        const std::optional<SocketAddress>& remote);

  Diagnostics& diagnostics_;
  SocketAddress local_{};
  SharedAddress peer_;
  std::optional<SocketAddress> only_peer_;  ///< A port of 0 and a wildcard host stand for any.
  bool follows_peer_ = false;
  const ReplyTo reply_to_;
  std::atomic<bool> is_peer_open_{true};  ///< There is no client yet, or its port has closed.
  std::atomic<bool> has_sink_{false};
  bool gro_;
  bool gso_ = false;
  bool shares_port_ = false;
  std::vector<FileDescriptor> sockets_;
  std::size_t sources_ = 0;
};

std::unique_ptr<RxEngine> make_udp_receiver(UdpLink& link, int socket);
std::unique_ptr<TxEngine> make_udp_sender(UdpLink& link, int socket);

}  // namespace gpuwire::detail
