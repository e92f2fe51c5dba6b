#include "protocols/axes/axes.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {

std::uint32_t write_axes_header(const ReorderConfig& stage, std::uint32_t /*sample_bytes*/,
                                std::uint64_t number, std::byte* to) {
  const ConfiguredHeader header(stage, to);
  for_each_axis_value(stage.method.axes, number, [&](const AxisConfig& axis, std::uint64_t value) {
    header.write(axis.fields, value);
  });
  return header.bytes();
}

}  // namespace gpuwire::detail
