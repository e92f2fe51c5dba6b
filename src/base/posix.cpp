#include "base/posix.h"

#include <sys/random.h>

#include <system_error>

#include "gpuwire/error.h"

namespace gpuwire::detail {

int await(int fd, short event, TimePoint deadline) {
  pollfd ready{fd, event, 0};
  const timespec left = time_left(deadline);
  return ppoll(&ready, 1, &left, nullptr) > 0 ? ready.revents : 0;
}

int take_error(int socket) {
  int code = 0;
  socklen_t length = sizeof code;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &code, &length);
  return code;
}

std::string describe_errno(int code) {
  return std::generic_category().message(code);
}

std::uint64_t random_word() {
  std::uint64_t word = 0;
  if (TEMP_FAILURE_RETRY(getrandom(&word, sizeof word, 0)) == sizeof word) return word;
  throw Error(Layer::system, "cannot get random bytes: " + describe_errno(),
              "Allow the getrandom system call.");
}

}  // namespace gpuwire::detail
