#include "record/sample_metadata.h"

#include <fmt/core.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "config/names.h"
#include "config/numbers.h"
#include "gpuwire/version.h"
#include "reorder/batch_store.h"

namespace gpuwire::detail {
namespace {

using Json = nlohmann::ordered_json;

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// Ends a list that is an object's first member, and goes on with these members.
std::string after_list(const Json& members) {
  return "\n  ]," + to_text(members, 2).substr(1) + "\n";
}

template <class Value>
void put_if_known(Json& object, const char* key, const std::optional<Value>& value) {
  if (value) object[key] = *value;
}

void describe_type(Json& object, const std::optional<DataTypes>& types) {
  object["type"] = name_of(types ? types->output_type : SampleType::uint8);
  object["complex"] = types && types->complex;
}

Json rate_or_null(double rate) {
  return rate > 0 ? Json(rate) : Json();
}

}  // namespace

bool has_pair_axis(const std::optional<DataTypes>& types) {
  return types && types->complex && types->output_type != SampleType::fp32 &&
         types->output_type != SampleType::fp64;
}

SampleMetadata::SampleMetadata(StreamFormat expected, bool is_from_capture)
    : is_from_capture_(is_from_capture), format_(std::move(expected)) {}

bool SampleMetadata::has_same_layout(const Batch& batch) const {
  return !layout_ || have_same_layout(*layout_, BatchAccess::layout(batch));
}

bool SampleMetadata::has_same_rate(const Batch& batch) const {
  const double rate = BatchAccess::header(batch).indices_per_second;
  // A rate that was learned from timestamps differs a little each time.
  return batch_shape_.empty() || std::abs(rate - indices_per_second_) <= 1e-4 * rate;
}

void SampleMetadata::add(const Batch& batch, const FilePlace& place) {
  const StreamFormat& format = BatchAccess::layout(batch).format;
  const BatchHeader& header = BatchAccess::header(batch);
  if (batch_shape_.empty()) {
    layout_ = BatchAccess::share_layout(batch);
    format_ = format;
    batch_shape_.assign(batch.shape().begin(), batch.shape().end());
    batch_bytes_ = batch.size_bytes();
    indices_per_second_ = header.indices_per_second;
  } else if (!batch.follows_resync()) {
    return;
  }
  is_mixed_ |= !has_same_layout(batch);
  last_start_ = place.byte;
  last_batch_bytes_ = batch.size_bytes();
  segments_.push_back({place, header, BatchAccess::share_layout(batch)});
}

std::uint64_t SampleMetadata::in_whole_batches(std::uint64_t bytes) const {
  if (!is_mixed_) return batch_bytes_ != 0 ? bytes - bytes % batch_bytes_ : 0;
  return bytes < last_start_ ? bytes : bytes - (bytes - last_start_) % last_batch_bytes_;
}

std::string SampleMetadata::numpy_type() const {
  if (!format_.types || is_mixed_) return "|u1";
  const SampleType type = format_.types->output_type;
  const std::uint32_t bytes = bits_of(type) / 8;
  if (format_.types->complex && !has_pairs()) return fmt::format("<c{}", 2 * bytes);
  // NumPy has no bfloat16, so those are given as their bits.
  const char kind = type == SampleType::bf16 || kind_of(type) == SampleKind::unsigned_integer ? 'u'
                    : kind_of(type) == SampleKind::floating                                   ? 'f'
                                                                                              : 'i';
  return fmt::format("{}{}{}", bytes == 1 ? '|' : '<', kind, bytes);
}

std::vector<std::uint64_t> SampleMetadata::shape(std::uint64_t bytes) const {
  if (batch_shape_.empty() || is_mixed_) return {bytes};
  const std::uint64_t batches = bytes / batch_bytes_;
  std::vector<std::uint64_t> shape = batch_shape_;
  if (has_pairs()) shape.push_back(2);
  if (is_flat()) return {std::accumulate(shape.begin(), shape.end(), batches, std::multiplies())};
  // Batches follow one another, so they join into one time axis only if that comes first.
  if (format_.time_axis != 0) shape.insert(shape.begin(), 1);
  shape[0] *= batches;
  return shape;
}

std::vector<std::string> SampleMetadata::axis_names() const {
  if (is_flat() || batch_shape_.empty()) return {"sample"};
  std::vector<std::string> names;
  if (format_.time_axis != 0) names.emplace_back("batch");
  for (const BatchAxis& axis : format_.axes) names.push_back(axis.name);
  if (format_.fill == SlotFill::frame) names.pop_back();
  if (format_.frame_rows != 0) names.emplace_back("row");
  names.emplace_back("sample");
  if (has_pairs()) names.emplace_back("iq");
  return names;
}

std::string SampleMetadata::npy_header(std::uint64_t bytes) const {
  using namespace std::string_view_literals;
  constexpr std::string_view kVersion1 = "\x93NUMPY\x01\x00"sv;
  const std::size_t length = is_flat() ? 128 : 256;
  std::vector<std::string> lengths;
  for (const std::uint64_t each : shape(bytes)) lengths.push_back(std::to_string(each));
  std::string header =
      fmt::format("{}{}{}{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", kVersion1,
                  static_cast<char>(length - 10), '\0', numpy_type(), join(lengths),
                  lengths.size() == 1 ? "," : "");
  header.resize(length - 1, ' ');
  return header + '\n';
}

SampleMetadata::Entries SampleMetadata::take_segments(std::uint64_t bytes) {
  Entries entries;
  for (const SegmentStart& start : std::exchange(segments_, {})) {
    if (start.place.byte >= bytes) break;
    const BatchHeader& header = start.header;
    Json json{{"first_slot", start.place.slot},
              {"first_byte", start.place.byte},
              {"index", header.index},
              {"time", header.utc_ns ? Json(format_utc(*header.utc_ns)) : Json()},
              {"time_ns", header.utc_ns ? Json(*header.utc_ns) : Json()},
              {"arrival_ns", header.arrival_ns},
              {"number", header.segment.number},
              {"batch_shape", start.layout->shape},
              {"mask_shape", start.layout->mask_shape},
              {"stacked", start.layout->format.time_axis != 0},
              {"indices_per_second", rate_or_null(header.indices_per_second)}};
    describe_type(json, start.layout->format.types);
    json["wire_slot_bytes"] = start.layout->format.slot_bytes;
    json["channels"] = start.layout->format.channels;
    if (const std::optional<WireType>& wire = start.layout->format.announced_type) {
      json["wire_type"] = name_of(wire->type);
      json["wire_complex"] = wire->is_complex;
    }
    put_if_known(json, "height", header.segment.height);
    put_if_known(json, "sample_rate", header.segment.sample_rate);
    put_if_known(json, "frequency", header.segment.frequency);
    put_if_known(json, "bandwidth", header.segment.bandwidth);
    put_if_known(json, "gain", header.segment.gain);
    put_if_known(json, "pixel_format", header.segment.pixel_format);
    put_if_known(json, "device_timestamp", header.device_timestamp);

    const std::uint64_t values = std::accumulate(batch_shape_.begin(), batch_shape_.end(),
                                                 std::uint64_t{1}, std::multiplies());
    Json capture{{"core:sample_start", start.place.byte / batch_bytes_ *
                                           (values / sigmf_channels() / raw_sample_bytes())}};
    if (header.utc_ns) capture["core:datetime"] = format_utc(*header.utc_ns);
    put_if_known(capture, "core:frequency", header.segment.frequency);

    const char* const separator = std::exchange(has_taken_segment_, true) ? ",\n    " : "\n    ";
    entries.json += separator + to_text(json, -1);
    entries.sigmf += separator + to_text(capture, -1);
  }
  return entries;
}

std::string SampleMetadata::json_ending(std::uint64_t bytes, std::uint64_t file_bytes) const {
  const std::vector<std::uint64_t> lengths = shape(bytes);
  Json axes = Json::array();
  for (std::size_t i = 0; const std::string& name : axis_names()) {
    Json& axis = axes.emplace_back(Json{{"name", name}, {"length", lengths[i++]}});
    const BatchAxis* const found = find_by(format_.axes, &BatchAxis::name, name);
    if (found != nullptr && !found->values.empty()) axis["values"] = found->values;
  }
  Json json{{"version", 1},
            {"stage", format_.name},
            {"source", is_from_capture_ ? "capture" : "live"},
            {"file_bytes", file_bytes},
            {"shape", lengths},
            {"dtype", numpy_type()},
            {"axes", axes},
            {"batch_shape", batch_shape_},
            {"indices_per_second", rate_or_null(indices_per_second_)},
            {"segments_left_out", 0}};
  describe_type(json, is_mixed_ ? std::nullopt : format_.types);
  return after_list(json);
}

std::optional<std::string> SampleMetadata::sigmf_type(const StreamFormat& format) {
  const WireType in_file = format.types ? WireType{format.types->output_type, format.types->complex}
                                        : format.announced_type.value_or(WireType{});
  const SampleKind kind = kind_of(in_file.type);
  const std::uint32_t bits = bits_of(in_file.type);
  if (!std::has_single_bit(bits) || bits < (kind == SampleKind::floating ? 32 : 8))
    return std::nullopt;
  return fmt::format("{}{}{}{}", in_file.is_complex ? 'c' : 'r',
                     kind == SampleKind::floating         ? 'f'
                     : kind == SampleKind::signed_integer ? 'i'
                                                          : 'u',
                     bits,
                     bits == 8                                ? ""
                     : in_file.endianness == Endianness::host ? "_le"
                                                              : "_be");
}

std::uint64_t SampleMetadata::raw_sample_bytes() const {
  const std::optional<WireType>& type = format_.announced_type;
  return !format_.types && type ? std::max(bits_of(type->type) / 8 * (type->is_complex ? 2 : 1), 1U)
                                : 1;
}

bool SampleMetadata::has_same_sigmf_type(const Batch& batch) const {
  return batch_shape_.empty() ||
         sigmf_type(format_) == sigmf_type(BatchAccess::layout(batch).format);
}

std::uint64_t SampleMetadata::sigmf_channels() const {
  return !batch_shape_.empty() && batch_shape_.back() % format_.channels == 0 ? format_.channels
                                                                              : 1;
}

std::string SampleMetadata::sigmf_ending() const {
  Json global{{"core:datatype", sigmf_type(format_).value_or("ru8")},
              {"core:version", "1.0.0"},
              {"core:num_channels", sigmf_channels()},
              {"core:recorder", fmt::format("gpuwire {}", version())}};
  // SigMF's channels alternate sample by sample, and a batch's sources slot by slot.
  if (format_.grid.cells == 1 && indices_per_second_ > 0) {
    const std::uint64_t per_index = batch_shape_.back() / sigmf_channels() / raw_sample_bytes();
    global["core:sample_rate"] = indices_per_second_ * static_cast<double>(per_index);
  }
  return after_list({{"global", global}, {"annotations", Json::array()}});
}

}  // namespace gpuwire::detail
