#include "record/pipe.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <thread>

namespace gpuwire::detail {
namespace {

constexpr Duration kStallTimeAtEnd = 2s;

int standard_output = STDOUT_FILENO;
std::atomic<TimePoint> giving_up_from{kNever};

mode_t type_of(int file) {
  struct stat status{};
  return fstat(file, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

FileDescriptor open_without_blocking(const std::string& path) {
  return FileDescriptor(open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

bool is_standard_output(const std::string& path) {
  return path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1";
}

bool is_pipe_or_device(const std::string& path) {
  struct stat status{};
  return (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) ||
         path.starts_with("/dev/std") || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

void reserve_standard_output() {
  standard_output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (standard_output >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) return;
  throw Error(Layer::system, "cannot write to standard output: " + describe_errno(),
              "Leave standard output and standard error open.");
}

void give_up_stalled_pipes_from(TimePoint time) {
  TimePoint old = giving_up_from;
  while (old > Clock::now() && !giving_up_from.compare_exchange_weak(old, time)) {
  }
}

Pipe::Pipe(int file) : file_(file), writes_in_pieces_(type_of(file) != S_IFREG) {}

Pipe::Pipe(const std::string& path, Duration max_wait) {
  if (is_standard_output(path)) {
    // Opening a pipe again gives it flags of its own. That fails for another user's pipe.
    if (type_of(standard_output) == S_IFIFO)
      owned_ = open_without_blocking("/proc/self/fd/" + std::to_string(standard_output));
    file_ = owned_ ? owned_.get() : standard_output;
    writes_in_pieces_ = !owned_ && type_of(file_) != S_IFREG;
    return;
  }
  const TimePoint start = Clock::now();
  struct stat status{};
  const bool is_fifo = stat(path.c_str(), &status) == 0 && S_ISFIFO(status.st_mode);
  while (!(owned_ = open_without_blocking(path)) && errno == ENXIO && is_fifo &&
         Clock::now() - start < max_wait && !has_stalled(start)) {
    std::this_thread::sleep_for(10ms);
  }
  file_ = owned_.get();
}

bool Pipe::has_stalled(TimePoint last_progress) const {
  const TimePoint now = Clock::now();
  return stalled_ || now - last_progress >= max_wait_.load() ||
         (now >= giving_up_from.load() && now - last_progress >= kStallTimeAtEnd);
}

std::size_t Pipe::write(std::span<const std::byte> bytes) {
  std::size_t done = 0;
  for (TimePoint last_progress = Clock::now(); done < bytes.size();) {
    // A pipe that is ready takes PIPE_BUF bytes without blocking.
    if (!writes_in_pieces_ || await(file_, POLLOUT, kAtOnce) != 0) {
      const std::size_t most = writes_in_pieces_ ? PIPE_BUF : SIZE_MAX;
      const ssize_t written =
          ::write(file_, bytes.data() + done, std::min(bytes.size() - done, most));
      if (written > 0) {
        done += written;
        last_progress = Clock::now();
        continue;
      }
      if (errno != EAGAIN && errno != EINTR) break;
    }
    if ((stalled_ = has_stalled(last_progress))) {
      errno = ETIMEDOUT;
      break;
    }
    await(file_, POLLOUT, deadline_after(100ms));
  }
  return done;
}

}  // namespace gpuwire::detail
