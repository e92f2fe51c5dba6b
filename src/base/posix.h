#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/fork.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

std::string describe_errno(int code = errno);
/// From the kernel's generator, and so fit for a key.
std::uint64_t random_word();
/// Whether the process has one of the CAP_* privileges.
bool has_capability(int capability);
/// An Error's advice on how to get them. `names` is a list as setcap takes it.
std::string capability_advice(const std::string& names);
/// Waits until `fd` is ready for `event` or has an error, or a signal comes. Returns what poll()
/// saw.
int await(int fd, short event, TimePoint deadline);

template <class T>
bool set_option(int socket, int level, int option, const T& value) {
  return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

/// Returns a socket's pending errno, or 0, and clears it.
int take_error(int socket);
/// Sets a receive buffer as large as privileges allow, and returns the size granted.
std::size_t set_receive_buffer(int socket, std::size_t bytes);

/// It is closed in a forked child.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) { close_on_fork(fd); }
  FileDescriptor(FileDescriptor&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), stamp_(other.stamp_) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(stamp_, other.stamp_);
    return *this;
  }
  ~FileDescriptor() {
    if (fd_ >= 0 && !stamp_.is_inherited()) end_close_on_fork(fd_, true);
  }

  /// For a descriptor that is opened while the application may be forking.
  static FileDescriptor from(const std::function<int()>& open) {
    return FileDescriptor(open_close_on_fork(open));
  }

  int get() const { return fd_; }
  int release() {
    end_close_on_fork(fd_, false);
    return std::exchange(fd_, -1);
  }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  ProcessStamp stamp_;
};

/// Another library's descriptor, which is closed in a forked child while this lives.
class BorrowedDescriptor {
 public:
  explicit BorrowedDescriptor(int fd) : descriptor_(fd) {}
  BorrowedDescriptor(const BorrowedDescriptor&) = delete;
  BorrowedDescriptor& operator=(const BorrowedDescriptor&) = delete;
  ~BorrowedDescriptor() { descriptor_.release(); }

 private:
  FileDescriptor descriptor_;
};

/// Throws an Error of `layer` with that advice if it cannot be read, or is larger than `most`.
std::string read_whole_file(const std::string& path, std::size_t most, Layer layer,
                            const std::string& advice);

}  // namespace gpuwire::detail
