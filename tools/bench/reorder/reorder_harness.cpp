#include "bench/reorder/reorder_harness.h"

#include <fmt/core.h>

#include "traffic/verifier.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSlotsChecked = 512;

[[noreturn]] void reject(const std::string& fault) {
  throw Error(Layer::measurement, "the data check failed: the stage " + fault,
              "Report this as a bug, with the result file.");
}

ReorderConfig stage_for(const PacketSet& packets, const std::optional<DataTypes>& types) {
  ReorderConfig stage = packets.stage();
  stage.data_types = types;
  if (packets.spec().method != MethodKind::counter &&
      packets.spec().sample_bytes % group_of(types).bytes != 0) {
    throw Error(Layer::config, "--method needs a --size that is whole samples of each --convert",
                fmt::format("Give a multiple of {}.", std::lcm(group_of(types).bytes, 8U)));
  }
  return stage;
}

}  // namespace

ReorderHarness::ReorderHarness(PacketSet& packets, const std::optional<DataTypes>& types,
                               const Placement& output)
    : packets_(packets),
      types_(types),
      stage_(stage_for(packets, types),
             {.kind = output.kind,
              .affinity = output.affinity,
              // Enough for the bursts in flight and the open batches.
              .num_bufs = std::size_t{packets.spec().batches} * (output.gpu() ? 4 : 1) + 2,
              .buf_size = output_bytes(types, packets.spec().sample_bytes) * packets.spec().slots},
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

void ReorderHarness::discard_batches() {
  while (consumer_ ? stage_.next(0s, consumer_->get()) : stage_.next(0s)) {
  }
}

void ReorderHarness::run_checked() {
  std::size_t checked = 0;
  for (std::uint32_t i = 0; i < PacketSet::kBursts && checked == 0; ++i) {
    prepare(1);
    stage_.push(packets_.burst(pushed_++));
    stage_.drain();
    for (; const auto batch = stage_.next(0s); ++checked) check(*batch);
  }
  const ReorderCounters seen = stage_.counters();
  if (checked == 0 || seen.overrun + seen.malformed + seen.resyncs != 0) reject("lost packets");
}

void ReorderHarness::check(const Batch& batch) const {
  const Conversion conversion = make_conversion(types_);
  std::vector<std::uint8_t> present(batch.slots());
  const std::uint32_t per_slot = packets_.packets_per_slot();
  const std::size_t count = packets_.spec().slots;
  std::vector<std::byte> actual(batch.size_bytes() / count);
  std::vector<std::byte> expected(actual.size());
  batch.copy_present(present);
  const std::uint64_t first = packets_.position_of(batch);
  const std::size_t step = count * packets_.spec().batches / kSlotsChecked | 1;
  for (std::size_t packet = 0; packet < count; ++packet) {
    const std::uint64_t position = first + packet;
    bool whole = true;
    for (std::uint32_t i = 0; i < per_slot; ++i)
      whole &= packets_.contains(position - packet % per_slot + i);
    if (present[packet / per_slot] != (whole ? 1 : 0))
      reject(fmt::format("marked position {} wrongly", position));
    if (packet % step != 0 && packet + 1 != count) continue;
    batch.copy_data(actual, packet * actual.size());
    convert_plainly(conversion, whole ? packets_.samples(position) : std::span<const std::byte>{},
                    expected);
    if (actual != expected) reject(fmt::format("wrote wrong samples at position {}", position));
  }
}

}  // namespace gpuwire::detail
