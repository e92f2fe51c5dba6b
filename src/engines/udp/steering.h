#pragma once

#include <linux/filter.h>

#include <vector>

#include "engines/socket_address.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// A classic BPF program that gives the kernel the index of the queue for each datagram, so that
/// every queue can have a socket of its own. Empty where that would not help, or could be wrong.
std::vector<sock_filter> steering_program(const RxConfig& rx, const SocketAddress& local);

}  // namespace gpuwire::detail
