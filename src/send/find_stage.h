#pragma once

#include <fmt/core.h>

#include "base/text.h"
#include "gpuwire/config.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

/// The stage of that name, or without a name the only one. Throws Error.
inline ReorderConfig& find_stage(Config& config, const std::string& name) {
  std::vector<std::string> names;
  ReorderConfig* found = nullptr;
  for (InterfaceConfig& interface : config.interfaces) {
    for (ReorderConfig& stage : interface.rx.reorder_configs) {
      names.push_back(stage.name);
      if (name.empty() || stage.name == name) found = &stage;
    }
  }
  if (found != nullptr && (!name.empty() || names.size() == 1)) return *found;
  throw Error(
      Layer::config,
      name.empty()
          ? fmt::format("the config has {} reorder stages, and a sender sends the stream of one",
                        names.size())
          : fmt::format("there is no reorder stage named '{}'", name),
      names.empty() ? "Add one under rx.reorder_configs." : "Name one: " + join(names) + ".");
}

}  // namespace gpuwire::detail
