#pragma once

// The timed loop of `bench raw-lat`.

#include <functional>

#include "bench/raw_lat/raw_lat.h"
#include "traffic/traffic.h"

namespace gpuwire::detail {

struct Arrived {
  std::int64_t time_ns = 0;  ///< When the poll returned.
  Timestamp stamp;
  std::vector<std::byte> payload;
};

/// One way of moving a packet.
struct PacketPath {
  /// Returns the times before and after the call that sends it.
  std::function<std::pair<std::int64_t, std::int64_t>(std::span<const std::byte>)> send;
  /// Looks once. Returns whether it filled in the arrival.
  std::function<bool(Arrived&)> poll;
};

struct Intervals {
  std::vector<double> send, to_stamp, from_stamp, total;  ///< In µs.
  std::uint64_t timeouts = 0;
  TimeSource clock = TimeSource::worker;
};

/// One at a time, from one thread to another. Throws Error if one arrives changed.
Intervals time_packets(const Traffic& traffic, const PacketPath& path,
                       const RawLatOptions& options);
/// The same for the loop that one would write by hand: UDP on loopback, with no timestamps.
Intervals time_plainly(const Traffic& traffic, const RawLatOptions& options);

}  // namespace gpuwire::detail
