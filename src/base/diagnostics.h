#pragma once

#include <algorithm>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/limits.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

/// Any exception as an Error.
inline Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {Layer::system, "out of memory",
            advice_on_memory_limit().value_or("Free some memory, or use a smaller input.")};
  }
  return {Layer::system, exception.what(), "Check the machine's free memory and limits."};
}

/// Collects the warnings and the first failure of a group of threads. It takes a lock, so it is
/// for set-up and for the end of a run, not for the data path.
class Diagnostics {
 public:
  void warn(const std::string& warning) {
    const std::scoped_lock lock(mutex_);
    if (std::count(warnings_.begin(), warnings_.end(), warning) == 0) warnings_.push_back(warning);
  }
  std::vector<std::string> warnings() const {
    const std::scoped_lock lock(mutex_);
    return warnings_;
  }

  void fail(const Error& error) {
    const std::scoped_lock lock(mutex_);
    if (!error_) error_ = error;
  }
  std::optional<Error> error() const {
    const std::scoped_lock lock(mutex_);
    return error_;
  }

  /// Runs `body`, and records what it throws.
  template <class Body>
  void guard(Body&& body) {
    try {
      body();
    } catch (const std::exception& exception) {
      fail(as_error(exception));
    }
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> warnings_;
  std::optional<Error> error_;
};

}  // namespace gpuwire::detail
