#pragma once

#include <exception>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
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

/// Collects the warnings and the first failure of a group of threads. It takes a lock, so it is not
/// for each packet.
class Diagnostics {
 public:
  /// How often a thread that moves packets looks for something to warn of.
  static constexpr Duration kReviewInterval = 250ms;

  Diagnostics() = default;
  /// The handler gets each warning when it arises, from one thread at a time.
  explicit Diagnostics(WarningHandler handler) : handler_(std::move(handler)) {}

  /// Adds a warning that stays. The same text is added only once.
  void warn(const std::string& warning);
  /// Replaces all that `source` has to say at present. A warning whose numbers alone have changed
  /// keeps its place, and reaches the handler again only after some seconds, or if `is_final`.
  void review(const void* source, const std::vector<std::string>& warnings, bool is_final = false);
  /// The latest text of each, in the order that they first arose.
  std::vector<std::string> warnings() const;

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
  struct Warning {
    std::string text;
    std::string reported{};  ///< What the handler last got.
    TimePoint next_report = kAtOnce;
    bool holds = true;
  };
  /// A warning's source, or null for warn(), and its text without the numbers that may change.
  using Topic = std::pair<const void*, std::string>;

  /// Needs `mutex_`. Returns whether the handler should get the text now.
  bool record(Topic topic, const std::string& text, bool is_final);

  const WarningHandler handler_;
  std::mutex reporting_;  ///< Held around the handler's calls, and taken before `mutex_`.
  mutable std::mutex mutex_;
  std::list<Warning> warnings_;
  std::map<Topic, Warning*> topics_;
  std::optional<Error> error_;
};

}  // namespace gpuwire::detail
