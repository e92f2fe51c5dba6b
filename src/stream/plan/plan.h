#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/diagnostics.h"
#include "base/export.h"
#include "gpuwire/stream.h"

namespace gpuwire::detail {

class SuppliedMemory;

enum class EngineKind {
  none,
  loopback,
  udp,
  tcp,
  af_packet,
  capture,
  roce,
  dpdk,
  af_xdp,
  ibverbs,
  user
};

std::string_view name_of(EngineKind kind);

/// A config fitted to this machine and to the options.
struct Plan {
  /// Valid, with every reorder_type decided, and only the queues that will run.
  Config config;
  std::vector<EngineKind> engines;  ///< For each interface.
  std::vector<std::string> substitutions;
  /// The interfaces that got DPDK without asking for it.
  std::set<std::string> optional_engines{};
  /// The caller's memory, by a region's name.
  std::map<std::string, std::shared_ptr<SuppliedMemory>> supplied{};
  bool taps = false;
  std::optional<CudaStream> cuda_stream;  ///< As in StreamOptions.

  /// For one of this config's interfaces.
  EngineKind engine_of(const InterfaceConfig& interface) const {
    return engines[&interface - config.interfaces.data()];
  }
  /// Each text is listed once.
  void substitute(const std::string& text);
};

/// Throws Error for a config that cannot run here.
GPUWIRE_TOOLS_API Plan make_plan(const Config& config, const StreamOptions& options,
                                 Diagnostics& diagnostics);

/// The same after a change to a running plan's regions, queues or flows.
void refit(Plan& plan, const StreamOptions& options, Diagnostics& diagnostics);

/// Adds a warning for everything that would keep a valid config from running here as it is.
GPUWIRE_TOOLS_API void survey(const Config& config, Diagnostics& diagnostics);

GPUWIRE_TOOLS_API bool has_queues(const InterfaceConfig& interface);
/// The refusal of a config that leaves nothing to do. `kind` is "send ", "receive " or nothing.
GPUWIRE_TOOLS_API Error no_queue_to_run(const Config& config, std::string_view kind = {});

/// Warns if this process may not run on `core`.
GPUWIRE_TOOLS_API void check_core(std::optional<int> core, Diagnostics& diagnostics);

/// The refusal of a placeholder that is still in the config.
GPUWIRE_TOOLS_API Error unfilled(const Config& config, std::string_view path, std::string_view text,
                                 const std::string& advice);

}  // namespace gpuwire::detail
