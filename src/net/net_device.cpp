#include "net/net_device.h"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/if_ether.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <cstring>
#include <filesystem>
#include <memory>

#include "base/posix.h"
#include "base/text.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

/// Each address of this machine, with its interface.
std::vector<std::pair<std::string, std::string>> local_addresses() {
  std::vector<std::pair<std::string, std::string>> addresses;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return addresses;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
      continue;
    SocketAddress own = SocketAddress::wildcard(address->sa_family);
    std::memcpy(&own, address, own.length());
    addresses.emplace_back(own.host(), entry->ifa_name);
  }
  return addresses;
}

std::string interface_named_by(const std::string& host) {
  for (const auto& [address, name] : local_addresses()) {
    if (address == host) return name;
  }
  return {};
}

}  // namespace

std::string find_device(const std::string& address) {
  if (if_nametoindex(address.c_str()) != 0) return address;
  const auto pci = parse_pci_address(address);
  if (!pci) return interface_named_by(address);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/net", ignored)) {
    const std::filesystem::path device =
        std::filesystem::canonical(entry.path() / "device", ignored);
    // A virtio NIC is a child of its PCIe device.
    const bool is_child = device.filename().string().starts_with("virtio");
    std::string name = entry.path().filename();
    if ((is_child ? device.parent_path() : device).filename() == *pci &&
        if_nametoindex(name.c_str()) != 0)
      return name;
  }
  return {};
}

bool ask_device(const std::string& device, unsigned long what, ifreq& request) {
  request.ifr_name[device.copy(request.ifr_name, sizeof request.ifr_name - 1)] = '\0';
  const FileDescriptor any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ioctl(any.get(), what, &request) == 0;
}

std::size_t mtu_of(const std::string& device) {
  ifreq request{};
  return ask_device(device, SIOCGIFMTU, request) ? request.ifr_mtu : ETH_DATA_LEN;
}

bool is_device_running(const std::string& device) {
  ifreq request{};
  return ask_device(device, SIOCGIFFLAGS, request) && (request.ifr_flags & IFF_RUNNING) != 0;
}

MacAddress ethernet_address_of(const std::string& device, const std::string& interface) {
  ifreq request{};
  const bool known = ask_device(device, SIOCGIFHWADDR, request);
  const int type = request.ifr_hwaddr.sa_family;
  if (!known || (type != ARPHRD_ETHER && type != ARPHRD_LOOPBACK)) {
    throw Error(Layer::device,
                fmt::format("interface '{}': {} does not carry Ethernet frames", interface, device),
                "Use stream_type: socket on it.");
  }
  MacAddress mac{};
  std::memcpy(mac.data(), request.ifr_hwaddr.sa_data, mac.size());
  return mac;
}

unsigned find_interface(const std::string& name_or_address) {
  return if_nametoindex(find_device(name_or_address).c_str());
}

std::string interface_with(const SocketAddress& address) {
  return address.is_loopback() ? "lo" : interface_named_by(address.host());
}

std::string list_addresses() {
  std::vector<std::string> texts;
  for (const auto& [address, name] : local_addresses())
    texts.push_back(address + " (" + name + ")");
  return join(texts);
}

}  // namespace gpuwire::detail
