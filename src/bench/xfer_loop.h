#pragma once

#include "bench/xfer_plan.h"

namespace gpuwire::detail {

/// The timed loop of one point. All that it needs is made by the constructor.
class XferLoop {
 public:
  XferLoop(const XferOptions& options, const XferPoint& point, TransferEngine& engine,
           const Registration& local, std::span<const std::byte> descriptor);

  /// Up to --iters or --warmup-iters. Stops early at a failure, or an interrupt.
  void run(std::uint32_t iters) { look_up_ ? run_as<true>(iters) : run_as<false>(iters); }

  // Of the last run.
  TransferStatus status() const { return status_; }
  TimePoint start() const { return start_; }
  TimePoint end() const { return end_; }
  /// From an iteration's first submission to its last completion.
  std::span<const double> samples_us() const { return samples_us_; }

 private:
  using Submit = TransferStatus (Request::*)(std::span<const Piece>, const RequestOptions&);

  template <bool kLookUp>
  void run_as(std::uint32_t iters);

  TransferEngine& engine_;
  const Registration& local_;
  std::span<const std::byte> descriptor_;
  const bool look_up_;
  const Submit submit_;
  const std::size_t depth_;
  const std::size_t per_request_;
  std::vector<Piece> pieces_;
  std::vector<Request> requests_;
  std::vector<TimePoint> began_;
  std::vector<double> samples_us_;
  TransferStatus status_ = TransferStatus::done;
  TimePoint start_;
  TimePoint end_;
};

}  // namespace gpuwire::detail
