#include "measure/interrupt.h"

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "record/pipe.h"

namespace gpuwire::detail {
namespace {

std::atomic<bool> caught{false};
/// Set by end_on_interrupt(), and never freed.
std::atomic<const char*> partial_path{nullptr};

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (const char* const partial = partial_path) {
      unlink(partial);
      return end_by(signal);
    }
    // timeout(1) and terminals can deliver one request twice, so only a later one is final.
    static std::atomic<std::time_t> first{0};
    if (!caught.exchange(true)) first = std::time(nullptr);
    give_up_stalled_pipes_from(kAtOnce);
    // A closing terminal sends SIGHUP more than once.
    if (signal != SIGHUP && std::time(nullptr) - first >= 2) end_by(signal);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup ignores it.
  // These then show as errors of the write that caused them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void end_on_interrupt(const std::string& partial) {
  partial_path = strdup(partial.c_str());
  if (caught) std::raise(SIGTERM);
}

bool interrupted() {
  return caught;
}

void sleep_until_interrupted(TimePoint deadline) {
  while (!interrupted() && Clock::now() < deadline) {
    std::this_thread::sleep_until(std::min(deadline, deadline_after(10ms)));
  }
}

}  // namespace gpuwire::detail
