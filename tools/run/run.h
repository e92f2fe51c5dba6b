#pragma once

// `check`, `run` and `read`. Like every command, they add to a report as they go, and throw Error
// or call Report::fail.

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/reader.h"
#include "gpuwire/recorder.h"
#include "gpuwire/stream.h"
#include "measure/report.h"
#include "run/replay.h"
#include "run/stage_output.h"

namespace gpuwire::detail {

struct ConfigOptions {
  std::string path;
  std::vector<std::string> overrides;
};

void check_command(const ConfigOptions& options, Report& report);

struct RunOptions {
  /// Whether the packets come from a file that can be read again, and not from a network or a pipe.
  bool is_repeatable() const;

  ConfigOptions config;
  StreamOptions stream;
  std::optional<double> seconds;  ///< 0 is no limit.
  std::string mode = "both";      ///< Or "tx", "rx", "server" or "client".
  OutputOptions output;
  std::string publish;
  std::string record;
  RecorderOptions recorder{RecordFormat::pcap};
  ReplayOptions replay;
  std::string metrics;
};

void run_command(const RunOptions& options, Report& report);

struct ReadOptions {
  std::string name;
  ReaderOptions reader;
  OutputOptions output;
  double seconds = 0;  ///< 0 is no limit.
};

void read_command(const ReadOptions& options, Report& report);

}  // namespace gpuwire::detail
