#include "base/notifier.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace gpuwire::detail {

// std::atomic::wait has no deadline, hence the futex.
void Notifier::wake() {
  syscall(SYS_futex, &rings_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void Notifier::sleep(std::uint32_t seen, TimePoint deadline) {
  const timespec left = time_left(deadline);
  syscall(SYS_futex, &rings_, FUTEX_WAIT_PRIVATE, seen, &left, nullptr, 0);
}

}  // namespace gpuwire::detail
