#include "system/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/posix.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

Child::Child(std::vector<std::string> arguments, Duration max_wait, int output)
    : max_wait_(max_wait) {
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // If it was ignored, there would be no status to wait for.
  const pid_t parent = getpid();
  // The original may be a FileDescriptor, which fork closes.
  const int kept_output = output >= 0 ? fcntl(output, F_DUPFD_CLOEXEC, 0) : -1;
  process_ = output < 0 || kept_output >= 0 ? fork() : -1;
  if (process_ != 0 && kept_output >= 0) close(kept_output);
  if (process_ < 0) {
    throw Error(Layer::system, "cannot start a process: " + describe_errno(),
                "Raise the limit on processes (ulimit -u).");
  }
  // In a group of its own, so that Ctrl-C reaches only the parent, which then stops both in order.
  setpgid(process_, process_);
  if (process_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGTTOU, SIG_IGN);
  if (output >= 0 && (dup2(kept_output, STDOUT_FILENO) < 0 || dup2(kept_output, STDERR_FILENO) < 0))
    _exit(127);
  if (getppid() == parent) execv("/proc/self/exe", words.data());
  _exit(127);
}

Child::~Child() {
  // One that is stuck in a driver cannot be killed, and is left to the kernel.
  const TimePoint kill_at = deadline_after(max_wait_);
  while (!poll() && Clock::now() < kill_at + 10s) {
    if (Clock::now() >= kill_at) kill();
    std::this_thread::sleep_for(1ms);
  }
}

std::optional<int> Child::poll() {
  siginfo_t ended{};
  if (status_ || waitid(P_PID, process_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 ||
      ended.si_pid == 0)
    return status_;
  kill();  // Before it is reaped, while its group's id cannot be anyone else's.
  waitpid(process_, &status_.emplace(), 0);
  return status_;
}

void Child::kill() const {
  if (status_) return;
  ::kill(-process_, SIGKILL);
  ::kill(process_, SIGKILL);  // It may have left its group.
}

}  // namespace gpuwire::detail
