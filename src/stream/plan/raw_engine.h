#pragma once

#include "stream/plan/plan.h"

namespace gpuwire::detail {

/// The engine for an interface of Ethernet frames.
struct RawEngine {
  EngineKind kind;
  /// Set if `kind` is a substitute for what the config asks for. The text mentions --portable.
  std::optional<Error> obstacle{};
  std::string substitution{};
  std::string warning{};
};

/// `path` is that of the address. It opens no device.
RawEngine choose_raw_engine(const Config& config, const std::string& address,
                            const std::string& path);

}  // namespace gpuwire::detail
