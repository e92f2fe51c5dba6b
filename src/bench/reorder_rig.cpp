#include "bench/reorder_rig.h"

#include <fmt/core.h>

#include "bench/verifier.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSlotsChecked = 512;

[[noreturn]] void reject(const std::string& fault) {
  throw Error(Layer::measurement, "the data check failed: the stage " + fault,
              "Report this as a bug, with the result file.");
}

}  // namespace

ReorderRig::ReorderRig(const PacketSet& packets, const std::optional<DataTypes>& types,
                       const Placement& output)
    : packets_(packets),
      types_(types),
      stage_({.payload_byte_offset = packets.spec().offset,
              .method = packets.method(),
              .data_types = types},
             {.kind = output.kind,
              .affinity = output.affinity,
              // Enough for the bursts in flight and the open batches.
              .num_bufs = std::size_t{packets.spec().batches} * (output.gpu() ? 4 : 1) + 2,
              .buf_size = output_bytes(types, packets.spec().sample_bytes) * packets.spec().slots},
             packets.spec().placement.kind) {
  if (output.gpu()) consumer_.emplace();
}

void ReorderRig::run(std::uint32_t bursts) {
  for (std::uint32_t i = 0; i < bursts; ++i) {
    stage_.push(packets_.burst(pushed_++));
    discard_batches();
  }
  stage_.drain();
  discard_batches();
}

void ReorderRig::discard_batches() {
  while (consumer_ ? stage_.next(0s, consumer_->get()) : stage_.next(0s)) {
  }
}

void ReorderRig::run_checked() {
  std::size_t checked = 0;
  for (std::uint32_t i = 0; i < PacketSet::kBursts && checked == 0; ++i) {
    stage_.push(packets_.burst(pushed_++));
    stage_.drain();
    for (; const auto batch = stage_.next(0s); ++checked) check(*batch);
  }
  const ReorderCounters seen = stage_.counters();
  if (checked == 0 || seen.overrun + seen.malformed + seen.resyncs != 0) reject("lost packets");
}

void ReorderRig::check(const Batch& batch) const {
  const Conversion conversion = make_conversion(types_);
  std::vector<std::uint8_t> present(batch.slots());
  std::vector<std::byte> actual(batch.slot_bytes());
  std::vector<std::byte> expected(batch.slot_bytes());
  batch.copy_present(present);
  const std::size_t step = batch.slots() * packets_.spec().batches / kSlotsChecked | 1;
  for (std::size_t slot = 0; slot < batch.slots(); ++slot) {
    const std::uint64_t position = batch.id() * batch.slots() + slot;
    const bool sent = packets_.contains(position);
    if (present[slot] != (sent ? 1 : 0))
      reject(fmt::format("marked position {} wrongly", position));
    if (slot % step != 0 && slot + 1 != batch.slots()) continue;
    batch.copy_data(actual, slot * actual.size());
    convert_plainly(conversion, sent ? packets_.samples(position) : std::span<const std::byte>{},
                    expected);
    if (actual != expected) reject(fmt::format("wrote wrong samples at position {}", position));
  }
}

}  // namespace gpuwire::detail
