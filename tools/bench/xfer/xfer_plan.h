#pragma once

// What the flags of `bench xfer` come to.

#include "bench/xfer/xfer.h"
#include "gpuwire/transfer.h"

namespace gpuwire::detail {

/// One row: `batch` slots of `bytes`, at the same offsets on both sides.
struct XferPoint {
  std::uint64_t bytes;
  std::uint64_t batch;
  std::uint64_t stride;

  std::uint64_t total() const { return bytes * batch; }
  std::uint64_t extent() const { return stride * batch; }
};

/// Throws Error for flags that contradict each other.
std::vector<XferPoint> plan_points(const XferOptions& options);
/// What both ranks must agree on, by flag.
Record shared_settings(const XferOptions& options);
TransferOptions engine_options(const XferOptions& options, const std::string& address);
/// The tuning flags given that mean nothing on `transport`.
std::vector<std::string> idle_flags(const XferOptions& options, const std::string& transport);

}  // namespace gpuwire::detail
