#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "gpuwire/error.h"

namespace gpuwire::test {

/// Collects what gpuwire's threads give to a WarningHandler. It must outlast their owner.
class Warnings {
 public:
  WarningHandler handler() {
    return [this](const std::string& warning) {
      const std::scoped_lock lock(mutex_);
      heard_.push_back(warning);
    };
  }

  std::vector<std::string> heard() const {
    const std::scoped_lock lock(mutex_);
    return heard_;
  }

  /// How many of them have `text`.
  std::size_t count(std::string_view text) const {
    std::size_t found = 0;
    for (const std::string& warning : heard()) found += warning.find(text) != warning.npos ? 1 : 0;
    return found;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> heard_;
};

}  // namespace gpuwire::test
