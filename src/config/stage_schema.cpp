// Which key of a reorder stage fills which member.

#include <fmt/core.h>

#include "config/method.h"
#include "config/method_keys.h"
#include "config/numbers.h"
#include "config/schema.h"

namespace gpuwire {

// In this namespace so that detail::read finds them by their second argument.
using detail::Fields;
using detail::Value;

namespace {

/// Reads a value through `parse`, which returns an optional.
template <class Parse, class Target>
void read_parsed(Fields& fields, std::string_view key, Parse parse, const char* what,
                 const char* advice, Target& target) {
  const std::optional<Value> value = fields.take(key);
  const std::optional<std::string> text = value ? value->filled_text() : std::nullopt;
  if (!text) return;
  if (const auto parsed = parse(*text)) {
    target = *parsed;  // NOLINT(bugprone-optional-value-conversion): not every target is optional.
  } else {
    value->error(fmt::format("'{}' is not {}", *text, what), advice);
  }
}

void read_axis_value(Fields& fields, std::string_view key, std::optional<AxisValue>& target) {
  read_parsed(fields, key, detail::parse_axis_value, "a whole number", "Give one from 0 to 2^90.",
              target);
}

/// A type that is only spelt like the one meant would corrupt the data, so none is suggested.
void read_type(Fields& fields, std::string_view key, SampleType& target) {
  const std::optional<Value> value = fields.take(key);
  const std::optional<std::string> text = value ? value->filled_text() : std::nullopt;
  if (!value) fields.require(key);
  if (!text) return;
  if (const auto type = detail::parse_name<SampleType>(*text)) {
    target = *type;
  } else {
    value->error(fmt::format("'{}' is not a sample type", *text),
                 key == "output_type" ? detail::kOutputTypesAdvice : detail::kInputTypesAdvice);
  }
}

void read_types(const Value& value, const detail::Method& method, DataTypes& types) {
  Fields fields(value);
  types.input_from_header = method.narrowest_type && !fields.take("input_type");
  if (!types.input_from_header) read_type(fields, "input_type", types.input_type);
  read_type(fields, "output_type", types.output_type);
  fields.optional("endianness", types.endianness);
  fields.optional("bit_order", types.bit_order);
  fields.optional("scale", types.scale);
  fields.optional("offset", types.offset);
  fields.optional("levels", types.levels);
  fields.optional("complex", types.complex);
  fields.optional("swap_iq", types.swap_iq);
  fields.optional("saturate", types.saturate);
  fields.optional("padded_words", types.padded_words);
  fields.finish();
}

}  // namespace

template <class Target>
void detail::read_ratio(Fields& fields, std::string_view key, Target& target) {
  read_parsed(fields, key, parse_ratio, "a number above 0",
              "Write it like 40960, 61.44e6 or \"1000000000/3\".", target);
}
template void detail::read_ratio(Fields& fields, std::string_view key,
                                 std::optional<Ratio>& target);

void read_fields(Fields& fields, BitField& field) {
  fields.required("bit_offset", field.bit_offset);
  fields.required("bit_width", field.bit_width);
  fields.optional("byte_order", field.byte_order);
  fields.optional("modulus", field.modulus);
}

void read_fields(Fields& fields, AxisField& part) {
  read_fields(fields, part.field);
  fields.optional("times", part.times);
}

void read_fields(Fields& fields, AxisConfig& axis) {
  fields.optional("name", axis.name);
  fields.optional("fields", axis.fields);
  fields.optional("item", axis.item);
  detail::read_ratio(fields, "step", axis.step);
  read_axis_value(fields, "base", axis.base);
  fields.optional("per_batch", axis.per_batch);
  read_axis_value(fields, "modulus", axis.modulus);
  detail::read_ratio(fields, "rate", axis.rate);
  read_parsed(fields, "epoch", detail::parse_utc, "a time",
              "Give seconds since 1970, or write it like 2024-01-31T12:00:00Z.", axis.epoch_ns);
  fields.optional("max_gap", axis.max_gap);
  fields.optional("count", axis.count);
  fields.optional("values", axis.values);
}

namespace {

void read_method(const Value& written, ReorderMethod& method) {
  // `method: rtp` is short for `method: {rtp: {}}`.
  detail::Node node = written.node();
  if (node.kind == detail::Node::Kind::scalar) {
    node.kind = detail::Node::Kind::map;
    node.children = {{.key = detail::lower_case(node.text), .line = node.line}};
  }
  Fields fields(Value(node, written.path(), written.context()));
  std::vector<std::string> choices;
  bool is_chosen = false;
  for (const detail::Method* each : detail::all_methods()) {
    if (each->read_keys == nullptr) continue;
    is_chosen |= each->read_keys(fields, method);
    choices.emplace_back(each->keys);
  }
  fields.finish();  // A misspelt method gets its suggestion first.
  if (node.children.size() != 1 || !is_chosen)
    written.error("needs exactly one of " + detail::join(choices), "Give one of them.");
}

}  // namespace

void read_fields(Fields& fields, ConstantField& constant) {
  read_fields(fields, constant.field);
  fields.required("value", constant.value);
}

void read_fields(Fields& fields, SendConfig& send) {
  fields.optional("to", send.to);
  fields.optional("split_by", send.split_by);
  fields.optional("from", send.from);
  fields.optional("interface", send.interface);
  fields.optional("eth_dst", send.eth_dst);
  fields.optional("ttl", send.ttl);
  fields.optional("dscp", send.dscp);
  fields.optional("rate_gbps", send.rate_gbps);
  fields.optional("burst_bytes", send.burst_bytes);
  fields.optional("packet_size", send.packet_size);
  fields.optional("cpu_core", send.cpu_core);
  fields.optional("gain", send.gain);
  if (fields.take("type")) read_type(fields, "type", send.type.emplace());
  fields.optional("complex", send.complex);
  fields.optional("id", send.id);
  fields.optional("channels", send.channels);
  fields.optional("payload_type", send.payload_type);
  fields.optional("sample_rate", send.sample_rate);
  fields.optional("indices_per_second", send.indices_per_second);
  fields.optional("frequency", send.frequency);
  fields.optional("bandwidth", send.bandwidth);
  fields.optional("pixel_format", send.pixel_format);
  fields.optional("sampling", send.sampling);
  fields.optional("fields", send.fields);
}

void read_fields(Fields& fields, ReorderConfig& stage) {
  fields.optional("name", stage.name);
  fields.optional("flow_ids", stage.flow_ids);
  fields.optional("other_interfaces", stage.other_interfaces);
  fields.optional("reorder_type", stage.reorder_type);
  fields.optional("memory_region", stage.memory_region);
  const std::optional<Value> method = fields.take("method");
  if (method) read_method(*method, stage.method);
  if (!method) fields.require("method");
  if (detail::method_of(stage).finds_samples || !method ||
      fields.value().context().problems.is_unsound(method->path())) {
    fields.optional("payload_byte_offset", stage.payload_byte_offset);
  } else {
    fields.required("payload_byte_offset", stage.payload_byte_offset);
  }
  fields.optional("packet_size", stage.packet_size);
  fields.optional("trailer_bytes", stage.trailer_bytes);
  if (const auto types = fields.take("data_types"))
    read_types(*types, detail::method_of(stage), stage.data_types.emplace());
  fields.optional("cpu_core", stage.cpu_core);
  fields.optional("order", stage.order);
  fields.optional("keep_header_bytes", stage.keep_header_bytes);
  fields.optional("missing_action", stage.missing_action);
  fields.optional("reorder_engine", stage.reorder_engine);
  fields.optional("cyclic_sequence", stage.cyclic_sequence);
  fields.optional("offset_base", stage.offset_base);
  fields.optional("send", stage.send);
  fields.optional("overlap", stage.overlap);
  fields.optional("publish", stage.publish);
  fields.optional("history", stage.history);
  fields.optional("history_batches", stage.history_batches);
  fields.optional("monitors", stage.monitors);
  fields.optional("reader_timeout", stage.reader_timeout);
  std::optional<std::uint32_t> open_batches;
  fields.optional("open_batches", open_batches);
  if (open_batches == 0U)
    fields.error("open_batches", "0 is out of range", "Give 1 or more, or leave it out.");
  stage.open_batches = open_batches.value_or(0);
}

}  // namespace gpuwire
