#include "bench/xfer_loop.h"

#include "bench/interrupt.h"

namespace gpuwire::detail {

XferLoop::XferLoop(const XferOptions& options, const XferPoint& point, TransferEngine& engine,
                   const Registration& local, std::span<const std::byte> descriptor)
    : engine_(engine),
      local_(local),
      descriptor_(descriptor),
      look_up_(!options.use_session),
      submit_(options.op_type == "write" ? static_cast<Submit>(&Request::write)
                                         : static_cast<Submit>(&Request::read)),
      depth_(options.pipeline_depth),
      per_request_(options.batch_transfer ? point.batch : 1),
      began_(depth_) {
  constexpr std::size_t kMostSingles = 256;
  for (std::uint64_t i = 0; i < point.batch; ++i)
    pieces_.push_back({i * point.stride, i * point.stride, point.bytes});
  const Session session = engine.session(local, descriptor);
  const std::size_t in_flight =
      std::max(depth_, std::min(kMostSingles, depth_ * point.batch / per_request_));
  while (requests_.size() < in_flight) requests_.push_back(session.request(per_request_));
  samples_us_.resize(std::max({options.iters, options.warmup_iters, 1U}));  // Takes the faults now.
}

template <bool kLookUp>
void XferLoop::run_as(std::uint32_t iters) {
  const std::uint64_t per_iter = pieces_.size() / per_request_;
  const std::uint64_t total = iters * per_iter;
  const RequestOptions plain;
  std::uint64_t submitted = 0;
  samples_us_.clear();
  status_ = TransferStatus::done;
  start_ = end_ = Clock::now();
  for (std::uint64_t completed = 0; completed < total && !interrupted();) {
    const std::uint64_t limit =
        std::min({total, completed + requests_.size(), (samples_us_.size() + depth_) * per_iter});
    for (; submitted < limit; ++submitted) {
      const std::uint64_t slot = submitted % per_iter;
      if (slot == 0) began_[submitted / per_iter % depth_] = end_;
      if constexpr (kLookUp) engine_.session(local_, descriptor_);
      (requests_[submitted % requests_.size()].*submit_)(
          std::span(pieces_).subspan(slot * per_request_, per_request_), plain);
    }
    // Shorter than the engine's spin, so that this is a busy poll.
    status_ = requests_[completed % requests_.size()].wait(5ms);
    if (status_ == TransferStatus::pending) continue;
    if (status_ != TransferStatus::done) return;
    if (++completed % per_iter != 0) continue;
    end_ = Clock::now();
    samples_us_.push_back(to_seconds(end_ - began_[samples_us_.size() % depth_]) * 1e6);
  }
}

template void XferLoop::run_as<true>(std::uint32_t);
template void XferLoop::run_as<false>(std::uint32_t);

}  // namespace gpuwire::detail
