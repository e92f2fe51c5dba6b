#pragma once
// What a forked child inherits. It has none of the parent's threads, so it can neither use nor
// destroy the parent's objects, and a socket that stayed open in it would hide the parent's death.

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>

#include "base/export.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

/// One more in a forked child than in its parent.
GPUWIRE_TOOLS_API std::uint32_t fork_depth() noexcept;
/// For the use of an inherited object.
GPUWIRE_TOOLS_API Error inherited_error();

/// From now on, the descriptor is closed in every forked child.
GPUWIRE_TOOLS_API void close_on_fork(int fd) noexcept;
/// The same for the descriptor that `open` returns, with no fork in between.
GPUWIRE_TOOLS_API int open_close_on_fork(const std::function<int()>& open);
/// Undoes close_on_fork(), and with `closes` closes the descriptor, with no fork in between.
GPUWIRE_TOOLS_API void end_close_on_fork(int fd, bool closes) noexcept;

/// Remembers the process that made it.
class ProcessStamp {
 public:
  bool is_inherited() const noexcept { return depth_ != fork_depth(); }
  void require_own_process() const {
    if (is_inherited()) throw inherited_error();
  }

 private:
  std::uint32_t depth_ = fork_depth();
};

/// Call before `owned` is destroyed or replaced. An inherited object is left as it is.
template <std::derived_from<ProcessStamp> T>
void abandon_if_inherited(std::unique_ptr<T>& owned) noexcept {
  if (owned && owned->is_inherited()) std::ignore = owned.release();
}

/// The same for an object with several owners.
template <std::derived_from<ProcessStamp> T>
std::shared_ptr<T> share_unless_inherited(std::unique_ptr<T> made) {
  return {made.release(), [](T* last) {
            if (!last->is_inherited()) delete last;
          }};
}

}  // namespace gpuwire::detail
