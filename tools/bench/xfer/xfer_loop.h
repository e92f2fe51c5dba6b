#pragma once

#include "bench/xfer/xfer_plan.h"

namespace gpuwire::detail {

struct XferEnds {
  TransferEngine& engine;
  const Registration& local;
  std::span<const std::byte> descriptor;  ///< The peer's.
};

struct XferRequests {
  std::size_t pieces;  ///< In each.
  std::size_t in_flight;
};

XferRequests plan_requests(const XferOptions& options, const XferPoint& point);

/// In µs, for each request: to make it, to submit it, and from then to its completion.
struct PhaseSamples {
  std::vector<double> prepare;
  std::vector<double> post;
  std::vector<double> transfer;
};

/// The timed loop of one point. All that it needs is made by the constructor.
class TimedLoop {
 public:
  TimedLoop() = default;
  TimedLoop(const TimedLoop&) = delete;
  TimedLoop& operator=(const TimedLoop&) = delete;
  virtual ~TimedLoop() = default;

  /// Up to --iters or --warmup-iters. Stops early at a failure, or an interrupt.
  virtual void run(std::uint32_t iters) = 0;

  // Of the last run.
  TransferStatus status() const { return status_; }
  TimePoint start() const { return start_; }
  TimePoint end() const { return end_; }
  /// From an iteration's first submission to its last completion.
  std::span<const double> samples_us() const { return samples_us_; }
  /// Empty without XferOptions::times_phases.
  const PhaseSamples& phases() const { return phases_; }

 protected:
  PhaseSamples phases_;
  std::vector<double> samples_us_;
  TransferStatus status_ = TransferStatus::done;
  TimePoint start_;
  TimePoint end_;
};

class XferLoop final : public TimedLoop {
 public:
  XferLoop(const XferOptions& options, const XferPoint& point, const XferEnds& ends);

  void run(std::uint32_t iters) override { look_up_ ? run_as<true>(iters) : run_as<false>(iters); }

 private:
  using Submit = TransferStatus (Request::*)(std::span<const Piece>, const RequestOptions&);

  template <bool kLookUp>
  void run_as(std::uint32_t iters);

  const XferEnds ends_;
  const bool look_up_;
  const Submit submit_;
  const std::size_t depth_;
  const XferRequests plan_;
  std::vector<Piece> pieces_;
  std::vector<Request> requests_;
  std::vector<TimePoint> began_;
  std::vector<TimePoint> posted_;  ///< For each request, if phases are timed.
};

/// Runs another language's loop in turns with XferLoop. Returns the keys that compare them, or
/// none if a request failed.
Record compare_with_cpp(const XferOptions& options, const XferPoint& point, const XferEnds& ends);

}  // namespace gpuwire::detail
