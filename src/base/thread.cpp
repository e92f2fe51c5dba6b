#include "base/thread.h"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "base/limits.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

// A function, not a constant, so that it is read before this library pins any thread.
const cpu_set_t& initial_affinity() {
  static const cpu_set_t cores = [] {
    cpu_set_t set;
    CPU_ZERO(&set);
    sched_getaffinity(getpid(), sizeof set, &set);
    return set;
  }();
  return cores;
}

}  // namespace

bool core_is_allowed(int core) {
  return core >= 0 && core < CPU_SETSIZE && CPU_ISSET(core, &initial_affinity());
}

std::vector<int> allowed_cores() {
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (core_is_allowed(core)) cores.push_back(core);
  }
  return cores;
}

void pin_to_core(std::optional<int> core) {
  if (!core || !core_is_allowed(*core)) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(*core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

std::jthread start_thread(std::string name, std::optional<int> core, std::function<void()> body) {
  return start_thread(std::move(name), core,
                      [body = std::move(body)](const std::stop_token&) { body(); });
}

std::jthread start_thread(std::string name, std::optional<int> core,
                          std::function<void(const std::stop_token&)> body) {
  constexpr std::size_t kLongestName = 15;
  name.resize(std::min(name.size(), kLongestName));
  try {
    return std::jthread(
        [name = std::move(name), core, body = std::move(body)](const std::stop_token& stop) {
          sigset_t signals;
          sigemptyset(&signals);
          for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGALRM}) sigaddset(&signals, signal);
          pthread_sigmask(SIG_BLOCK, &signals, nullptr);
          pthread_setname_np(pthread_self(), name.c_str());
          prctl(PR_SET_TIMERSLACK, 1000);  // In ns. The default, 50 µs, would spoil pacing.
          // An unpinned thread must not inherit the single core of a pinned creator.
          sched_setaffinity(0, sizeof(cpu_set_t), &initial_affinity());
          pin_to_core(core);
          body(stop);
        });
  } catch (const std::system_error& error) {
    throw Error(
        Layer::system, std::string("cannot start a thread: ") + error.what(),
        advice_on_exhausted_limit(0, 1).value_or("Raise the limit on processes (ulimit -u, or a "
                                                 "container's pids.max), or use fewer queues."));
  }
}

}  // namespace gpuwire::detail
