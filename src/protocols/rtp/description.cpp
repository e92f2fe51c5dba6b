#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/registry.h"
#include "protocols/rtp/rtp.h"

namespace gpuwire::detail {
namespace {

bool read_rtp_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "rtp", method.rtp, [](Fields& fields, RtpMethod& keys) {
    fields.optional("packets_per_batch", keys.packets_per_batch);
  });
}

void check_rtp(const ReorderConfig& stage, MethodChecker& checker) {
  checker.range(stage.method.rtp->packets_per_batch, 1, MethodChecker::kMaxSlots,
                ".packets_per_batch");
}

MethodShape rtp_shape(const ReorderConfig& stage) {
  return {.axes = {{"time", stage.method.rtp->packets_per_batch}},
          .counter_cycle = 65536,
          .spreading = Spreading::by_counter({16, 16})};
}

ReorderConfig rtp_example(ExampleStream& stream) {
  stream.sources = 1;
  return {.method = {.rtp = {{stream.packets_per_batch}}}, .send = {.id = 1}};
}

}  // namespace

const Method& rtp_method() {
  static constexpr Method kMethod{
      .name = "rtp",
      .endianness = Endianness::network,
      .long_window = Method::LongWindow::always,
      .per_batch_key = "packets_per_batch",
      .is_chosen = [](const ReorderMethod& method) { return method.rtp.has_value(); },
      .read_keys = read_rtp_keys,
      .check = check_rtp,
      .shape = rtp_shape,
      .make_reader = make_rtp_protocol,
      .make_writer = make_rtp_writer,
      .example = rtp_example};
  return kMethod;
}

}  // namespace gpuwire::detail
