#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "gpuwire/error.h"

namespace gpuwire::detail {

/// Takes a stream's warnings from its threads, which must not wait for a slow terminal.
class LiveWarnings {
 public:
  WarningHandler handler() {
    return [this](const std::string& warning) {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(warning);
    };
  }
  std::vector<std::string> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(waiting_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> waiting_;
};

}  // namespace gpuwire::detail
