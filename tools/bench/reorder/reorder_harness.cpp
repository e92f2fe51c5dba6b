#include "bench/reorder/reorder_harness.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSlotsChecked = 512;

}  // namespace

ReorderHarness::ReorderHarness(PacketSet& packets, const Placement& output)
    : packets_(packets),
      stage_(packets.sender().stage(),
             {.kind = output.kind,
              .affinity = output.affinity,
              // Enough for the bursts in flight and the open batches.
              .num_bufs = std::size_t{packets.spec().batches} * (output.gpu() ? 4 : 1) + 2,
              .buf_size = packets.sender().batch_bytes()},
             packets.spec().placement.kind) {
  if (output.gpu()) consumer_.emplace();
}

void ReorderHarness::prepare(std::uint32_t bursts) {
  for (std::uint32_t i = 0; i < bursts; ++i) packets_.prepare(pushed_ + i);
}

void ReorderHarness::run(std::uint32_t bursts) {
  for (std::uint32_t i = 0; i < bursts; ++i) {
    stage_.push(packets_.burst(pushed_++));
    discard_batches();
  }
  stage_.drain();
  discard_batches();
}

std::optional<Batch> ReorderHarness::next_batch(bool is_for_host) {
  std::optional<Batch> batch =
      consumer_ && !is_for_host ? stage_.next(0s, consumer_->get()) : stage_.next(0s);
  if (batch && !first_id_) first_id_ = batch->id();
  return batch;
}

void ReorderHarness::discard_batches() {
  while (next_batch(false)) {
  }
}

void ReorderHarness::run_checked() {
  std::size_t checked = 0;
  for (std::uint32_t i = 0; i < PacketSet::kBursts && checked == 0; ++i) {
    prepare(1);
    stage_.push(packets_.burst(pushed_++));
    stage_.drain();
    const PacketSet::Spec& spec = packets_.spec();
    for (; const auto batch = next_batch(true); ++checked)
      packets_.sender().check(*batch, (batch->id() - *first_id_) * spec.slots, packets_.is_sent(),
                              kSlotsChecked / spec.batches + 1);
  }
  const ReorderCounters seen = stage_.counters();
  if (checked == 0 || seen.overrun + seen.malformed + seen.resyncs != 0)
    fail_data_check("lost packets");
}

}  // namespace gpuwire::detail
