#pragma once

// This machine's network interfaces.

#include <net/if.h>

#include "net/socket_address.h"

namespace gpuwire::detail {

/// The network interface that has this name, IP address or PCIe address, or nothing.
std::string find_device(const std::string& address);
/// Makes one of the requests of netdevice(7).
bool ask_device(const std::string& device, unsigned long what, ifreq& request);

std::size_t mtu_of(const std::string& device);
/// Whether it is up, and has a carrier.
bool is_device_running(const std::string& device);
/// Throws an Error that names the config's `interface`, unless the device carries Ethernet frames.
MacAddress ethernet_address_of(const std::string& device, const std::string& interface);

/// The index of the network interface that has this name or address, or 0.
unsigned find_interface(const std::string& name_or_address);

/// The name of the network interface that has this address, or nothing.
std::string interface_with(const SocketAddress& address);
/// This machine's addresses, for a message.
std::string list_addresses();

}  // namespace gpuwire::detail
