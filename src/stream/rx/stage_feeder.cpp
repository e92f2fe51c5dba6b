#include "stream/rx/stage_feeder.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kGpuPollInterval = 25us;

}  // namespace

StageFeeder::StageFeeder(const StageSpec& spec, std::shared_ptr<ChunkPool> chunks,
                         Diagnostics& diagnostics)
    : Reorder(std::make_unique<Stage>(spec, &diagnostics)),
      chunks_(std::move(chunks)),
      in_use_(chunks_->spec().chunks) {}

StageFeeder::~StageFeeder() {
  // The chunks go before the stage does, so no kernel may still be reading them.
  Diagnostics ignored;
  ignored.guard([&] { stage().drain(); });
}

TimePoint StageFeeder::service(TimePoint caught_up) {
  ChunkPool& chunks = *chunks_;
  for (std::size_t turn = 0; turn < in_use_.size(); ++turn) {
    if (!arriving_) arriving_ = chunks.filled().try_pop();
    if (!arriving_ || chunks.hold_of(*arriving_) != nullptr) break;
    in_use_[pushed_ % in_use_.size()] = *arriving_;
    pushed_ = stage().push(chunks[*arriving_].used(), Clock::now(), {chunks[*arriving_].times_ns});
    arriving_.reset();
  }
  if (freed_ < pushed_) {
    for (const std::uint64_t done = stage().completed(); freed_ < done; ++freed_) {
      chunks.release(in_use_[freed_ % in_use_.size()]);
    }
  }
  if (!arriving_ && chunks.filled().empty()) stage().expire(caught_up);
  return arriving_ || freed_ < pushed_ ? deadline_after(kGpuPollInterval) : stage().next_timeout();
}

void StageFeeder::finish(Diagnostics& diagnostics) {
  diagnostics.guard([&] {
    while (arriving_ || !chunks_->filled().empty()) {
      if (const GpuEvent* copy = arriving_ ? chunks_->hold_of(*arriving_) : nullptr) copy->wait();
      service(TimePoint{});
    }
    stage().finish();
  });
  chunks_->free().close();  // After a failure, the poller must not wait for this stage.
  stage().pool().close();
}

}  // namespace gpuwire::detail
