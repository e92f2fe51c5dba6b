#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/registry.h"
#include "protocols/vdif/vdif.h"

namespace gpuwire::detail {
namespace {

bool read_vdif_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "vdif", method.vdif, [](Fields& fields, VdifMethod& keys) {
    fields.optional("frames_per_batch", keys.frames_per_batch);
    fields.required("frames_per_second", keys.frames_per_second);
    fields.optional("threads", keys.threads);
  });
}

void check_vdif(const ReorderConfig& stage, MethodChecker& checker) {
  const VdifMethod& keys = *stage.method.vdif;
  checker.range(keys.frames_per_batch, 1, MethodChecker::kMaxSlots, ".frames_per_batch");
  checker.range(keys.frames_per_second, 1, 1 << 24, ".frames_per_second");
  checker.check_ids(keys.threads, 1023, ".threads");
}

MethodShape vdif_shape(const ReorderConfig& stage) {
  const VdifMethod& keys = *stage.method.vdif;
  return {.axes = axes_with_ids(keys.frames_per_batch, "thread", keys.threads),
          .indices_per_second = static_cast<double>(keys.frames_per_second),
          // The frame number, or the sequence number of a VTP prefix.
          .spreading = {{{{32, 24, ByteOrder::little}}, {{0, 16, ByteOrder::little}}}, true}};
}

ReorderConfig vdif_example(ExampleStream& stream) {
  stream.sample_bytes -= stream.sample_bytes % 8;
  return {.method = {.vdif = {{stream.fit_to_rows(stream.sources), 25600, stream.source_ids()}}}};
}

void complete_vdif_types(DataTypes& types) {
  if (types.input_from_header) set_vdif_levels(types, false);
  types.padded_words = kind_of(types.input_type) <= SampleKind::unsigned_integer;
}

}  // namespace

void set_vdif_levels(DataTypes& types, bool is_from_mark5b) {
  constexpr double kHigh = 3.316505F;
  const std::uint32_t bits = bits_of(types.input_type);
  const bool to_floats = kind_of(types.output_type) == SampleKind::floating;
  const double low = is_from_mark5b ? 1 : -1;
  if (!types.levels.empty() || types.offset != 0) return;
  if (bits == 1) {
    types.levels = {low, -low};
  } else if (bits == 2) {
    types.levels = {-kHigh, low, -low, kHigh};
  } else if (bits == 4 && to_floats) {
    for (int code = 0; code < 16; ++code)
      types.levels.push_back(static_cast<float>(code - 8) / 2.95F);
  } else if (bits == 8 && to_floats) {
    types.offset = 127.5;
    types.scale /= 35.5;
  } else {
    types.offset = static_cast<double>(1U << (bits - 1));
  }
}

const Method& vdif_method() {
  static constexpr Method kMethod{
      .name = "vdif",
      .narrowest_type = SampleType::uint1,
      .bit_order = BitOrder::lsb,
      .per_batch_key = "frames_per_batch",
      .advice_on_gaps = "Check frames_per_second and threads",
      .is_chosen = [](const ReorderMethod& method) { return method.vdif.has_value(); },
      .read_keys = read_vdif_keys,
      .check = check_vdif,
      .shape = vdif_shape,
      .make_reader = make_vdif_protocol,
      .make_writer = make_vdif_writer,
      .complete_types = complete_vdif_types,
      .example = vdif_example};
  return kMethod;
}

}  // namespace gpuwire::detail
