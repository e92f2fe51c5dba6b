// Which key of a reorder stage fills which member.

#include <fmt/core.h>

#include "config/method.h"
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

template <class Target>
void read_ratio(Fields& fields, std::string_view key, Target& target) {
  read_parsed(fields, key, detail::parse_ratio, "a number above 0",
              "Write it like 40960, 61.44e6 or \"1000000000/3\".", target);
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
                 key == "input_type" ? detail::kInputTypesAdvice : detail::kOutputTypesAdvice);
  }
}

void read_types(const Value& value, detail::MethodKind method, DataTypes& types) {
  Fields fields(value);
  types.input_from_header = detail::gives_sample_type(method) && !fields.take("input_type");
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
  fields.finish();
}

}  // namespace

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
  read_ratio(fields, "step", axis.step);
  read_axis_value(fields, "base", axis.base);
  fields.optional("per_batch", axis.per_batch);
  read_axis_value(fields, "modulus", axis.modulus);
  read_ratio(fields, "rate", axis.rate);
  read_parsed(fields, "epoch", detail::parse_utc, "a time",
              "Give seconds since 1970, or write it like 2024-01-31T12:00:00Z.", axis.epoch_ns);
  fields.optional("max_gap", axis.max_gap);
  fields.optional("count", axis.count);
  fields.optional("values", axis.values);
}

void read_fields(Fields& fields, Vita49Method& method) {
  fields.optional("packets_per_batch", method.packets_per_batch);
  fields.optional("stream_ids", method.stream_ids);
  read_ratio(fields, "sample_rate", method.sample_rate);
  fields.optional("leap_seconds", method.leap_seconds);
}

void read_fields(Fields& fields, VdifMethod& method) {
  fields.optional("frames_per_batch", method.frames_per_batch);
  fields.required("frames_per_second", method.frames_per_second);
  fields.optional("threads", method.threads);
}

void read_fields(Fields& fields, SpeadMethod& method) {
  fields.required("heap_bytes", method.heap_bytes);
  fields.required("axes", method.axes);
}

void read_fields(Fields& fields, RtpMethod& method) {
  fields.optional("packets_per_batch", method.packets_per_batch);
}

void read_fields(Fields& fields, Rfc4175Method& method) {
  fields.required("width", method.width);
  fields.required("height", method.height);
  fields.required("line_bytes", method.line_bytes);
  read_ratio(fields, "frame_rate", method.frame_rate);
  fields.optional("line_pairs", method.line_pairs);
}

void read_fields(Fields& fields, GvspMethod& method) {
  fields.required("frame_bytes", method.frame_bytes);
  fields.optional("height", method.height);
}

void read_fields(Fields& fields, ByteOffsetMethod& method) {
  fields.required("fields", method.fields);
  fields.required("batch_bytes", method.batch_bytes);
  fields.optional("slot_bytes", method.slot_bytes);
}

void read_fields(Fields& fields, OranMethod& method) {
  fields.optional("eaxc_ids", method.eaxc_ids);
  fields.optional("resource_blocks", method.resource_blocks);
  fields.optional("subcarrier_spacing", method.subcarrier_spacing);
  fields.optional("symbols_per_batch", method.symbols_per_batch);
  fields.optional("direction", method.direction);
}

namespace {

template <class Method>
void read_protocol(Fields& fields, const char* key, std::optional<Method>& method) {
  const std::optional<Value> value = fields.take(key);
  if (!fields.has(key)) return;
  // With no keys of its own, it has its defaults.
  const Value map(*fields.value().node().find(key), detail::child_path(fields.value().path(), key),
                  fields.value().context());
  read(value.value_or(map), method.emplace());
}

void read_method(const Value& written, ReorderMethod& method) {
  // `method: rtp` is short for `method: {rtp: {}}`.
  detail::Node node = written.node();
  if (node.kind == detail::Node::Kind::scalar) {
    node.kind = detail::Node::Kind::map;
    node.children = {{.key = detail::lower_case(node.text), .line = node.line}};
  }
  Fields fields(Value(node, written.path(), written.context()));
  const auto by_count = fields.take("seq_packets_per_batch");
  const auto by_number = fields.take("seq_batch_number");
  fields.optional("axes", method.axes);
  read_protocol(fields, "vita49", method.vita49);
  read_protocol(fields, "vdif", method.vdif);
  read_protocol(fields, "spead", method.spead);
  read_protocol(fields, "rtp", method.rtp);
  read_protocol(fields, "rfc4175", method.rfc4175);
  read_protocol(fields, "gvsp", method.gvsp);
  read_protocol(fields, "byte_offset", method.byte_offset);
  read_protocol(fields, "oran", method.oran);
  fields.finish();  // A misspelt method gets its suggestion first.
  const bool is_counter = by_count || by_number;
  if (node.children.size() != 1 ||
      (!is_counter && detail::kind_of(method) == detail::MethodKind::counter)) {
    return written.error(
        "needs exactly one of seq_packets_per_batch, seq_batch_number, axes, vita49, vdif, "
        "spead, rtp, rfc4175, gvsp, byte_offset and oran",
        "Give one of them.");
  }
  if (!is_counter) return;
  Fields inner(by_count ? *by_count : *by_number);
  inner.required("sequence_number", method.sequence_number);
  if (by_count) {
    inner.required("packets_per_batch", method.packets_per_batch);
  } else {
    inner.required("batch_number", method.batch_number.emplace());
  }
  inner.finish();
}

}  // namespace

void read_fields(Fields& fields, ReorderConfig& stage) {
  fields.optional("name", stage.name);
  fields.optional("flow_ids", stage.flow_ids);
  fields.optional("other_interfaces", stage.other_interfaces);
  fields.optional("reorder_type", stage.reorder_type);
  fields.optional("memory_region", stage.memory_region);
  const std::optional<Value> method = fields.take("method");
  if (method) read_method(*method, stage.method);
  if (!method) fields.require("method");
  if (detail::finds_samples_itself(stage.method) || !method ||
      fields.value().context().problems.is_unsound(method->path())) {
    fields.optional("payload_byte_offset", stage.payload_byte_offset);
  } else {
    fields.required("payload_byte_offset", stage.payload_byte_offset);
  }
  fields.optional("packet_size", stage.packet_size);
  fields.optional("trailer_bytes", stage.trailer_bytes);
  if (const auto types = fields.take("data_types"))
    read_types(*types, detail::kind_of(stage.method), stage.data_types.emplace());
  fields.optional("cpu_core", stage.cpu_core);
  fields.optional("order", stage.order);
  fields.optional("keep_header_bytes", stage.keep_header_bytes);
  fields.optional("missing_action", stage.missing_action);
  fields.optional("reorder_engine", stage.reorder_engine);
  fields.optional("cyclic_sequence", stage.cyclic_sequence);
  fields.optional("offset_base", stage.offset_base);
  std::optional<std::uint32_t> open_batches;
  fields.optional("open_batches", open_batches);
  if (open_batches == 0U)
    fields.error("open_batches", "0 is out of range", "Give 1 or more, or leave it out.");
  stage.open_batches = open_batches.value_or(0);
}

}  // namespace gpuwire
