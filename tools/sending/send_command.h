#pragma once

#include "gpuwire/sender.h"
#include "run/run.h"

namespace gpuwire::detail {

struct SendCommandOptions {
  ConfigOptions config;
  std::string input;  ///< May be empty if `sdp` is not.
  SenderOptions sender;
  std::uint64_t laps = 1;  ///< 0 is no limit.
  std::string sdp;
};

void send_command(const SendCommandOptions& options, Report& report);

}  // namespace gpuwire::detail
