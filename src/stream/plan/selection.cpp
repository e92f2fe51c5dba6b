#include "stream/plan/selection.h"

#include <fmt/core.h>

#include "base/text.h"
#include "config/derived.h"

namespace gpuwire::detail {
namespace {

void select_interfaces(Plan& plan, const StreamOptions& options) {
  std::vector<std::string> names;
  names.reserve(plan.config.interfaces.size());
  for (const InterfaceConfig& interface : plan.config.interfaces) names.push_back(interface.name);
  const std::vector<std::string>& wanted = options.interfaces;
  std::vector<std::string> named = wanted;
  for (const auto& [name, sources] : options.sources) named.push_back(name);
  for (const std::string& name : named) {
    if (std::count(names.begin(), names.end(), name) != 0) continue;
    throw Error(Layer::config, fmt::format("there is no interface named '{}'", name),
                suggest(name, names));
  }
  for (InterfaceConfig& interface : plan.config.interfaces) {
    const bool chosen =
        wanted.empty() || std::count(wanted.begin(), wanted.end(), interface.name) != 0;
    // One with no queue at all is started for the queues that may be added.
    const bool waits = chosen && !has_queues(interface) && options.pcap.empty();
    plan.engines.push_back(waits ? EngineKind::loopback : EngineKind::none);
    if (chosen) continue;
    interface.rx = {};
    interface.tx = {};
  }
}

}  // namespace

void select_queues(Plan& plan, const StreamOptions& options, Diagnostics& diagnostics) {
  select_interfaces(plan, options);
  const bool from_capture = !options.pcap.empty();
  const InterfaceConfig* fed = nullptr;
  for (const InterfaceConfig& interface : plan.config.interfaces) {
    const bool better = fed == nullptr ||
                        (fed->rx.reorder_configs.empty() && !interface.rx.reorder_configs.empty());
    if (!interface.rx.queues.empty() && better) fed = &interface;
  }
  for (InterfaceConfig& interface : plan.config.interfaces) {
    if (from_capture && &interface != fed && !interface.rx.queues.empty()) {
      diagnostics.warn(fmt::format("the capture feeds interface '{}'; '{}' receives nothing",
                                   fed->name, interface.name));
      interface.rx = {};
    }
    // Sending flows may match on the flex items.
    if (options.direction == Direction::tx) interface.rx = {.flex_items = interface.rx.flex_items};
    if (options.direction == Direction::rx || from_capture) interface.tx = {};
    if (has_queues(interface))
      plan.engines[&interface - plan.config.interfaces.data()] = EngineKind::loopback;
  }
  // A stage does not wait for interfaces that receive nothing.
  for (InterfaceConfig& interface : plan.config.interfaces) {
    for (ReorderConfig& stage : interface.rx.reorder_configs) {
      std::erase_if(stage.other_interfaces, [&](const std::string& name) {
        return find_by(plan.config.interfaces, &InterfaceConfig::name, name)->rx.queues.empty();
      });
    }
  }
}

}  // namespace gpuwire::detail
