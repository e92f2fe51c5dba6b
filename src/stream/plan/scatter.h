#pragma once
// Which stages can have `reorder_engine: hw`, as far as their config tells.

#include <cstdint>

#include "gpuwire/config.h"

namespace gpuwire::detail {

/// What keeps a stage's packets from being received into their slots; null if nothing does.
const char* obstacle_to_scatter(const RxConfig& rx, const ReorderConfig& stage);

/// The stage that would have a queue's packets received that way, or null.
const ReorderConfig* scattering_stage(const RxConfig& rx, const QueueConfig& queue);

/// The bytes before the samples, in a frame with the usual headers.
std::uint32_t frame_header_bytes(const ReorderConfig& stage);

}  // namespace gpuwire::detail
