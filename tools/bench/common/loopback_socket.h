#pragma once

#include <sys/socket.h>

#include "base/posix.h"
#include "gpuwire/error.h"
#include "net/socket_address.h"

namespace gpuwire::detail {

/// A blocking UDP socket on 127.0.0.1, and the address that it was given.
struct LoopbackSocket {
  LoopbackSocket() {
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (!fd || bind(fd.get(), &address.any, address.length()) != 0) {
      throw Error(Layer::system, "cannot open a UDP socket on 127.0.0.1: " + describe_errno(),
                  "Check that the loopback interface is up.");
    }
    address = local_address_of(fd.get());
  }

  FileDescriptor fd{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  SocketAddress address = SocketAddress::wildcard(AF_INET);
};

/// A UDP port on 127.0.0.1 that was free a moment ago.
inline std::uint16_t free_udp_port() {
  return LoopbackSocket().address.port();
}

}  // namespace gpuwire::detail
