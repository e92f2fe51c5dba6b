#pragma once

#include <filesystem>
#include <thread>

#include "gpuwire/transfer.h"

namespace gpuwire::nixl {

/// Until the result is destroyed, keeps a file in `folder` up to date with the engine's counters,
/// in the form that Prometheus's textfile collector reads. Throws Error if it cannot write there.
std::jthread publish_counters(const TransferEngine& engine, const std::filesystem::path& folder);

}  // namespace gpuwire::nixl
