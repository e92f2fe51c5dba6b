#pragma once

#include <thread>

#include "base/posix.h"
#include "memory/shared_memory.h"
#include "plugin/command.h"
#include "plugin/shared_status.h"
#include "system/child.h"

namespace gpuwire::detail {

/// Runs a plug-in in a child process and holds it to its deadlines; or with --in-process, on a
/// thread with none.
class PluginSupervisor {
 public:
  PluginSupervisor(const PluginOptions& options, const std::string& path);
  PluginSupervisor(const PluginSupervisor&) = delete;
  PluginSupervisor& operator=(const PluginSupervisor&) = delete;
  ~PluginSupervisor() { end_run(); }

  const SharedStatus& shared_status() const { return shared_status_; }
  void end_run();
  /// Passes on the plug-in's output for a few milliseconds, or until `wake`. False once it has
  /// ended.
  bool watch(TimePoint wake);

  // To read after that.
  /// Why it had to be ended, or how it died.
  const std::optional<Error>& fault() const { return fault_; }
  /// The end of what it wrote.
  const std::string& output() const { return output_; }

 private:
  void relay_output();
  std::optional<Error> overdue() const;
  std::string whereabouts() const;
  Error describe_death(int status) const;

  const PluginOptions& options_;
  const std::string path_;
  SharedMemory memory_;
  SharedStatus& shared_status_;
  FileDescriptor pipe_;
  std::string output_;
  std::optional<Error> fault_;
  TimePoint ended_run_ = kNever;
  std::optional<Child> child_;
  std::jthread thread_;
};

/// The child's whole life.
void serve_supervisor(const PluginOptions& options);

}  // namespace gpuwire::detail
