#pragma once

// Flows as a classic BPF program, by which the kernel picks the socket for each packet.

#include "engines/common/engine.h"

namespace gpuwire::detail {

/// Whether a program can tell these flows apart for UDP over IPv4.
bool is_steerable(const FlowTable& flows);

enum class SocketGroup {
  udp,     ///< Sockets that share a port.
  frames,  ///< A fanout group of packet sockets.
};

/// What the program cannot decide goes to socket 0. Returns whether the kernel took it.
bool attach_steering(int socket, SocketGroup group, const FlowTable& flows,
                     const NetworkLink::Steering& steering);

/// The warning for when it did not.
inline std::string steering_refused(const std::string& interface) {
  return "interface '" + interface +
         "': the kernel refused to steer so many flows, so one thread receives "
         "for several queues; raise net.core.optmem_max";
}

}  // namespace gpuwire::detail
