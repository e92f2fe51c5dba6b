#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <shared_mutex>

namespace gpuwire::detail {
namespace {

/// Linux's default for the highest limit on open files.
constexpr std::size_t kMostDescriptors = std::size_t{1} << 20;

// Descriptors belong to the whole process, and so does this record of them.
std::array<std::atomic<std::uint64_t>, kMostDescriptors / 64> marked;
std::shared_mutex forking;
std::atomic<std::uint32_t> depth{0};

void in_child() {
  ++depth;
  for (std::size_t word = 0; word < marked.size(); ++word) {
    if (marked[word].load() == 0) continue;
    for (std::uint64_t bits = marked[word].exchange(0); bits != 0; bits &= bits - 1)
      close(static_cast<int>(word * 64) + std::countr_zero(bits));
  }
  // The lock knows its holder by a thread id, which has changed.
  std::construct_at(&forking);
}

[[maybe_unused]] const int kHandlersInstalled =
    pthread_atfork([] { forking.lock(); }, [] { forking.unlock(); }, in_child);

bool has_mark(int fd) {
  return fd > STDERR_FILENO && static_cast<std::size_t>(fd) < kMostDescriptors;
}

}  // namespace

std::uint32_t fork_depth() noexcept {
  return depth.load(std::memory_order_relaxed);
}

Error inherited_error() {
  return {Layer::lifecycle, "this object was made before a fork, and works only in the parent",
          "Make a new stream or engine in the child."};
}

void close_on_fork(int fd) noexcept {
  if (has_mark(fd)) marked[fd / 64] |= std::uint64_t{1} << (fd % 64);
}

int open_close_on_fork(const std::function<int()>& open) {
  const std::shared_lock lock(forking);
  const int fd = open();
  close_on_fork(fd);
  return fd;
}

void end_close_on_fork(int fd, bool closes) noexcept {
  const std::shared_lock lock(forking);
  if (has_mark(fd)) marked[fd / 64] &= ~(std::uint64_t{1} << (fd % 64));
  if (closes) close(fd);
}

}  // namespace gpuwire::detail
