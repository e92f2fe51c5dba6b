#include "bench/xfer/xfer_loop.h"

#include "measure/interrupt.h"
#include "measure/samples.h"

namespace gpuwire::detail {

XferRequests plan_requests(const XferOptions& options, const XferPoint& point) {
  constexpr std::size_t kMostSingles = 256;
  const std::size_t depth = options.pipeline_depth;
  const std::size_t pieces = options.batch_transfer ? point.batch : 1;
  return {pieces, std::max(depth, std::min(kMostSingles, depth * point.batch / pieces))};
}

XferLoop::XferLoop(const XferOptions& options, const XferPoint& point, const XferEnds& ends)
    : ends_(ends),
      look_up_(!options.use_session),
      submit_(options.op_type == "write" ? static_cast<Submit>(&Request::write)
                                         : static_cast<Submit>(&Request::read)),
      depth_(options.pipeline_depth),
      plan_(plan_requests(options, point)),
      began_(depth_) {
  for (std::uint64_t i = 0; i < point.batch; ++i)
    pieces_.push_back({i * point.stride, i * point.stride, point.bytes});
  const Session session = ends.engine.session(ends.local, ends.descriptor);
  while (requests_.size() < plan_.in_flight) {
    const TimePoint start = Clock::now();
    requests_.push_back(session.request(plan_.pieces));
    if (options.times_phases) phases_.prepare.push_back(to_seconds(Clock::now() - start) * 1e6);
  }
  if (options.times_phases) {
    posted_.resize(requests_.size());
    phases_.post.resize(options.iters);
    phases_.transfer.resize(options.iters);
  }
  samples_us_.resize(std::max({options.iters, options.warmup_iters, 1U}));  // Takes the faults now.
}

template <bool kLookUp>
void XferLoop::run_as(std::uint32_t iters) {
  const std::uint64_t per_iter = pieces_.size() / plan_.pieces;
  const std::uint64_t total = iters * per_iter;
  const RequestOptions ready{.data_ready = true};
  std::uint64_t submitted = 0;
  const bool times_phases = !posted_.empty();
  samples_us_.clear();
  phases_.post.clear();
  phases_.transfer.clear();
  status_ = TransferStatus::done;
  start_ = end_ = Clock::now();
  for (std::uint64_t completed = 0; completed < total && !interrupted();) {
    const std::uint64_t limit =
        std::min({total, completed + requests_.size(), (samples_us_.size() + depth_) * per_iter});
    for (; submitted < limit; ++submitted) {
      const std::uint64_t slot = submitted % per_iter;
      if (slot == 0) began_[submitted / per_iter % depth_] = end_;
      if constexpr (kLookUp) ends_.engine.session(ends_.local, ends_.descriptor);
      const TimePoint before = times_phases ? Clock::now() : kAtOnce;
      (requests_[submitted % requests_.size()].*submit_)(
          std::span(pieces_).subspan(slot * plan_.pieces, plan_.pieces), ready);
      if (!times_phases) continue;
      const TimePoint after = posted_[submitted % posted_.size()] = Clock::now();
      phases_.post.push_back(to_seconds(after - before) * 1e6);
    }
    // Shorter than the engine's spin, so that this is a busy poll.
    status_ = requests_[completed % requests_.size()].wait(5ms);
    if (status_ == TransferStatus::pending) continue;
    if (status_ != TransferStatus::done) return;
    if (times_phases) {
      const Duration waited = Clock::now() - posted_[completed % posted_.size()];
      phases_.transfer.push_back(to_seconds(waited) * 1e6);
    }
    if (++completed % per_iter != 0) continue;
    end_ = Clock::now();
    samples_us_.push_back(to_seconds(end_ - began_[samples_us_.size() % depth_]) * 1e6);
  }
}

template void XferLoop::run_as<true>(std::uint32_t);
template void XferLoop::run_as<false>(std::uint32_t);

Record compare_with_cpp(const XferOptions& options, const XferPoint& point, const XferEnds& ends) {
  constexpr std::uint32_t kTurns = 40;
  const std::uint32_t iters = std::max(options.iters / 10, 1U);
  const std::unique_ptr<TimedLoop> foreign = options.make_loop(options, point, ends);
  XferLoop own(options, point, ends);
  const std::array<TimedLoop*, 2> loops{&own, foreign.get()};
  std::vector<double> cpp_seconds, ratios, added;
  for (std::uint32_t turn = 0; turn < kTurns; ++turn) {
    std::array<double, 2> seconds{};
    for (const std::uint32_t which : {turn % 2, 1 - turn % 2}) {
      TimedLoop& loop = *loops[which];
      loop.run(iters);
      if (loop.samples_us().size() != iters) return {};
      seconds[which] = to_seconds(loop.end() - loop.start()) / iters;
    }
    cpp_seconds.push_back(seconds[0]);
    ratios.push_back(seconds[0] / seconds[1]);
    added.push_back(seconds[1] - seconds[0]);
  }
  const std::uint64_t requests = point.batch / plan_requests(options, point).pieces;
  return {{"cpp_gb_per_s", static_cast<double>(point.total()) / median(cpp_seconds) * 1e-9},
          {"over_cpp", median(ratios)},
          {"added_us", median(added) * 1e6 / static_cast<double>(requests)}};
}

}  // namespace gpuwire::detail
