#include "background.h"

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/fork.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

struct UnconfirmedMemory {
  std::shared_ptr<const void> owner;
  std::shared_ptr<Registration> registration;
};

struct Backlog : detail::ProcessStamp {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::string> warnings;
  /// Held while a warning is being logged, so that a caller does not return before another thread
  /// has logged the one that it took. A handler may close a stream, and so come here again.
  std::recursive_mutex logging;
  std::list<UnconfirmedMemory> unconfirmed;  ///< The GIL guards it.
};

/// It is never freed, since threads may use it until the process ends. A forked child gets its own.
Backlog& backlog() {
  static Backlog* only = nullptr;
  if (only == nullptr || only->is_inherited()) only = new Backlog;
  return *only;
}

/// It is kept, since an import would fail while the interpreter clears the program's variables at
/// exit.
nb::handle background_module() {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("gpuwire._background").release();
  return module;
}

std::optional<std::string> take_warning(Backlog& own) {
  const std::scoped_lock lock(own.mutex);
  if (own.warnings.empty()) return std::nullopt;
  std::string taken = std::move(own.warnings.front());
  own.warnings.pop_front();
  return taken;
}

void release_confirmed(Backlog& own) {
  for (std::list<UnconfirmedMemory> all = std::exchange(own.unconfirmed, {}); !all.empty();) {
    if (all.front().registration->deregister()) {
      all.pop_front();
    } else {
      own.unconfirmed.splice(own.unconfirmed.end(), all, all.begin());
    }
  }
}

void await_and_log_warnings(double timeout) {
  Backlog& own = backlog();
  {
    const WithoutGil unlocked;
    std::unique_lock lock(own.mutex);
    own.changed.wait_for(lock, detail::from_seconds(timeout),
                         [&] { return !own.warnings.empty(); });
  }
  log_warnings();
  release_confirmed(own);
}

}  // namespace

WarningHandler logging_handler() {
  background_module().attr("threads").attr("start_logging")();
  return [&own = backlog()](const std::string& warning) {
    const std::scoped_lock lock(own.mutex);
    own.warnings.push_back(warning);
    own.changed.notify_one();
  };
}

void log_warning(std::string_view warning) {
  call_background(
      [&](nb::handle module) { module.attr("_logger").attr("warning")("%s", to_text(warning)); });
}

void log_warnings() {
  Backlog& own = backlog();
  std::unique_lock turn(own.logging, std::try_to_lock);
  // At exit, the thread that holds the lock may never get the GIL again.
  for (const TimePoint end = detail::deadline_after(1s); !turn && Clock::now() < end;) {
    const WithoutGil unlocked;
    std::this_thread::sleep_for(100us);
    std::ignore = turn.try_lock();
  }
  while (const std::optional<std::string> warning = take_warning(own)) log_warning(*warning);
}

void keep_until_confirmed(std::shared_ptr<Registration> registration,
                          std::shared_ptr<const void> owner) {
  backlog().unconfirmed.push_back({std::move(owner), std::move(registration)});
}

bool call_background(const std::function<void(nb::handle module)>& call) noexcept {
  const nb::error_scope raised_already;
  try {
    call(background_module());
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void log_unseen_failure(const std::function<void()>& check) noexcept {
  call_background([&](nb::handle module) {
    try {
      check();
    } catch (const nb::python_error& error) {
      module.attr("log_failure")(error.value());
    }
  });
}

void bind_background(nb::module_& module) {
  module.def("_log_warnings", await_and_log_warnings, "timeout"_a);
}

}  // namespace gpuwire::python
