#pragma once

#include <memory>
#include <vector>

#include "base/posix.h"
#include "engines/engine.h"
#include "engines/socket_address.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// The bound sockets of one interface, which its receivers and senders share.
class UdpLink {
 public:
  /// Asks the kernel to hold `receive_buffer_bytes` for each socket. Throws Error.
  UdpLink(const InterfaceConfig& interface, std::size_t receive_buffer_bytes, Notes& notes);

  /// One for each receive queue where the kernel can tell their flows apart; otherwise one.
  std::size_t socket_count() const { return sockets_.size(); }
  int socket(std::size_t index) const { return sockets_[index].get(); }

  const std::string& name() const { return name_; }
  const SocketAddress& local() const { return local_; }
  /// Where to send: remote_addr, or for a server whoever it last heard from.
  SharedAddress& peer() { return peer_; }
  bool follows_peer() const { return follows_peer_; }
  bool gso() const { return gso_; }

 private:
  FileDescriptor open_socket(const InterfaceConfig& interface, bool shared_port);
  void set_up_multicast(const InterfaceConfig& interface,
                        const std::optional<SocketAddress>& remote);

  std::string name_;
  SocketAddress local_{};
  SharedAddress peer_;
  bool follows_peer_ = false;
  bool gso_ = false;
  std::vector<FileDescriptor> sockets_;
};

/// Sets a receive buffer as large as privileges allow, and returns the size granted.
std::size_t set_receive_buffer(int socket, std::size_t bytes);

/// With `spin`, it polls for a moment before it sleeps, which spares the sender a wake-up.
std::unique_ptr<RxEngine> make_udp_receiver(std::shared_ptr<UdpLink> link, std::size_t socket,
                                            bool spin);
std::unique_ptr<TxEngine> make_udp_sender(std::shared_ptr<UdpLink> link);

}  // namespace gpuwire::detail
