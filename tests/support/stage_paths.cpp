#include "support/stage_paths.h"

#include "config/defaults.h"
#include "config/validate.h"
#include "reorder/stage.h"
#include "stream/rx/ring_input.h"
#include "support/dice.h"
#include "support/streams.h"

namespace gpuwire::test {
namespace {

BatchFacts facts_of(const Batch& batch) {
  BatchFacts facts{.shape = {batch.shape().begin(), batch.shape().end()},
                   .arrival_ns = batch.arrival().ns,
                   .uncertain_slot = batch.uncertain_slot(),
                   .headers = bytes_of(batch.headers()),
                   .segment = batch.segment(),
                   .device_timestamp = batch.device_timestamp(),
                   .short_slots = {batch.short_slots().begin(), batch.short_slots().end()}};
  for (std::size_t slot = 0; slot < batch.slots(); ++slot) {
    if (batch.is_idle(slot)) facts.idle_slots.push_back(slot);
  }
  if (const auto time = batch.time()) facts.time_ns = time->time_since_epoch().count();
  return facts;
}

/// Stands for a poller and its engine, and has the stage read their ring on the caller's thread.
class RingFeeder final : detail::RxEngine {
 public:
  explicit RingFeeder(detail::Stage& stage)
      : stage_(stage), ring_(stage, {.lending = {.most = 512}}, status_) {}

  void push(std::span<const Packet> packets, const std::int64_t* times_ns) {
    std::vector<detail::PacketView> views;
    for (const Packet& packet : packets) {
      detail::PacketView& view = views.emplace_back(detail::PacketView{packet, packet.data});
      if (packet.framing == Framing::ethernet)
        detail::describe_frame(view, packet.data, packet.size);
      view.time_source = TimeSource::nic;
      view.time_ns = *times_ns++;
    }
    const detail::GpuScope scope(stage_.gpu());
    stage_.set_time({});
    for (std::span<const detail::PacketView> rest = views; !rest.empty();) {
      writer_->open(detail::kAtOnce);
      // The stage starts first, and then falls behind by several polls.
      for (int polls = ++turns_ % 7; polls != 0 && !rest.empty() && writer_->open(detail::kAtOnce);
           --polls) {
        const std::size_t count =
            std::min({rest.size(), writer_->room(), turns_ == 1 ? 4 : std::size_t{61}});
        writer_->append(rest.first(count), nullptr, {}, 0);
        rest = rest.subspan(count);
      }
      writer_->flush();
      while (ring_.has_packets()) ring_.feed(stage_, std::nullopt);
      ring_.note_push(0);
      ring_.release_push(0);
    }
    stage_.end_push();
  }

 private:
  detail::Received receive(const detail::ReceiveSpace& /*space*/,
                           detail::TimePoint /*deadline*/) override {
    return {};
  }

  detail::Stage& stage_;
  detail::PollerStatus status_;
  detail::QueueAccounts accounts_;
  detail::Notifier notifier_;
  detail::RingInput ring_;
  std::shared_ptr<detail::PacketWriter> writer_ = ring_.make_writer({&accounts_}, *this, notifier_);
  int turns_ = 0;
};

}  // namespace

Bytes StageResult::samples() const {
  Bytes all;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const std::int64_t skipped =
        i == 0 || batches[i].follows_resync ? 0 : batches[i].id - batches[i - 1].id - 1;
    all = std::move(all) + Bytes(skipped * batches[i].data.size()) + batches[i].data;
  }
  return all;
}

StageResult run_stage(const StagePath& path, ReorderConfig config,
                      const std::vector<std::vector<Sent>>& pushes, std::size_t buffers,
                      std::size_t buffer_bytes) {
  Dice dice(pushes.size());
  Bytes image;
  std::vector<std::pair<std::size_t, std::size_t>> extents;
  std::vector<std::size_t> offsets;
  std::vector<std::int64_t> times;
  for (const auto& push : pushes) {
    const std::size_t start = image.size();
    std::size_t gap = dice.below(5);
    for (const Sent& packet : push) {
      if (!path.finds_runs || dice.one_in(500)) gap = dice.below(5);
      offsets.push_back(image.size());
      times.push_back(packet.arrival_ns);
      image = std::move(image) + packet.bytes + Bytes(gap, 0xee);
    }
    extents.emplace_back(start, image.size() - start);
  }
  const detail::Buffer memory(image.size(), {path.packets});
  const detail::Buffer list(
      offsets.size() * sizeof(Packet),
      {path.packets == MemoryKind::host ? MemoryKind::host : MemoryKind::host_pinned});
  copy_memory(memory.data(), image.data(), image.size(), path.packets);

  config.reorder_type = path.type;
  detail::fill_stage_defaults(config, buffers);
  detail::validate_manual_stage(
      config, {.kind = path.output, .num_bufs = buffers, .buf_size = buffer_bytes}, path.packets);
  detail::Stage stage({.config = config,
                       .output = {path.output},
                       .buffers = buffers,
                       .buffer_bytes = buffer_bytes,
                       .packets_on_device = path.packets == MemoryKind::device,
                       .packets_on_host = path.packets != MemoryKind::device},
                      nullptr);
  std::optional<RingFeeder> feeder;
  if (path.finds_runs) feeder.emplace(stage);
  StageResult result;
  const auto take = [&] {
    while (const auto batch = stage.pool().next(0s, CudaStream{})) {
      if (batch->is_empty()) {
        // A long gap has too many to look at each.
        if (result.empty_ids.size() < 4) {
          const Delivered empty = copy_of(*batch);
          EXPECT_EQ(empty.data + empty.present, Bytes(batch->size_bytes() + batch->slots()));
        }
        result.empty_ids.push_back(batch->id());
        continue;
      }
      result.batches.push_back(copy_of(*batch));
      result.facts.push_back(facts_of(*batch));
    }
  };
  std::size_t next = 0;
  std::uint64_t wiped = 0;
  for (const auto& push : pushes) {
    const std::span<Packet> packets = list.as<Packet>().subspan(next, push.size());
    const detail::ArrivalTimes arrivals{times.data() + next};
    for (std::size_t i = 0; i < push.size(); ++i, ++next)
      packets[i] = {memory.data() + offsets[next], static_cast<std::uint32_t>(push[i].bytes.size()),
                    push[i].framing};
    if (feeder) feeder->push(packets, arrivals.each);
    if (!feeder) stage.push(packets, {}, arrivals);
    if (dice.one_in(4)) stage.drain();
    for (const std::uint64_t done = stage.completed(); wiped < done; ++wiped) {
      const auto [start, length] = extents[wiped];
      copy_memory(memory.data() + start, Bytes(length, 0x77).data(), length, path.packets);
    }
    take();
  }
  stage.finish();
  take();
  result.counters = stage.counters();
  result.sources = stage.sources().counters();
  while (const auto event = stage.events().pop({})) result.events.push_back(*event);
  result.warnings = detail::join(stage.diagnostics().warnings(), "\n");
  result.speculated_bursts = stage.speculated_bursts();
  result.packets_in_runs = stage.packets_in_runs();
  return result;
}

}  // namespace gpuwire::test
