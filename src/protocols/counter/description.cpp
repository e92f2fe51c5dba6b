#include <fmt/core.h>

#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/counter/counter.h"
#include "protocols/registry.h"

namespace gpuwire::detail {
namespace {

std::uint64_t packets_per_batch(const ReorderMethod& method) {
  if (!method.batch_number) return method.packets_per_batch;
  // (a + 1) ÷ (b + 1), where a + 1 may be 2^64.
  const std::uint64_t a = highest_value(method.sequence_number);
  const std::uint64_t b = highest_value(*method.batch_number);
  if (b >= a) return a == b ? 1 : 0;
  return (a - b) / (b + 1) + 1;
}

bool read_counter_keys(Fields& methods, ReorderMethod& method) {
  const auto by_count = methods.take("seq_packets_per_batch");
  const auto by_number = methods.take("seq_batch_number");
  if (!by_count && !by_number) return false;
  Fields fields(by_count ? *by_count : *by_number);
  fields.required("sequence_number", method.sequence_number);
  if (by_count) {
    fields.required("packets_per_batch", method.packets_per_batch);
  } else {
    fields.required("batch_number", method.batch_number.emplace());
  }
  fields.finish();
  return true;
}

void check_counter(const ReorderConfig& stage, MethodChecker& checker) {
  constexpr std::uint64_t kMaxSlots = MethodChecker::kMaxSlots;
  const ReorderMethod& method = stage.method;
  const std::string key =
      method.batch_number ? "method.seq_batch_number" : "method.seq_packets_per_batch";
  checker.check_field(method.sequence_number, key + ".sequence_number");
  if (!method.batch_number) {
    checker.range(method.packets_per_batch, 1, kMaxSlots, key + ".packets_per_batch");
    return;
  }
  if (!checker.check_field(*method.batch_number, key + ".batch_number") || !checker.is_sound())
    return;
  const std::uint64_t slots = packets_per_batch(method);
  if (slots != 0 && slots <= kMaxSlots &&
      slots * (highest_value(*method.batch_number) + 1) - 1 ==
          highest_value(method.sequence_number))
    return;
  checker.refuse(key + ".batch_number.bit_width",
                 fmt::format("the sequence numbers must divide into batches of 1 to {}", kMaxSlots),
                 "Make it narrower than sequence_number, by at most 24 bits.");
}

MethodShape counter_shape(const ReorderConfig& stage) {
  const ReorderMethod& method = stage.method;
  return {.axes = {{"time", packets_per_batch(method)}},
          .counter_cycle = static_cast<double>(highest_value(method.sequence_number)) + 1,
          .fields = {method.sequence_number, method.batch_number.value_or(method.sequence_number)},
          .spreading = Spreading::by_counter(method.sequence_number)};
}

/// The samples start at byte 64 of the frame.
ReorderConfig counter_example(ExampleStream& stream) {
  stream.sources = 1;
  return {.payload_byte_offset = 64,
          .method = {{8 * kPlainHeaderBytes, 32}, stream.packets_per_batch}};
}

}  // namespace

const Method& counter_method() {
  static constexpr Method kMethod{
      .name = "counter",
      .keys = "seq_packets_per_batch, seq_batch_number",
      .offsets = Method::Offsets::by_config,
      .finds_samples = false,
      .is_counter = true,
      .advice_on_gaps =
          "If the counter rises by more than one, or several sources share it, use method.axes",
      .is_chosen = [](const ReorderMethod& /*method*/) { return false; },
      .read_keys = read_counter_keys,
      .check = check_counter,
      .shape = counter_shape,
      .make_reader = make_counter_protocol,
      .make_writer = make_counter_writer,
      .example = counter_example};
  return kMethod;
}

}  // namespace gpuwire::detail
