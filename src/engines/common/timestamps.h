#pragma once

#include <sys/socket.h>

#include <string>

#include "packet/view.h"

namespace gpuwire::detail {

/// The receive timestamps of one link's sockets.
class Timestamps {
 public:
  /// The control space that they take in a message.
  static constexpr std::size_t kControlBytes = CMSG_SPACE(3 * sizeof(timespec));

  /// With `hardware`, makes `device` stamp every packet if it can. That is left on, since a PTP
  /// daemon or another run may have come to rely on it.
  Timestamps(const std::string& device, bool hardware, bool software);

  TimeSource source() const { return source_; }
  /// Asks for them on a socket.
  void request(int socket) const;
  /// Asks for a NIC's in the ring of a packet socket, which otherwise has the kernel's.
  static void request_in_ring(int socket);
  /// Takes them from a control message, if that is what it is.
  static void read(const cmsghdr& item, PacketView& view);

 private:
  TimeSource source_ = TimeSource::worker;
};

}  // namespace gpuwire::detail
