#pragma once

#include <optional>
#include <string>

#include "gpuwire/config.h"
#include "net/socket_address.h"
#include "packet/view.h"

namespace gpuwire::detail {

/// Picks the packets of a capture that an interface's UDP socket would have got: those to its port,
/// and for multicast those to its group and from its source. A unicast address does not count,
/// since captures are taken elsewhere.
class SocketFilter {
 public:
  /// It passes everything.
  SocketFilter() = default;
  explicit SocketFilter(const InterfaceConfig& interface);

  bool passes(const PacketView& view) const {
    return port_ == 0 ||
           (view.key.has_ports && view.key.dst_port == port_ && (!group_ || is_for_group(view)));
  }
  /// Such as "port 5000".
  std::string describe() const;

 private:
  bool is_for_group(const PacketView& view) const;

  std::uint16_t port_ = 0;
  std::optional<SocketAddress> group_;
  std::optional<SocketAddress> source_;
};

}  // namespace gpuwire::detail
