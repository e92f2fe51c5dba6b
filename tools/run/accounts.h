#pragma once

#include <string>

#include "gpuwire/stream.h"
#include "measure/report.h"

namespace gpuwire::detail {

/// A stream's counters, added up over its queues and stages.
struct Totals {
  std::uint64_t rx_packets = 0;
  std::uint64_t rx_bytes = 0;
  std::uint64_t unmatched = 0;
  std::uint64_t dropped = 0;  ///< For every other reason.
  std::uint64_t tx_packets = 0;
  std::uint64_t tx_bytes = 0;
  std::uint64_t placed = 0;
  std::uint64_t discarded = 0;  ///< Late, malformed or overrun.
  std::uint64_t filled = 0;     ///< Slots.
  std::uint64_t missing = 0;    ///< Likewise.
  std::uint64_t resyncs = 0;
  std::vector<std::string> left_out;  ///< The names of those sources.
  std::size_t rx_queues = 0;
  std::size_t tx_queues = 0;
  std::size_t stages = 0;
};

Totals add_up(Stream& stream);

/// The rates between two readings and the loss so far, as one line.
std::string describe_rates(const Totals& before, const Totals& now, double seconds);

/// Adds rx, tx and reorder to the result file, in the config's order. Returns the closing lines.
std::vector<std::string> record_accounts(Stream& stream, double seconds, Report& report);

}  // namespace gpuwire::detail
