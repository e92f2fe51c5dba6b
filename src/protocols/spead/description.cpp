#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/registry.h"
#include "protocols/spead/spead.h"

namespace gpuwire::detail {
namespace {

std::optional<long double> check_item(MethodChecker& checker, const AxisConfig& axis,
                                      const std::string& key) {
  const char* const advice = "Give the id of an immediate item, or 1 for the heap count.";
  if (!axis.fields.empty())
    checker.refuse(key + ".fields", "is not for spead", "Name the item's id with item.");
  if (!axis.item) checker.refuse(key + ".item", "is missing", advice);
  if (axis.item && *axis.item != kSpeadHeapCount && *axis.item <= kSpeadStreamControl)
    checker.refuse(key + ".item", "is one of SPEAD's own", advice);
  return std::nullopt;
}

bool read_spead_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "spead", method.spead, [](Fields& fields, SpeadMethod& keys) {
    fields.required("heap_bytes", keys.heap_bytes);
    fields.optional("item", keys.item);
    fields.required("axes", keys.axes);
  });
}

void check_spead(const ReorderConfig& stage, MethodChecker& checker) {
  checker.range(stage.method.spead->heap_bytes, 1, MethodChecker::kMaxSlotBytes, ".heap_bytes");
  checker.check_axes(stage.method.spead->axes, ".axes", check_item);
  if (stage.method.spead->item)
    checker.range(*stage.method.spead->item, kSpeadStreamControl + 1, INT64_MAX, ".item");
}

MethodShape spead_shape(const ReorderConfig& stage) {
  MethodShape shape = shape_of_axes(stage.method.spead->axes);
  shape.fill = SlotFill::pieces;
  shape.slot_bytes = stage.method.spead->heap_bytes;
  shape.size_key = "heap_bytes";
  shape.spreading = {{{{96, 32}}}, true};  // Senders put the heap counter in the first item.
  return shape;
}

/// As MeerKAT's, with heaps of eight packets.
ReorderConfig spead_example(ExampleStream& stream) {
  constexpr std::uint32_t kPacketsPerHeap = 8;
  const std::uint32_t rows = stream.fit_to_rows(kPacketsPerHeap * stream.sources);
  return {.method = {.spead = {{kPacketsPerHeap * stream.sample_bytes,
                                {{.item = 0x1600, .step = {40960}, .per_batch = rows},
                                 {.item = 0x4101, .count = stream.sources}}}}}};
}

}  // namespace

const Method& spead_method() {
  static constexpr Method kMethod{
      .name = "spead",
      .narrowest_type = SampleType::uint4,
      .endianness = std::nullopt,
      .is_chosen = [](const ReorderMethod& method) { return method.spead.has_value(); },
      .read_keys = read_spead_keys,
      .fill_defaults = [](ReorderMethod& method) { name_axes(method.spead->axes); },
      .check = check_spead,
      .shape = spead_shape,
      .make_reader = make_spead_protocol,
      .make_writer = make_spead_writer,
      .example = spead_example};
  return kMethod;
}

}  // namespace gpuwire::detail
