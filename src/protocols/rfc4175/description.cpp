#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/registry.h"
#include "protocols/rfc4175/rfc4175.h"

namespace gpuwire::detail {
namespace {

/// A header has 15 bits for a line's number, and as many for a pixel's.
constexpr std::uint32_t kMostLines = 32767;

bool read_rfc4175_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "rfc4175", method.rfc4175,
                          [](Fields& fields, Rfc4175Method& keys) {
                            fields.required("width", keys.width);
                            fields.required("height", keys.height);
                            fields.required("line_bytes", keys.line_bytes);
                            read_ratio(fields, "frame_rate", keys.frame_rate);
                            fields.optional("line_pairs", keys.line_pairs);
                          });
}

void check_rfc4175(const ReorderConfig& stage, MethodChecker& checker) {
  const Rfc4175Method& keys = *stage.method.rfc4175;
  checker.range(keys.width, 1, kMostLines, ".width");
  checker.range(keys.height, 1, kMostLines, ".height");
  checker.range(keys.line_bytes, 1, 1 << 20, ".line_bytes");
  if (!keys.frame_rate) return;
  checker.check_ratio(*keys.frame_rate, 32, ".frame_rate");
  if (checker.is_sound() &&
      (to_double(*keys.frame_rate) > kVideoClock || to_double(*keys.frame_rate) < 0.001))
    checker.refuse(".frame_rate", "is out of range", "Give 0.001 to 90000 frames a second.");
}

MethodShape rfc4175_shape(const ReorderConfig& stage) {
  const Rfc4175Method& keys = *stage.method.rfc4175;
  return {.axes = {{"time", 1}, {"line", keys.line_pairs ? (keys.height + 1) / 2 : keys.height}},
          .fill = SlotFill::pieces,
          .slot_bytes = keys.line_bytes,
          .size_key = "line_bytes",
          .indices_per_second = keys.frame_rate ? to_double(*keys.frame_rate) : 0,
          .spreading = Spreading::by_counter({16, 16})};
}

/// With four packets to a line, and four bytes to a pixel.
ReorderConfig rfc4175_example(ExampleStream& stream) {
  constexpr std::uint32_t kPacketsPerLine = 4;
  stream.sources = 1;
  stream.sample_bytes -= stream.sample_bytes % 4;
  stream.packets_per_batch = std::min(stream.packets_per_batch, kPacketsPerLine * kMostLines);
  return {.method = {.rfc4175 = {{stream.sample_bytes, stream.fit_to_rows(kPacketsPerLine),
                                  kPacketsPerLine * stream.sample_bytes}}}};
}

}  // namespace

const Method& rfc4175_method() {
  static constexpr Method kMethod{
      .name = "rfc4175",
      .endianness = Endianness::network,
      .cells_are_sources = false,
      .long_window = Method::LongWindow::with_legs,
      .advice_on_gaps = "Check width, height and line_bytes",
      .is_chosen = [](const ReorderMethod& method) { return method.rfc4175.has_value(); },
      .read_keys = read_rfc4175_keys,
      .check = check_rfc4175,
      .shape = rfc4175_shape,
      .make_reader = make_rfc4175_protocol,
      .make_writer = make_rfc4175_writer,
      .example = rfc4175_example};
  return kMethod;
}

}  // namespace gpuwire::detail
