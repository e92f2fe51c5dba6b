#pragma once

// One timed attempt to receive loopback UDP at a given rate.

#include <cstdint>
#include <numeric>
#include <optional>

#include "base/diagnostics.h"

namespace gpuwire::detail {

struct IngestTrial {
  std::uint32_t size = 0;  ///< Of a datagram's payload.
  std::uint32_t tx_queues = 0;
  std::uint32_t queues = 0;  ///< Those that receive.
  std::optional<int> gpu;
  double gbit_per_s = 0;  ///< Of payload, over all queues; 0 is as fast as it goes.
  double seconds = 0;

  /// Both kinds of trial get the same memory, socket buffer and cores.
  static constexpr std::size_t kQueueBytes = std::size_t{128} << 20;
  std::optional<int> rx_core(std::uint32_t queue) const;
  std::optional<int> tx_core(std::uint32_t queue) const;
  /// Flow f goes from send queue f modulo tx_queues to receive queue f modulo queues.
  std::uint32_t flows() const { return std::lcm(tx_queues, queues); }
  /// For one send queue, in frame bytes.
  double pacing_mbps() const;
};

struct IngestOutcome {
  std::uint64_t sent = 0;
  std::uint64_t arrived = 0;
  double seconds = 0;  ///< Until the last had arrived.
};

/// Through a stream, into batches whose data is checked.
IngestOutcome ingest_into_batches(const IngestTrial& trial, bool offloads,
                                  Diagnostics& diagnostics);
/// With sendmmsg and recvmmsg alone, into memory that nothing reads.
IngestOutcome ingest_plainly(const IngestTrial& trial);

}  // namespace gpuwire::detail
