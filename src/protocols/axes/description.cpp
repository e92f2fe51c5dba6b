#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/axes/axes.h"
#include "protocols/registry.h"

namespace gpuwire::detail {
namespace {

bool read_axes_keys(Fields& methods, ReorderMethod& method) {
  methods.optional("axes", method.axes);
  return !method.axes.empty();
}

void check_axes(const ReorderConfig& stage, MethodChecker& checker) {
  checker.check_axes(stage.method.axes, "",
                     [](MethodChecker& own, const AxisConfig& axis, const std::string& key) {
                       own.forbid(axis.item.has_value(), key + ".item", "is for spead");
                       return own.check_fields(axis.fields, key);
                     });
}

MethodShape axes_shape(const ReorderConfig& stage) {
  MethodShape shape = shape_of_axes(stage.method.axes);
  if (shape.time_axis != nullptr) shape.spreading = Spreading::by_time(shape.time_axis->fields);
  return shape;
}

/// As LWA's DRX.
ReorderConfig axes_example(ExampleStream& stream) {
  const std::uint32_t rows = stream.fit_to_rows(stream.sources);
  return {
      .payload_byte_offset = 32,
      .method =
          {.axes = {{.fields = {{{128, 64}}}, .step = {40960}, .per_batch = rows},
                    {.fields = {{{32, 16}}}, .step = {8}, .base = 12, .count = stream.sources}}},
      .offset_base = OffsetBase::udp_payload};
}

}  // namespace

const Method& axes_method() {
  static constexpr Method kMethod{
      .name = "axes",
      .offsets = Method::Offsets::by_config,
      .finds_samples = false,
      .is_chosen =
          [](const ReorderMethod& method) { return !method.axes.empty() && !method.decoder; },
      .read_keys = read_axes_keys,
      .fill_defaults = [](ReorderMethod& method) { name_axes(method.axes); },
      .check = check_axes,
      .shape = axes_shape,
      .make_reader = make_axes_protocol,
      .make_writer = make_axes_writer,
      .example = axes_example};
  return kMethod;
}

}  // namespace gpuwire::detail
