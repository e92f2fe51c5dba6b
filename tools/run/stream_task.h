#pragma once

#include <atomic>
#include <optional>

#include "measure/report.h"

namespace gpuwire::detail {

/// Work on a stream that can come to an end by itself, and with it the run.
class StreamTask {
 public:
  virtual ~StreamTask() = default;

  virtual std::optional<int> core() const { return std::nullopt; }
  /// The thread's body. Returns when the work is done, or soon after stop().
  virtual void run() = 0;
  void stop() { stopping_ = true; }
  /// Adds its closing line, once the stream has stopped.
  virtual void conclude(double seconds, Report& report) const = 0;

 protected:
  std::atomic<bool> stopping_{false};
};

}  // namespace gpuwire::detail
