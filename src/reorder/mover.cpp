#include "reorder/mover.h"

#include <utility>

namespace gpuwire::detail {
namespace {

// Brief patience waits at most this long at a stretch, and a tenth of the time in the long run.
constexpr Duration kAllowance = 100ms;
constexpr int kAllowanceShare = 10;

}  // namespace

Mover::Mover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience)
    : pool_(std::move(pool)),
      conversion_(conversion),
      patience_(patience),
      allowance_(kAllowance),
      allowance_time_(Clock::now()) {}

std::uint32_t Mover::take(TimePoint deadline) {
  if (!candidate_) candidate_ = pool_->take_free(deadline);
  if (!candidate_) return kNoBuffer;
  if (const GpuEvent* last_use = pool_->pending_use(*candidate_)) {
    // On a live stream, queueing behind a slow consumer would only move the loss to the socket.
    const bool consumer_is_behind =
        patience_ == Patience::brief && !pool_->in_production(*candidate_);
    if (consumer_is_behind || !order_after(*last_use)) {
      if (!last_use->wait_until(deadline)) return kNoBuffer;
    }
  }
  return *std::exchange(candidate_, std::nullopt);
}

std::uint32_t Mover::acquire(std::int64_t /*batch*/) {
  std::uint32_t buffer = take(TimePoint{});
  if (buffer != kNoBuffer) return buffer;
  commit();  // The application cannot return batches that it has not been given.
  if (patience_ == Patience::none) return take(TimePoint{});
  while (patience_ == Patience::full && !giving_up_ && buffer == kNoBuffer) {
    buffer = take(deadline_after(10ms));
  }
  return buffer != kNoBuffer ? buffer : wait_briefly();
}

std::uint32_t Mover::wait_briefly() {
  const TimePoint start = Clock::now();
  allowance_ = std::min(kAllowance, allowance_ + (start - allowance_time_) / kAllowanceShare);
  allowance_time_ = start;
  if (allowance_ < 1ms) return kNoBuffer;
  const std::uint32_t buffer = take(start + allowance_);
  allowance_ -= Clock::now() - start;
  return buffer;
}

}  // namespace gpuwire::detail
