// The module's entry: DPDK's one environment, and the devices in it.

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>

#include <mutex>
#include <set>

#include "engines/dpdk/module/ethdev.h"

namespace gpuwire::detail {
namespace {

/// DPDK leaves its set-up calls to one thread at a time.
std::mutex devices_mutex;
std::set<std::string> devices_in_use;

void start(const std::vector<std::string>& arguments) {
  // It keeps pointers to them.
  static std::vector<std::string> kept = arguments;
  static std::vector<char*> words(kept.size() + 1);
  for (std::size_t i = 0; i < kept.size(); ++i) words[i] = kept[i].data();
  rte_openlog_stream(stderr);
  // An application that has started it shares it.
  if (rte_eal_init(static_cast<int>(kept.size()), words.data()) < 0 && rte_errno != EALREADY)
    check_dpdk(-std::max(rte_errno, 1), "start", Layer::system);
}

std::unique_ptr<DpdkPort> open(const std::vector<std::string>& devargs) {
  const std::string name = devargs[0].substr(0, devargs[0].find(','));
  std::unique_lock lock(devices_mutex);
  if (devices_in_use.contains(name)) {
    throw Error(Layer::device, name + " is in use by another stream or interface",
                "Give interfaces that share a port the very same address.");
  }
  int outcome = -ENODEV;
  for (std::size_t i = 0; i < devargs.size() && outcome != 0; ++i)
    outcome = rte_dev_probe(devargs[i].c_str());
  check_dpdk(outcome, "use " + name, Layer::device);

  std::uint16_t port = 0;
  rte_eth_dev_info info{};
  RTE_ETH_FOREACH_DEV(port) {
    if (rte_eth_dev_info_get(port, &info) != 0 || name != rte_dev_name(info.device)) continue;
    devices_in_use.insert(name);
    lock.unlock();
    return adopt_ethdev(port, std::shared_ptr<rte_device>(info.device, [name](rte_device* device) {
                          const std::scoped_lock closing(devices_mutex);
                          rte_dev_remove(device);
                          devices_in_use.erase(name);
                        }));
  }
  check_dpdk(-ENODEV, "find a port of " + name, Layer::device);
  return nullptr;
}

}  // namespace

void check_dpdk(int outcome, const std::string& action, Layer layer) {
  if (outcome >= 0) return;
  throw Error(layer, "DPDK cannot " + action + ": " + rte_strerror(-outcome),
              "See its message above; GPUWIRE_DPDK_ARGS=--log-level=debug says more.");
}

}  // namespace gpuwire::detail

extern "C" GPUWIRE_API const gpuwire::detail::DpdkModule* gpuwire_dpdk_module() {
  static const gpuwire::detail::DpdkModule entry{GPUWIRE_VERSION_TEXT, gpuwire::detail::start,
                                                 gpuwire::detail::open};
  return &entry;
}
