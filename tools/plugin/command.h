#pragma once

#include "run/run.h"

namespace gpuwire::detail {

struct PluginOptions {
  std::string plugin;
  std::string workload = "nop";
  ConfigOptions config;  ///< With no path, software loopback.
  bool portable = false;
  int gpu = 0;
  std::uint32_t blocks = 0;  ///< 0 for a number that suits the queues.
  std::uint32_t threads = 0;
  std::vector<std::string> params;
  double seconds = 5;
  double warmup_seconds = 0.2;
  double interval = 1;
  double grace = 2;
  double setup_timeout = 60;
  bool in_process = false;
  bool list = false;
  std::string csv;

  std::vector<std::string> arguments;  ///< The whole command line.
  /// In the child only: the name of the parent's SharedStatus.
  std::vector<std::uint64_t> supervised;
};

void bench_plugin(const PluginOptions& options, Report& report);

}  // namespace gpuwire::detail
