#include "reorder/stage.h"

#include <fmt/core.h>

#include <bit>

#include "reorder/cpu_mover.h"
#include "reorder/gpu_mover.h"

namespace gpuwire::detail {
namespace {

std::shared_ptr<BatchPool> make_pool(const StageSpec& spec, const Layout& layout, Notes* notes) {
  const auto& types = spec.config.data_types;
  return std::make_shared<BatchPool>(
      BatchPool::Spec{spec.output, spec.buffers, spec.buffer_bytes, layout.slots,
                      types ? std::optional(types->output_type) : std::nullopt},
      notes);
}

std::unique_ptr<Mover> make_mover(const StageSpec& spec, std::optional<int> gpu,
                                  const std::shared_ptr<BatchPool>& pool) {
  const Conversion conversion = make_conversion(spec.config.data_types);
  if (!gpu) return std::make_unique<CpuMover>(pool, conversion, spec.patience);
  const GpuScope scope(gpu);
  return std::make_unique<GpuMover>(pool, conversion, spec.patience);
}

}  // namespace

ReorderType choose_backend(ReorderType asked, MemoryKind packets, MemoryKind output) {
  if (asked != ReorderType::automatic) return asked;
  return packets == MemoryKind::device || needs_gpu(output) ? ReorderType::gpu : ReorderType::cpu;
}

Stage::Stage(const StageSpec& spec, Notes* notes)
    : spec_(spec),
      gpu_(spec.config.reorder_type == ReorderType::gpu ? spec.output.gpu() : std::nullopt),
      layout_(make_layout(spec.config, spec.cycle_buffers)),
      pool_(make_pool(spec, layout_, notes)),
      mover_(make_mover(spec, gpu_, pool_)),
      window_(layout_, spec.config.open_batches, spec.config.missing_action, *mover_),
      gate_(spec.config, *pool_, window_) {
  if (spec.packets_on_device) {
    const GpuScope scope(gpu_);
    intake_ = std::make_unique<DeviceIntake>(layout_, *gpu_, gate_, window_,
                                             dynamic_cast<GpuMover&>(*mover_));
  }
}

std::uint64_t Stage::push(std::span<const Packet> packets, TimePoint now) {
  if (finished_) {
    throw Error(Layer::lifecycle, "packets were pushed after finish()", "Make a new stage.");
  }
  const GpuScope scope(gpu_);
  if (intake_) {
    intake_->push(packets, now);
  } else {
    window_.set_time(now);
    admit_from_host(packets);
    window_.shelve_suspects();
    mover_->mark();
  }
  publish_counters();
  return ++pushes_;
}

void Stage::admit_from_host(std::span<const Packet> packets) {
  constexpr std::size_t kAtATime = 32;
  const Layout layout = layout_;  // A copy can stay in registers.
  std::array<Arrival, kAtATime> arrivals;
  for (; !packets.empty(); packets = packets.subspan(std::min(kAtATime, packets.size()))) {
    const std::size_t count = std::min(kAtATime, packets.size());
    for (std::size_t i = 0; i < count; ++i) {
      if (i + kAtATime < packets.size()) __builtin_prefetch(packets[i + kAtATime].data, 0, 2);
      arrivals[i] = layout.locate(packets[i]);
    }
    gate_.admit(std::span(arrivals).first(count));
  }
}

std::uint64_t Stage::completed() {
  const GpuScope scope(gpu_);
  if (intake_) {
    intake_->poll();
    publish_counters();
  }
  return mover_->passed();
}

void Stage::drain() {
  const GpuScope scope(gpu_);
  if (intake_) intake_->settle();
  mover_->drain();
  publish_counters();
}

TimePoint Stage::next_timeout() const {
  const std::optional<TimePoint> oldest = window_.oldest_arrival();
  return oldest && spec_.timeout != Duration::zero() ? *oldest + spec_.timeout : kNever;
}

void Stage::expire(TimePoint now) {
  if (now < next_timeout()) return;
  const GpuScope scope(gpu_);
  if (intake_) intake_->settle();
  window_.expire(now - spec_.timeout);
  mover_->commit();
  publish_counters();
}

void Stage::finish() {
  if (finished_) return;
  finished_ = true;
  const GpuScope scope(gpu_);
  if (intake_) intake_->settle();
  window_.finish();
  mover_->drain();
  publish_counters();
}

void Stage::explain(Notes& notes) const {
  const ReorderConfig& config = spec_.config;
  const ReorderCounters seen = counters();
  const std::uint32_t bytes = gate_.too_long();
  if (bytes != 0 && gate_.packet_size() == 0) {
    notes.fail(Error(
        Layer::config,
        fmt::format("reorder '{}': a batch of {} packets of {} sample bytes does not fit in the {} "
                    "bytes of a buffer of region '{}'",
                    config.name, layout_.slots, bytes, spec_.buffer_bytes, config.memory_region),
        fmt::format("Set the region's buf_size to {} or more.",
                    output_bytes(config.data_types, bytes) * layout_.slots)));
  } else if (bytes != 0) {
    notes.warn(fmt::format(
        "reorder '{}': packets with {} sample bytes were malformed, since a slot takes {}; set "
        "packet_size to the longest",
        config.name, bytes, gate_.packet_size()));
  } else if (seen.malformed != 0 && seen.placed == 0) {
    notes.warn(fmt::format(
        "reorder '{}': every packet was malformed: cut short, a fragment, or without the bytes at "
        "offsets {} to {}; check payload_byte_offset, bit_offset and offset_base",
        config.name, layout_.first_byte, layout_.end_byte));
  }
}

void Stage::publish_counters() {
  const auto values = std::bit_cast<Snapshot>(window_.counters());
  for (std::size_t i = 0; i < values.size(); ++i) {
    published_[i].store(values[i], std::memory_order_relaxed);
  }
}

ReorderCounters Stage::counters() const {
  Snapshot values{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = published_[i].load(std::memory_order_relaxed);
  }
  auto all = std::bit_cast<ReorderCounters>(values);
  // Summed again, so that it also holds for a reading taken between two of the stores.
  all.received = all.placed + all.duplicate + all.late + all.malformed + all.overrun;
  return all;
}

}  // namespace gpuwire::detail
