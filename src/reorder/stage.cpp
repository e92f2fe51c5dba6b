#include "reorder/stage.h"

#include <bit>

#include "reorder/counter_names.h"
#include "reorder/cpu_mover.h"
#include "reorder/gpu_mover.h"
#include "reorder/stage_warnings.h"

namespace gpuwire::detail {
namespace {

std::shared_ptr<BatchPool> make_pool(const StageSpec& spec, Diagnostics* diagnostics) {
  return std::make_shared<BatchPool>(
      BatchPool::Spec{spec.output, spec.buffers, spec.buffer_bytes, spec.time_source},
      make_format(spec.config), diagnostics);
}

std::unique_ptr<Mover> make_mover(const StageSpec& spec, std::optional<int> gpu,
                                  const std::shared_ptr<BatchPool>& pool) {
  if (!gpu) return std::make_unique<CpuMover>(pool, spec.wait_policy);
  const GpuScope scope(gpu);
  return std::make_unique<GpuMover>(pool, spec.wait_policy);
}

}  // namespace

ReorderType choose_backend(ReorderType asked, MemoryKind packets, MemoryKind output) {
  if (asked != ReorderType::automatic) return asked;
  return packets == MemoryKind::device || needs_gpu(output) ? ReorderType::gpu : ReorderType::cpu;
}

Stage::Stage(const StageSpec& spec, Diagnostics* diagnostics)
    : spec_(spec),
      diagnostics_(diagnostics != nullptr ? *diagnostics : own_diagnostics_),
      gpu_(spec.config.reorder_type == ReorderType::gpu ? spec.output.gpu() : std::nullopt),
      pool_(make_pool(spec, &diagnostics_)),
      mover_(make_mover(spec, gpu_, pool_)),
      held_(mover_->hold_area(), spec.config.keep_header_bytes),
      window_(spec.config, pool_->format(), held_, *mover_),
      reader_(spec_.config, spec.cycle_buffers, *pool_, held_, window_, *mover_) {
  if (!spec.packets_on_device) return;
  const GpuScope scope(gpu_);
  if (pool_->format().method == MethodKind::counter && spec.config.keep_header_bytes == 0) {
    device_reader_ =
        std::make_unique<DeviceReader>(make_layout(spec.config, spec.cycle_buffers), *gpu_, reader_,
                                       window_, dynamic_cast<GpuMover&>(*mover_));
  } else {
    gather_ = std::make_unique<HeaderGather>(*gpu_, reader_);
  }
}

std::uint64_t Stage::push(std::span<const Packet> packets, TimePoint now,
                          const ArrivalTimes& times) {
  if (finished_) {
    throw Error(Layer::lifecycle, "packets were pushed after finish()", "Make a new stage.");
  }
  const GpuScope scope(gpu_);
  if (device_reader_) {
    device_reader_->push(packets, now, times);
  } else {
    window_.set_time(now);
    if (gather_) {
      gather_->read(packets, times);
    } else {
      reader_.read(packets, times);
    }
    reader_.end_push();
    mover_->mark();
  }
  starting_since_ =
      reader_.is_starting() ? starting_since_.value_or(now) : std::optional<TimePoint>();
  publish_counters();
  return ++pushes_;
}

std::uint64_t Stage::completed() {
  const GpuScope scope(gpu_);
  if (device_reader_) {
    device_reader_->poll();
    publish_counters();
  }
  return mover_->passed();
}

void Stage::drain() {
  const GpuScope scope(gpu_);
  if (device_reader_) device_reader_->settle();
  mover_->drain();
  publish_counters();
}

TimePoint Stage::next_timeout() const {
  const std::optional<TimePoint> oldest =
      starting_since_ ? starting_since_ : window_.oldest_arrival();
  return oldest && spec_.timeout != Duration::zero() ? *oldest + spec_.timeout : kNever;
}

void Stage::expire(TimePoint now) {
  if (now < next_timeout()) return;
  const GpuScope scope(gpu_);
  if (device_reader_) device_reader_->settle();
  if (starting_since_) {
    window_.set_time(*std::exchange(starting_since_, std::nullopt));
    reader_.start_now();
  }
  window_.expire(now - spec_.timeout);
  reader_.end_push();
  mover_->commit();
  publish_counters();
}

void Stage::finish() {
  if (finished_) return;
  finished_ = true;
  const GpuScope scope(gpu_);
  if (device_reader_) device_reader_->settle();
  starting_since_.reset();
  reader_.finish();
  window_.finish();
  mover_->drain();
  publish_counters();
  explain_stage(*this, diagnostics_);
}

void Stage::publish_counters() {
  Snapshot now{window_.counters(), window_.slot_counters()};
  for (const CounterName& counter : kReorderCounters)
    now.packets.*counter.member += reader_.rejections().counters().*counter.member;
  // The first packets are nearly always placed in the end.
  now.packets.placed += reader_.arrival_filter().waiting();
  const auto words = std::bit_cast<Words>(now);
  for (std::size_t i = 0; i < words.size(); ++i)
    published_[i].store(words[i], std::memory_order_relaxed);
}

Stage::Snapshot Stage::snapshot() const {
  Words words{};
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = published_[i].load(std::memory_order_relaxed);
  return std::bit_cast<Snapshot>(words);
}

ReorderCounters Stage::counters() const {
  ReorderCounters all = snapshot().packets;
  // Summed here, so that it also holds for a reading taken between two of the stores.
  all.received = all.placed + all.duplicate + all.late + all.malformed + all.overrun + all.outside +
                 all.control;
  return all;
}

SlotCounters Stage::slot_counters() const {
  return snapshot().slots;
}

}  // namespace gpuwire::detail
