#include "base/limits.h"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <vector>

#include "base/posix.h"

namespace gpuwire::detail {
namespace {

rlim_t limit_of(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::string advice_on_file_limit() {
  return fmt::format("Raise the limit on open files (ulimit -n), which is {}.",
                     limit_of(RLIMIT_NOFILE));
}

bool has_room_for_stacks(std::size_t threads) {
  pthread_attr_t defaults;
  std::size_t stack = 0;
  if (threads == 0 || pthread_getattr_default_np(&defaults) != 0) return true;
  pthread_attr_getstacksize(&defaults, &stack);
  pthread_attr_destroy(&defaults);
  const std::size_t bytes = (stack + (std::size_t{1} << 20)) * threads;  // With guards and TLS.
  void* const room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

}  // namespace

std::optional<std::string> advice_on_memory_limit() {
  for (const auto& [resource, flag] : {std::pair(RLIMIT_AS, 'v'), std::pair(RLIMIT_DATA, 'd')}) {
    if (limit_of(resource) == RLIM_INFINITY) continue;
    return fmt::format("Raise the limit on virtual memory (ulimit -{}), which is {} MiB.", flag,
                       limit_of(resource) >> 20);
  }
  return {};
}

std::optional<std::string> advice_on_exhausted_limit(int files, std::size_t threads) {
  std::vector<FileDescriptor> held;
  while (std::ssize(held) < files) {
    if (!held.emplace_back(eventfd(0, EFD_CLOEXEC))) return advice_on_file_limit();
  }
  return has_room_for_stacks(threads) ? std::nullopt : advice_on_memory_limit();
}

std::string advice_for(const std::string& message, const std::string& advice) {
  const auto quotes = [&](int code) {
    return message.find(describe_errno(code)) != std::string::npos;
  };
  if (quotes(ENFILE)) return "Raise the system's limit on open files (sysctl fs.file-max).";
  if (quotes(EMFILE)) return advice_on_file_limit();
  // Memory can run out for other reasons too, so the caller's advice stays.
  const auto memory = quotes(ENOMEM) ? advice_on_memory_limit() : std::nullopt;
  return memory && advice.find("ulimit -") == std::string::npos ? *memory + " " + advice : advice;
}

}  // namespace gpuwire::detail
