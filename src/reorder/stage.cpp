#include "reorder/stage.h"

#include <bit>

#include "reorder/copy_mover.h"
#include "reorder/counter_names.h"
#include "reorder/cpu_mover.h"
#include "reorder/kernel_mover.h"
#include "reorder/stage_warnings.h"

namespace gpuwire::detail {
namespace {

/// For a queue that has no timeout.
constexpr Duration kDefaultMergeTimeout = 10ms;

std::shared_ptr<BatchPool> make_pool(const StageSpec& spec, Diagnostics* diagnostics) {
  // Each input may have two turns' packets held. Longer packets than jumbo frames get less room.
  const std::size_t merge_bytes =
      (spec.inputs > 1 ? spec.inputs : 0) * 2 * InputMerger::kPacketsPerTurn *
      round_up<std::size_t>(std::min<std::size_t>(spec.longest_packet, 16384), 512);
  const bool is_copied = spec.config.reorder_type == ReorderType::gpu && spec.packets_on_host;
  return std::make_shared<BatchPool>(
      BatchPool::Spec{spec.output, spec.buffers, spec.buffer_bytes, spec.time_source, merge_bytes,
                      is_copied, is_copied && spec.config.data_types, spec.cuda_stream.has_value(),
                      spec.config.overlap},
      make_format(spec.config), diagnostics);
}

std::unique_ptr<Mover> make_mover(const StageSpec& spec, std::optional<int> gpu,
                                  const std::shared_ptr<BatchPool>& pool) {
  if (!gpu) return std::make_unique<CpuMover>(pool, spec.wait_policy);
  const GpuScope scope(gpu);
  if (spec.packets_on_host)
    return std::make_unique<CopyMover>(pool, spec.wait_policy, spec.cuda_stream);
  return std::make_unique<KernelMover>(pool, spec.wait_policy, spec.cuda_stream);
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
      sources_(pool_->format(), events_),
      window_(spec.config, pool_->format(), sources_, events_, *mover_),
      sequencer_(spec.config, pool_->format(), spec.has_clock, held_, sources_, window_),
      merger_(spec.inputs, spec.timeout != 0ns ? spec.timeout : kDefaultMergeTimeout, held_,
              sequencer_, window_),
      reader_(spec_.config, spec.cycle_buffers, *pool_, held_, sequencer_, window_, merger_,
              *mover_) {
  if (spec.packets_on_device) expect_packets_on_device();
}

Stage::~Stage() = default;

void Stage::set_backlog(StageBacklog& backlog) {
  backlog_ = &backlog;
  mover_->set_backlog(backlog);
}

DirectSlots& Stage::place_directly(const DirectSlots::Spec& spec) {
  direct_ = std::make_unique<DirectSlots>(spec, reader_.counter_layout().value(), *pool_, window_,
                                          reader_, *mover_);
  return *direct_;
}

void Stage::expect_packets_on_device() {
  const GpuScope scope(gpu_);
  if (const std::optional<Layout>& layout = reader_.counter_layout()) {
    device_reader_ = std::make_unique<DeviceReader>(*layout, *gpu_, reader_, sequencer_, window_,
                                                    dynamic_cast<KernelMover&>(*mover_));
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
  set_time(now);
  read(packets, times);
  return end_push();
}

void Stage::set_time(TimePoint now) {
  now_ = now;
  if (!device_reader_) window_.set_time(now);
}

void Stage::read(std::span<const Packet> packets, const ArrivalTimes& times) {
  if (direct_) direct_->stop_aiming();  // These have come by another poller.
  if (device_reader_) return device_reader_->push(packets, now_, times);
  if (gather_) return gather_->read(packets, times);
  reader_.read(packets, times);
}

void Stage::join_heads(std::span<const Datagram> datagrams) {
  for (const Datagram& each : datagrams) {
    if (each.bytes_in_head == 0 || each.data == nullptr) continue;
    mover_->add_job(
        {each.header, const_cast<std::byte*>(each.data), each.bytes_in_head, SideJob::Kind::join});
  }
}

void Stage::read(std::span<Datagram> datagrams) {
  join_heads(datagrams);
  reader_.read(datagrams);
}

std::size_t Stage::read_run(std::span<Datagram> packets, std::uint32_t period) {
  join_heads(packets.first(2 * std::size_t{period}));
  return reader_.read_run(packets, period);
}

std::uint64_t Stage::end_push() {
  if (!device_reader_) {
    reader_.end_push();
    mover_->mark();
  }
  last_packet_at_ = now_;
  starting_since_ =
      reader_.is_starting() ? starting_since_.value_or(now_) : std::optional<TimePoint>();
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
  return std::min(batch_deadline(), doubt_deadline());
}

TimePoint Stage::doubt_deadline() const {
  const bool has_doubts = sequencer_.holds_repeats() || reader_.protocol().has_doubts() ||
                          reader_.arrival_filter().holds_resized();
  return spec_.is_live && has_doubts ? last_packet_at_ + sequencer_.pause() : kNever;
}

TimePoint Stage::batch_deadline() const {
  const std::optional<TimePoint> oldest =
      starting_since_ ? starting_since_ : window_.oldest_arrival();
  return oldest && spec_.timeout != Duration::zero() ? *oldest + spec_.timeout : kNever;
}

void Stage::expire(TimePoint now) {
  if (now < next_timeout()) return;
  const GpuScope scope(gpu_);
  if (device_reader_) device_reader_->settle();
  if (direct_) direct_->stop_aiming();
  if (now >= doubt_deadline()) reader_.settle_doubts();
  sequencer_.settle_repeats();
  const bool has_timed_out = now >= batch_deadline();
  if (starting_since_ && has_timed_out) {
    window_.set_time(*std::exchange(starting_since_, std::nullopt));
    reader_.start_now();
  }
  if (has_timed_out) sequencer_.expire(now - spec_.timeout);
  reader_.end_push();
  mover_->commit();
  publish_counters();
}

bool Stage::saw_conflict() const {
  return mover_->saw_conflict();
}

void Stage::finish() {
  if (finished_) return;
  finished_ = true;
  const GpuScope scope(gpu_);
  if (device_reader_) device_reader_->settle();
  if (direct_) direct_->stop_aiming();
  starting_since_.reset();
  reader_.finish();
  merger_.flush();
  sequencer_.end_segment();
  mover_->drain();
  publish_counters();
  explain_stage(*this, true);
}

void Stage::close() {
  pool_->close();
  events_.close();
}

void Stage::publish_counters() {
  Snapshot now{window_.counters(), window_.slot_counters()};
  now.slots.lost = lost_ = std::max(lost_, now.slots.lost);
  now.slots.direct = mover_->placed_directly();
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
