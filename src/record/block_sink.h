#pragma once

#include "base/diagnostics.h"
#include "record/sink.h"

namespace gpuwire::detail {

/// Throws Error if the method cannot write that format.
void check_write_method(const RecorderOptions& options);

/// Writes pcap, or raw records end to end, in large blocks and on a thread of its own, which
/// reports failures to `diagnostics`. Throws Error.
std::unique_ptr<Sink> make_block_sink(const std::string& path, const RecorderOptions& options,
                                      Diagnostics& diagnostics);

}  // namespace gpuwire::detail
