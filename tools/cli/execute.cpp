#include <array>

#include "base/diagnostics.h"
#include "cli/flags.h"
#include "measure/interrupt.h"
#include "measure/overwriting.h"
#include "record/output_file.h"

namespace gpuwire::detail {
namespace {

void require_apart(const std::string& output, const std::vector<std::string>& others) {
  for (const std::string& other : others) {
    if (!is_same_file(output, other)) continue;
    throw Error(Layer::config, output + " is named both as an output and as another file",
                "Give each output a file of its own.");
  }
}

/// A refused command may have taken one of its inputs for the value of --json. So its result
/// replaces no file after a usage error, and only an earlier result after any other refusal.
bool may_write_result(const Invocation& invocation, const Report& report) {
  if (start_of(invocation.json, 1).empty() || !report.error()) return true;
  const Layer layer = report.error()->layer();
  if (layer != Layer::config && layer != Layer::input) return true;
  return invocation.run && is_result_file(invocation.json);
}

/// Whether data goes to standard output. Throws if more than one kind would.
bool writes_standard_output(const Invocation& invocation) {
  const auto count =
      std::count_if(invocation.outputs.begin(), invocation.outputs.end(), is_standard_output) +
      (is_standard_output(invocation.json) ? 1 : 0);
  if (count <= 1) return count == 1;
  throw Error(Layer::config, "more than one output would go to standard output",
              "Give all but one of them a file.");
}

int exit_status(const Report& report) {
  if (!report.error()) return 0;
  return report.error()->layer() == Layer::config ? 2 : 1;
}

/// Memory can also run out where nothing may throw, as when a large JSON tree is destroyed. While
/// this lives, that ends the process with an error and a result file rather than with an abort.
class OutOfMemoryExit {
 public:
  OutOfMemoryExit(Report& report, std::function<void()> write_result)
      : report_(report), write_result_(std::move(write_result)) {
    current_ = this;
    previous_ = std::set_terminate([] { current_->on_terminate(); });
  }
  OutOfMemoryExit(const OutOfMemoryExit&) = delete;
  OutOfMemoryExit& operator=(const OutOfMemoryExit&) = delete;
  ~OutOfMemoryExit() { std::set_terminate(previous_); }

 private:
  void on_terminate() {
    std::set_terminate(previous_);
    try {
      if (const auto exception = std::current_exception()) std::rethrow_exception(exception);
    } catch (const std::bad_alloc& exception) {
      reserve_.reset();
      report_.fail(as_error(exception));
      write_result_();
      _exit(exit_status(report_));
    }
    std::terminate();
  }

  static inline OutOfMemoryExit* current_ = nullptr;
  Report& report_;
  std::function<void()> write_result_;
  std::terminate_handler previous_;
  using Reserve = std::array<char, std::size_t{1} << 20>;
  std::unique_ptr<Reserve> reserve_{new (std::nothrow) Reserve};
};

}  // namespace

int execute(const std::function<void(Invocation&)>& parse) {
  catch_interrupts();
  Report report;
  const auto attempt = [&](auto step) {
    try {
      step();
    } catch (const std::exception& exception) {
      report.fail(as_error(exception));
    }
  };

  Invocation invocation;
  attempt([&] { parse(invocation); });
  if (!invocation.run && !report.error()) return 0;
  if (report.error()) invocation.run = nullptr;
  report.command = invocation.command;
  if (invocation.force) allow_any_overwrite();

  // Opened first, so that a long run does not end by finding that it cannot report.
  std::optional<OutputFile> json;
  const auto write_result = [&] {
    attempt([&] {
      if (!json || !may_write_result(invocation, report)) return;
      json->write(report.to_json());
      json->commit();
    });
  };
  const OutOfMemoryExit out_of_memory(report, write_result);
  std::vector<std::string> taken = invocation.inputs;
  std::transform(taken.begin(), taken.end(), taken.begin(), path_of_input);
  attempt([&] {
    require_apart(invocation.json, taken);
    require_apart(invocation.json, invocation.outputs);
    require_replaceable(invocation.json);
    const bool prints_data = writes_standard_output(invocation);
    // While /dev/stdout still leads to the file that the shell opened.
    attempt([&] {
      for (const std::string& output : invocation.outputs) {
        require_apart(output, taken);
        taken.push_back(output);
      }
    });
    if (prints_data) reserve_standard_output();
    if (!invocation.json.empty() && may_write_result(invocation, report))
      json.emplace(invocation.json);
    if (invocation.ends_on_signal) end_on_interrupt(json ? json->partial_path() : "");
    if (!report.error()) invocation.run(report);
  });
  write_result();
  return exit_status(report);
}

}  // namespace gpuwire::detail
