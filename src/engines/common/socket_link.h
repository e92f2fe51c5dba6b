#pragma once

#include <sys/socket.h>

#include <functional>
#include <mutex>
#include <vector>

#include "base/posix.h"
#include "engines/common/engine.h"
#include "engines/common/timestamps.h"
#include "net/socket_address.h"

namespace gpuwire::detail {

/// The key of what a socket received.
FlowKey key_of(const SocketAddress& from, const SocketAddress& to, std::uint8_t protocol);

/// What the links that use the kernel's sockets have in common.
class SocketLink : public NetworkLink {
 public:
  const std::string& name() const { return name_; }
  const Timestamps& timestamps() const { return timestamps_; }

  /// Sets an option on every socket, present and future. Throws Error.
  void set_user_option(int level, int option, std::span<const std::byte> value);
  /// From the first socket. Throws Error.
  int user_option(int level, int option);

 protected:
  /// With `stamps`, packets get the kernel's timestamps even without hardware_timestamps.
  SocketLink(const InterfaceConfig& interface, const std::string& device, bool stamps);

  /// No socket may close during a visit.
  virtual void visit_sockets(const std::function<void(int)>& visit) = 0;
  void apply_user_options(int socket);
  /// Throws the Error for a local address that cannot be bound.
  [[noreturn]] void refuse_bind(const std::string& address, int code) const;

 private:
  struct Option {
    int level;
    int option;
    std::vector<std::byte> value;
  };

  [[noreturn]] void refuse_option(int level, int option, int code) const;

  std::string name_;
  Timestamps timestamps_;
  std::mutex options_mutex_;
  std::vector<Option> options_;
};

/// The network interface that a socket_config's traffic arrives on, or nothing.
std::string device_of_socket(const InterfaceConfig& interface);

}  // namespace gpuwire::detail
