#include "run/sample_metadata.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "config/derived.h"
#include "config/names.h"
#include "config/numbers.h"
#include "gpuwire/version.h"
#include "reorder/batch_pool.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostSegments = 10000;

std::string to_text(const nlohmann::ordered_json& json) {
  return json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

/// The value at each index of an axis after time, if the config lists them.
std::vector<std::uint64_t> values_on(const ReorderMethod& method, const std::string& axis) {
  if (method.vita49 && axis == "stream") return method.vita49->stream_ids;
  if (method.vdif && axis == "thread") return method.vdif->threads;
  const AxisConfig* const found = find_by(listed_axes(method), &AxisConfig::name, axis);
  return found != nullptr ? found->values : std::vector<std::uint64_t>();
}

}  // namespace

SampleMetadata::SampleMetadata(const ReorderConfig& stage, bool is_from_capture)
    : is_from_capture_(is_from_capture), stage_(stage), format_(make_format(stage)) {}

void SampleMetadata::add(const Batch& batch, std::uint64_t number) {
  if (segments_.empty()) {
    format_ = BatchAccess::pool(batch).format();
    batch_shape_.assign(batch.shape().begin(), batch.shape().end());
    batch_bytes_ = batch.size_bytes();
  } else if (!batch.follows_resync()) {
    return;
  }
  if (segments_.size() == kMostSegments) {
    ++segments_left_out_;
    return;
  }
  const auto time = batch.time();
  segments_.push_back({number, batch.index(),
                       time ? std::optional(time->time_since_epoch().count()) : std::nullopt,
                       batch.arrival().ns});
}

/// NumPy has complex numbers only of fp32 and fp64.
bool SampleMetadata::has_pair_axis() const {
  const std::optional<DataTypes>& types = format_.types;
  return types && types->complex && types->output_type != SampleType::fp32 &&
         types->output_type != SampleType::fp64;
}

std::string SampleMetadata::numpy_type() const {
  if (!format_.types) return "|u1";
  const SampleType type = format_.types->output_type;
  const std::uint32_t bytes = bits_of(type) / 8;
  if (format_.types->complex && !has_pair_axis()) return fmt::format("<c{}", 2 * bytes);
  // NumPy has no bfloat16, so those are given as their bits.
  const char kind = type == SampleType::bf16 || kind_of(type) == SampleKind::unsigned_integer ? 'u'
                    : kind_of(type) == SampleKind::floating                                   ? 'f'
                                                                                              : 'i';
  return fmt::format("{}{}{}", bytes == 1 ? '|' : '<', kind, bytes);
}

std::vector<std::uint64_t> SampleMetadata::shape(std::uint64_t batches) const {
  if (batch_shape_.empty()) return {0};
  std::vector<std::uint64_t> shape = batch_shape_;
  if (has_pair_axis()) shape.push_back(2);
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
  if (has_pair_axis()) names.emplace_back("iq");
  return names;
}

std::string SampleMetadata::npy_header(std::uint64_t batches) const {
  using namespace std::string_view_literals;
  constexpr std::string_view kVersion1 = "\x93NUMPY\x01\x00"sv;
  const std::size_t length = is_flat() ? 128 : 256;
  std::vector<std::string> lengths;
  for (const std::uint64_t each : shape(batches)) lengths.push_back(std::to_string(each));
  std::string header =
      fmt::format("{}{}{}{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", kVersion1,
                  static_cast<char>(length - 10), '\0', numpy_type(), join(lengths),
                  lengths.size() == 1 ? "," : "");
  header.resize(length - 1, ' ');
  return header + '\n';
}

std::string SampleMetadata::to_json(std::uint64_t batches, std::uint64_t file_bytes) const {
  using Json = nlohmann::ordered_json;
  const std::vector<std::uint64_t> lengths = shape(batches);
  Json axes = Json::array();
  for (std::size_t i = 0; const std::string& name : axis_names()) {
    Json& axis = axes.emplace_back(Json{{"name", name}, {"length", lengths[i++]}});
    if (const auto values = values_on(stage_.method, name); !values.empty())
      axis["values"] = values;
  }
  Json segments = Json::array();
  for (const Segment& segment : segments_) {
    if (segment.first_batch >= batches) break;
    segments.push_back({{"first_slot", segment.first_batch * format_.grid.slots()},
                        {"first_byte", segment.first_batch * batch_bytes_},
                        {"index", segment.index},
                        {"time", segment.time_ns ? Json(format_utc(*segment.time_ns)) : Json()},
                        {"time_ns", segment.time_ns ? Json(*segment.time_ns) : Json()},
                        {"arrival_ns", segment.arrival_ns}});
  }
  const std::optional<DataTypes>& types = format_.types;
  return to_text({{"version", 1},
                  {"stage", stage_.name},
                  {"source", is_from_capture_ ? "capture" : "live"},
                  {"file_bytes", file_bytes},
                  {"shape", lengths},
                  {"dtype", numpy_type()},
                  {"type", name_of(types ? types->output_type : SampleType::uint8)},
                  {"complex", types && types->complex},
                  {"axes", axes},
                  {"batch_shape", batch_shape_},
                  {"indices_per_second",
                   format_.indices_per_second > 0 ? Json(format_.indices_per_second) : Json()},
                  {"segments", segments},
                  {"segments_left_out", segments_left_out_}});
}

std::optional<std::string> SampleMetadata::sigmf_type(const std::optional<DataTypes>& types) {
  if (!types) return "ru8";
  const SampleKind kind = kind_of(types->output_type);
  const std::uint32_t bits = bits_of(types->output_type);
  if (kind == SampleKind::floating && bits == 16) return std::nullopt;
  return fmt::format("{}{}{}{}", types->complex ? 'c' : 'r',
                     kind == SampleKind::floating         ? 'f'
                     : kind == SampleKind::signed_integer ? 'i'
                                                          : 'u',
                     bits, bits == 8 ? "" : "_le");
}

std::string SampleMetadata::to_sigmf() const {
  using Json = nlohmann::ordered_json;
  const std::uint64_t values = std::accumulate(batch_shape_.begin(), batch_shape_.end(),
                                               std::uint64_t{1}, std::multiplies());
  const std::uint64_t channels = values % format_.channels == 0 ? format_.channels : 1;
  Json global{{"core:datatype", sigmf_type(format_.types).value()},
              {"core:version", "1.0.0"},
              {"core:num_channels", channels},
              {"core:recorder", fmt::format("gpuwire {}", version())}};
  // SigMF's channels alternate sample by sample, and a batch's sources slot by slot.
  if (format_.grid.cells == 1 && format_.indices_per_second > 0 && !batch_shape_.empty()) {
    const std::uint64_t per_index = batch_shape_.back() / channels;
    global["core:sample_rate"] = format_.indices_per_second * static_cast<double>(per_index);
  }
  Json captures = Json::array();
  for (const Segment& segment : segments_) {
    Json& capture = captures.emplace_back(
        Json{{"core:sample_start", segment.first_batch * (values / channels)}});
    if (segment.time_ns) capture["core:datetime"] = format_utc(*segment.time_ns);
  }
  return to_text({{"global", global}, {"captures", captures}, {"annotations", Json::array()}});
}

}  // namespace gpuwire::detail
