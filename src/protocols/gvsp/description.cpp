#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/gvsp/gvsp.h"
#include "protocols/registry.h"

namespace gpuwire::detail {
namespace {

bool read_gvsp_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "gvsp", method.gvsp, [](Fields& fields, GvspMethod& keys) {
    fields.required("frame_bytes", keys.frame_bytes);
    fields.optional("height", keys.height);
  });
}

void check_gvsp(const ReorderConfig& stage, MethodChecker& checker) {
  const GvspMethod& keys = *stage.method.gvsp;
  checker.range(keys.frame_bytes, 1, MethodChecker::kMaxFrameBytes, ".frame_bytes");
  if (!keys.height || !checker.range(*keys.height, 1, MethodChecker::kMaxFrameBytes, ".height") ||
      !checker.is_sound())
    return;
  const std::uint64_t values = samples_in(stage.data_types, keys.frame_bytes);
  if (values / (stage.data_types && stage.data_types->complex ? 2 : 1) % *keys.height != 0)
    checker.refuse(".height", "does not divide the frame into equal rows",
                   "Check it and frame_bytes, or remove it.");
}

MethodShape gvsp_shape(const ReorderConfig& stage) {
  const std::uint32_t bytes = stage.method.gvsp->frame_bytes;
  // A camera's packets carry more than 256 bytes each.
  return {.axes = {{"time", 1}, {"packet", std::min(bytes, std::max(bytes / 256 + 1, 4096U))}},
          .fill = SlotFill::frame,
          .frame_bytes = bytes,
          .frame_rows = stage.method.gvsp->height.value_or(0),
          .size_key = "frame_bytes",
          .counter_cycle = 65536,
          // The block id in its two forms, which keeps a frame with its leader.
          .spreading = {{{{16, 16}}, {{112, 16}, BitField{32, 1}}}}};
}

ReorderConfig gvsp_example(ExampleStream& stream) {
  stream.sources = 1;
  return {.method = {.gvsp = {{stream.packets_per_batch * stream.sample_bytes}}}};
}

}  // namespace

const Method& gvsp_method() {
  static constexpr Method kMethod{
      .name = "gvsp",
      .narrowest_type = SampleType::uint8,
      .bit_order = BitOrder::lsb,
      .cells_are_sources = false,
      .long_window = Method::LongWindow::with_legs,
      .advice_on_gaps = "Check frame_bytes",
      .is_chosen = [](const ReorderMethod& method) { return method.gvsp.has_value(); },
      .read_keys = read_gvsp_keys,
      .check = check_gvsp,
      .shape = gvsp_shape,
      .make_reader = make_gvsp_protocol,
      .make_writer = make_gvsp_writer,
      .example = gvsp_example};
  return kMethod;
}

}  // namespace gpuwire::detail
