#include "base/posix.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <array>

#include <system_error>

#include "gpuwire/error.h"

namespace gpuwire::detail {

bool has_capability(int capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets.at(CAP_TO_INDEX(capability)).effective & CAP_TO_MASK(capability)) != 0;
}

std::string capability_advice(const std::string& names) {
  return "Run as root, or run once: sudo setcap " + names +
         "+ep PATH-OF-THE-PROGRAM. If pip installed gpuwire, use setpriv instead, as "
         "docs/tuning.md shows.";
}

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

std::string read_whole_file(const std::string& path, std::size_t most, Layer layer,
                            const std::string& advice) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 65536> block{};
  while (text.size() <= most) {
    const ssize_t got = file ? ::read(file.get(), block.data(), block.size()) : -1;
    if (got == 0) return text;
    if (got > 0) {
      text.append(block.data(), got);
    } else if (errno != EINTR) {
      throw Error(layer, "cannot read " + path + ": " + describe_errno(), advice);
    }
  }
  throw Error(layer, path + " is larger than " + std::to_string(most >> 20) + " MiB", advice);
}

std::size_t set_receive_buffer(int socket, std::size_t bytes) {
  int size = static_cast<int>(bytes);
  if (!set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, size)) {
    set_option(socket, SOL_SOCKET, SO_RCVBUF, size);
  }
  socklen_t length = sizeof size;
  getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &size, &length);
  return size / 2;  // Linux doubles the figure, for its own overhead.
}

}  // namespace gpuwire::detail
