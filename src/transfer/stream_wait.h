#pragma once

#include <algorithm>
#include <map>

#include "memory/gpu.h"

namespace gpuwire::detail {

/// The earlier work of CUDA streams that a request has to wait for: at most one stream on each GPU.
/// One thread at a time may use it.
class StreamWait {
 public:
  /// Makes the event for a GPU now, so that follow() does not allocate. Throws Error.
  void prepare(int gpu) {
    const GpuScope scope(gpu);
    marks_.try_emplace(gpu);
  }

  /// Forgets the last request's streams.
  void clear() {
    for (auto& [gpu, mark] : marks_) mark.is_followed = mark.is_pending = false;
  }

  /// Adds the work that is queued on `stream` now, unless a stream of that GPU has been added since
  /// clear(). Throws Error.
  void follow(int gpu, CudaStream stream) {
    if (const auto known = marks_.find(gpu); known != marks_.end() && known->second.is_followed)
      return;
    const GpuScope scope(gpu);
    Mark& mark = marks_[gpu];
    mark.is_followed = true;
    // An event would take microseconds to pass even an idle stream.
    mark.is_pending = !cuda::is_idle(stream);
    if (mark.is_pending) mark.event.record(stream);
  }

  /// Whether any work was unfinished when it was last looked at. This does not call CUDA.
  bool is_pending() const {
    return std::ranges::any_of(marks_, [](const auto& entry) { return entry.second.is_pending; });
  }

  /// Asks the GPUs whether all the work has finished. Throws Error.
  bool poll() {
    for (auto& [gpu, mark] : marks_) mark.is_pending = mark.is_pending && !mark.event.done();
    return !is_pending();
  }

 private:
  struct Mark {
    GpuEvent event;
    bool is_followed = false;
    bool is_pending = false;
  };

  std::map<int, Mark> marks_;  ///< By GPU.
};

}  // namespace gpuwire::detail
