#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace gpuwire::detail {

/// This program, started again with other arguments. It dies with the thread that made it.
class Child {
 public:
  /// `max_wait` is how long the destructor lets it end by itself. `output`, if given, becomes its
  /// standard output and error. Throws Error.
  Child(std::vector<std::string> arguments, Duration max_wait, int output = -1);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// How it ended, as waitpid tells it. Empty while it runs.
  std::optional<int> poll();
  /// Ends it, and whatever it has started.
  void kill() const;

 private:
  pid_t process_;
  Duration max_wait_;
  std::optional<int> status_;
};

}  // namespace gpuwire::detail
