#pragma once

// Writing to pipes, devices and standard output, whose readers may stall.

#include <atomic>
#include <span>
#include <string>

#include "base/export.h"
#include "base/posix.h"

namespace gpuwire::detail {

/// Whether it is /dev/stdout, or another name for it.
GPUWIRE_TOOLS_API bool is_standard_output(const std::string& path);
/// Also true of /dev/stdout and the like, which may lead to a regular file that the shell has open.
GPUWIRE_TOOLS_API bool is_pipe_or_device(const std::string& path);

/// Keeps standard output for a Pipe. From now on, whatever else is written there goes to standard
/// error. Throws Error.
GPUWIRE_TOOLS_API void reserve_standard_output();

/// From `time` on, every Pipe gives up on a reader that takes nothing for two seconds. A signal
/// handler may call it. A time that has passed is never put off.
GPUWIRE_TOOLS_API void give_up_stalled_pipes_from(TimePoint time);

class GPUWIRE_TOOLS_API Pipe {
 public:
  /// Waits up to `max_wait` for a named pipe to get a reader. On failure it is false, and sets
  /// errno.
  Pipe(const std::string& path, Duration max_wait);
  /// Writes to a descriptor that stays its caller's.
  explicit Pipe(int file);

  explicit operator bool() const { return file_ >= 0; }

  /// Returns how many bytes it wrote. If not all, errno says why: ETIMEDOUT for a stalled reader,
  /// after which it waits no more.
  std::size_t write(std::span<const std::byte> bytes);
  /// From now on, this one gives up on a reader that takes nothing for so long. For any thread.
  void set_stall_timeout(Duration max_wait) { max_wait_ = max_wait; }

 private:
  bool has_stalled(TimePoint last_progress) const;

  FileDescriptor owned_;
  int file_ = -1;
  /// Set where a large write could block, since other programs share the descriptor's flags.
  bool writes_in_pieces_ = false;
  bool stalled_ = false;
  std::atomic<Duration> max_wait_{Duration::max()};
};

}  // namespace gpuwire::detail
