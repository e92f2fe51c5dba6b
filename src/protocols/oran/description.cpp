#include <bit>

#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/oran/oran.h"
#include "protocols/registry.h"

namespace gpuwire::detail {
namespace {

bool read_oran_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "oran", method.oran, [](Fields& fields, OranMethod& keys) {
    fields.optional("eaxc_ids", keys.eaxc_ids);
    fields.optional("resource_blocks", keys.resource_blocks);
    fields.optional("subcarrier_spacing", keys.subcarrier_spacing);
    fields.optional("symbols_per_batch", keys.symbols_per_batch);
    fields.optional("direction", keys.direction);
  });
}

void check_oran(const ReorderConfig& stage, MethodChecker& checker) {
  const OranMethod& keys = *stage.method.oran;
  checker.check_ids(keys.eaxc_ids, UINT16_MAX, ".eaxc_ids");
  checker.range(keys.resource_blocks, 1, 1024, ".resource_blocks");
  checker.range(keys.symbols_per_batch, 1, 4096, ".symbols_per_batch");
  const std::uint32_t spacing = keys.subcarrier_spacing;
  if (spacing % 15 != 0 || !std::has_single_bit(spacing / 15) || spacing > 960)
    checker.refuse(".subcarrier_spacing", "is none of 5G's",
                   "Give it in kHz: 15, 30, 60, 120, 240, 480 or 960.");
  if (!stage.data_types)
    checker.refuse(
        "data_types", "is missing, and oran needs it",
        "Give the samples' type, like {input_type: bfp9, output_type: fp32, complex: true}.");
}

MethodShape oran_shape(const ReorderConfig& stage) {
  const OranMethod& keys = *stage.method.oran;
  MethodShape shape{axes_with_ids(keys.symbols_per_batch, "eaxc", keys.eaxc_ids), SlotFill::pieces};
  shape.axes.push_back({"block", keys.resource_blocks});
  // The eAxC id, since each has its own sequence ids.
  shape.spreading = Spreading::by_source({{32, 16}}, keys.eaxc_ids.size(), stage);
  if (stage.data_types) shape.slot_bytes = resource_block_bytes(stage.data_types->input_type);
  return shape;
}

/// One section to a packet, and as many packets to a symbol as fit in 273 resource blocks.
ReorderConfig oran_example(ExampleStream& stream) {
  constexpr std::uint32_t kMostBlocks = 1 << 17;  // In a batch.
  if (!stream.types) stream.types = {SampleType::int16, SampleType::int16, Endianness::host};
  const std::uint32_t block_bytes = resource_block_bytes(stream.types->input_type);
  const std::uint32_t blocks = std::clamp(stream.sample_bytes / block_bytes, 1U, 255U);
  const std::uint32_t packets = OranMethod{}.resource_blocks / blocks;
  stream.sample_bytes = blocks * block_bytes;
  stream.packets_per_turn = packets;
  stream.packets_per_batch = std::min(stream.packets_per_batch, kMostBlocks / blocks);
  return {.method = {.oran = {{stream.source_ids(), packets * blocks, 30,
                               stream.fit_to_rows(packets * stream.sources)}}}};
}

}  // namespace

const Method& oran_method() {
  static constexpr Method kMethod{
      .name = "oran",
      .offsets = Method::Offsets::any_layer,
      .endianness = Endianness::network,
      .cells_are_sources = false,
      .packets_span_slots = true,
      .is_chosen = [](const ReorderMethod& method) { return method.oran.has_value(); },
      .read_keys = read_oran_keys,
      .check = check_oran,
      .shape = oran_shape,
      .make_reader = make_oran_protocol,
      .make_writer = make_oran_writer,
      .example = oran_example};
  return kMethod;
}

}  // namespace gpuwire::detail
