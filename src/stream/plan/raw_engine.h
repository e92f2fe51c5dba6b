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
  bool is_optional = false;  ///< The config did not ask for it, so af_packet stands in if it fails.
};

/// What decides whether a ConnectX can be given to DPDK unasked.
struct BypassConditions {
  bool has_module = false;
  bool has_privileges = false;
  /// Every receiving interface has flow_isolation, so the kernel keeps the port's other traffic.
  bool isolates = false;
};

/// The engine for the ConnectX `device`, in a config that names none.
RawEngine choose_for_connectx(const std::string& device, const BypassConditions& conditions);

/// `path` is that of the address. It opens no device.
RawEngine choose_raw_engine(const Config& config, const std::string& address,
                            const std::string& path);

}  // namespace gpuwire::detail
