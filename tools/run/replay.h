#pragma once

#include <memory>
#include <string>

#include "gpuwire/stream.h"
#include "run/stream_task.h"

namespace gpuwire::detail {

struct ReplayOptions {
  std::string path;
  double speed = 1;            ///< Of the capture's own pace.
  std::optional<double> mbps;  ///< A set rate instead; 0 is as fast as it goes.
};

/// Gives the config's first send queue the pacing that a replay needs. Throws Error without one.
void prepare_replay(const ReplayOptions& options, Config& config);
/// Sends a capture's packets through that queue. Throws Error.
std::unique_ptr<StreamTask> make_replay(const ReplayOptions& options, Stream& stream);

}  // namespace gpuwire::detail
