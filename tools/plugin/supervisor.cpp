#include "plugin/supervisor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstring>

#include "base/thread.h"
#include "plugin/runner.h"

namespace gpuwire::detail {
namespace {

using Step = SharedStatus::Step;

constexpr std::size_t kKeptOutput = 65536;

}  // namespace

PluginSupervisor::PluginSupervisor(const PluginOptions& options, const std::string& path)
    : options_(options),
      path_(path),
      memory_(sizeof(SharedStatus), std::nullopt),
      shared_status_(*new(memory_.data()) SharedStatus()) {
  path.copy(shared_status_.path.data(), shared_status_.path.size() - 1);
  shared_status_.enter(Step::set_up);
  if (options.in_process) {
    thread_ = start_thread("gw-plugin", {}, [this] { run_plugin(options_, shared_status_); });
    return;
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw Error(Layer::system, "cannot make a pipe: " + describe_errno(),
                "Raise the limit on open files (ulimit -n).");
  }
  pipe_ = FileDescriptor(ends[0]);
  const FileDescriptor writing(ends[1]);
  fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  std::vector<std::string> arguments = options.arguments;
  const SharedMemory::Name& name = memory_.name();
  // Right after "bench plugin", where no "--" can have come before it.
  arguments.insert(arguments.begin() + 3,
                   fmt::format("--supervised={},{},{}", name.process, name.descriptor, name.nonce));
  child_.emplace(std::move(arguments), 0s, writing.get());
}

void PluginSupervisor::end_run() {
  if (!shared_status_.time_is_up.exchange(true)) ended_run_ = Clock::now();
}

void PluginSupervisor::relay_output() {
  // A bounded amount, so that a plug-in which floods it cannot keep the deadlines from being seen.
  std::array<char, kKeptOutput> text;
  const ssize_t count = pipe_ ? read(pipe_.get(), text.data(), text.size()) : -1;
  if (count == 0) pipe_ = {};
  if (count <= 0) return;
  std::fwrite(text.data(), 1, count, stderr);
  output_.append(text.data(), count);
  if (output_.size() > kKeptOutput) output_.erase(0, output_.size() - kKeptOutput);
}

bool PluginSupervisor::watch(TimePoint wake) {
  await(pipe_.get(), POLLIN, std::min(wake, deadline_after(5ms)));
  if (!child_) return shared_status_.posted_bytes == 0;
  const std::optional<int> status = child_->poll();
  relay_output();
  if (!status && (fault_ = overdue())) child_.reset();
  if (status && (*status != 0 || shared_status_.posted_bytes == 0))
    fault_ = describe_death(*status);
  return !status && !fault_;
}

std::string PluginSupervisor::whereabouts() const {
  const Step step = shared_status_.step;
  const std::string name = SharedStatus::name_of(step);
  if (step < Step::init || step > Step::shutdown) return "during " + name;
  return fmt::format("in {} of {}", name,
                     shared_status_.in_smoke_test ? "the smoke test, nop" : options_.workload);
}

std::optional<Error> PluginSupervisor::overdue() const {
  const auto late = [](TimePoint since, double seconds) {
    return since != kAtOnce && since != kNever && to_seconds(Clock::now() - since) > seconds;
  };
  const Step step = shared_status_.step;
  if (step == Step::synchronize) {
    // The second test is for a process that is too stuck even to raise the flag.
    const TimePoint asked =
        shared_status_.in_smoke_test ? shared_status_.step_began.load() : ended_run_;
    if (!late(shared_status_.stop_raised, options_.grace) && !late(asked, 2 * options_.grace + 5))
      return std::nullopt;
    return Error(Layer::runtime,
                 fmt::format("{} ignored the stop flag for {:g} s {}, and was killed", path_,
                             options_.grace, whereabouts()),
                 "Look at the flag in every loop, or raise --grace.");
  }
  // Once the run has been ended, nobody waits out a long set-up.
  const bool is_unwanted = step <= Step::start && late(ended_run_, options_.grace);
  if (!is_unwanted && !late(shared_status_.step_began, options_.setup_timeout)) return std::nullopt;
  return Error(step == Step::load ? Layer::load : Layer::runtime,
               fmt::format("{} hung {}, and was killed", path_, whereabouts()),
               "If it is only slow, raise --setup-timeout.");
}

Error PluginSupervisor::describe_death(int status) const {
  const std::string how =
      WIFSIGNALED(status)
          ? fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
          : fmt::format("exited with status {}", WEXITSTATUS(status));
  return {shared_status_.step == Step::load ? Layer::load : Layer::runtime,
          fmt::format("{} {} {}", path_, how, whereabouts()),
          "Run it under a debugger with --in-process."};
}

void serve_supervisor(const PluginOptions& options) {
  // What it printed just before a crash is what its author needs most.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  const SharedMemory::Name name{static_cast<std::int32_t>(options.supervised.at(0)),
                                static_cast<std::int32_t>(options.supervised.at(1)),
                                options.supervised.at(2)};
  const SharedMemory memory(name, 0, sizeof(SharedStatus), std::nullopt);
  run_plugin(options, *reinterpret_cast<SharedStatus*>(memory.data()));
}

}  // namespace gpuwire::detail
