#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/registry.h"
#include "protocols/vita49/vita49.h"

namespace gpuwire::detail {
namespace {

bool read_vita49_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "vita49", method.vita49, [](Fields& fields, Vita49Method& keys) {
    fields.optional("packets_per_batch", keys.packets_per_batch);
    fields.optional("stream_ids", keys.stream_ids);
    read_ratio(fields, "sample_rate", keys.sample_rate);
    fields.optional("leap_seconds", keys.leap_seconds);
  });
}

void check_vita49(const ReorderConfig& stage, MethodChecker& checker) {
  const Vita49Method& keys = *stage.method.vita49;
  checker.range(keys.packets_per_batch, 1, MethodChecker::kMaxSlots, ".packets_per_batch");
  checker.check_ids(keys.stream_ids, UINT32_MAX, ".stream_ids");
  if (keys.sample_rate) checker.check_ratio(*keys.sample_rate, 44, ".sample_rate");
}

MethodShape vita49_shape(const ReorderConfig& stage) {
  const Vita49Method& keys = *stage.method.vita49;
  return {.axes = axes_with_ids(keys.packets_per_batch, "stream", keys.stream_ids),
          .counter_cycle = 16,
          .samples_per_second = keys.sample_rate ? to_double(*keys.sample_rate) : 0,
          // The stream id, since context packets must keep their place among the data. The 4-bit
          // count alone cannot undo the disorder of a train that mixes streams, so it takes a
          // fractional timestamp too.
          .spreading =
              Spreading::by_source({{48, 16}, BitField{10, 2}}, keys.stream_ids.size(), stage)};
}

ReorderConfig vita49_example(ExampleStream& stream) {
  stream.sample_bytes -= stream.sample_bytes % 4;
  return {.method = {.vita49 = {{stream.fit_to_rows(stream.sources), stream.source_ids()}}},
          .send = {.indices_per_second = 1e6}};
}

}  // namespace

const Method& vita49_method() {
  static constexpr Method kMethod{
      .name = "vita49",
      .narrowest_type = SampleType::uint4,
      .endianness = Endianness::network,
      .is_one_run = true,
      .per_batch_key = "packets_per_batch",
      .advice_on_gaps = "Check stream_ids",
      .is_chosen = [](const ReorderMethod& method) { return method.vita49.has_value(); },
      .read_keys = read_vita49_keys,
      .check = check_vita49,
      .shape = vita49_shape,
      .make_reader = make_vita49_protocol,
      .make_writer = make_vita49_writer,
      .example = vita49_example};
  return kMethod;
}

}  // namespace gpuwire::detail
