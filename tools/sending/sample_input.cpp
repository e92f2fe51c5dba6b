#include "sending/sample_input.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/posix.h"
#include "base/text.h"
#include "config/names.h"
#include "config/numbers.h"
#include "measure/overwriting.h"
#include "protocols/stream_format.h"
#include "record/sample_file.h"
#include "send/encoding.h"

namespace gpuwire::detail {
namespace {

using Json = nlohmann::json;

template <class T>
std::optional<T> member_of(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? std::optional(object[key].get<T>())
                                                        : std::nullopt;
}

std::uint64_t bytes_of(DataType type, std::span<const std::int64_t> shape) {
  std::uint64_t bytes = type.bytes();
  for (const std::int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes)) return UINT64_MAX;
  }
  return bytes;
}

}  // namespace

SampleInput::SampleInput(const std::string& path, const ReorderConfig& stage) : path_(path) {
  if (path_.ends_with(".sigmf-meta")) path_.replace(path_.size() - 4, 4, "data");
  map_file();
  const std::string_view start(reinterpret_cast<const char*>(samples_.data()), samples_.size());
  const bool has_npy_header = start.starts_with("\x93NUMPY");
  if (start.starts_with("\x89HDF"))
    throw refusal(
        "is an HDF5 file",
        "Send what gpuwire.read_samples() gives with gpuwire.Sender, or save it with numpy.save.");
  if (has_npy_header) read_npy_header();
  if (!has_npy_header && (is_npy(path_) || lower_case(path_).ends_with(".npz")))
    throw refusal("is not one NumPy array", "Save it with numpy.save.");
  for (const char* other : {".pcap", ".pcapng"}) {
    if (path_.ends_with(other))
      throw refusal("is a capture, and not samples", "Send it with `gpuwire run --replay`.");
  }
  try {
    if (try_to_read_metadata(stage)) {
      read_gaps();
    } else if (is_sigmf(path_)) {
      read_sigmf(sample_file_paths(path_)[3]);
    } else if (!has_npy_header) {
      const std::optional<DataTypes>& types = stage.data_types;
      take_as_flat(array_type_of(types ? types->output_type : SampleType::uint8),
                   types && types->complex);
    }
  } catch (const Json::exception& failure) {
    throw refusal(std::string("has metadata that cannot be read: ") + failure.what(),
                  "Correct that file, or remove it.");
  }
  if (parts.empty() || parts.front().first_byte != 0) parts.insert(parts.begin(), Part{});
  if (samples_.empty()) throw refusal("has no samples", "Check the file.");
  const std::uint64_t row_bytes = shape_.empty() ? 1 : samples_.size() / shape_.front();
  for (std::uint64_t last = 0; const Part& part : parts) {
    if (part.first_byte < std::exchange(last, part.first_byte) ||
        part.first_byte > samples_.size() || part.first_byte % row_bytes != 0)
      throw refusal("has metadata whose segments do not fit it",
                    "Correct that file, or remove it.");
  }
}

Error SampleInput::refusal(const std::string& problem, const std::string& advice) const {
  return {Layer::input, path_ + " " + problem, advice};
}

void SampleInput::map_file() {
  const FileDescriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0)
    throw refusal("cannot be read: " + describe_errno(), "Check its name.");
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    throw refusal("is empty, or no regular file", "Give a file of samples.");
  file_bytes_ = status.st_size;
  void* const memory = mmap(nullptr, file_bytes_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (memory == MAP_FAILED)
    throw refusal("cannot be read: " + describe_errno(), "Copy it to a local disk.");
  madvise(memory, file_bytes_, MADV_SEQUENTIAL);
  mapping_.reset(static_cast<std::byte*>(memory),
                 [bytes = file_bytes_](std::byte* start) { munmap(start, bytes); });
  samples_ = {mapping_.get(), file_bytes_};
}

void SampleInput::read_npy_header() {
  const std::size_t length_bytes = samples_.size() > 6 && samples_[6] == std::byte{1} ? 2 : 4;
  std::uint32_t length = UINT32_MAX;
  if (samples_.size() >= 12) std::memcpy(&(length = 0), &samples_[8], length_bytes);
  if (length > 4096 || 8 + length_bytes + length > samples_.size())
    throw refusal("has a damaged NumPy header", "Save it again.");
  const std::string header(reinterpret_cast<const char*>(&samples_[8 + length_bytes]), length);
  samples_ = samples_.subspan(8 + length_bytes + length);
  std::smatch found;
  if (!std::regex_search(
          header, found,
          std::regex(R"('descr': *'(.*?)'.*'fortran_order': *(\w+).*'shape': *\((.*?)\))")))
    throw refusal("is not a plain array of numbers", "Save one with numpy.save.");
  set_numpy_type(found.str(1));
  const std::string lengths = found.str(3);
  for (const std::string_view each : split(lengths, ',')) {
    if (const auto number = parse_unsigned(trim(each)))
      shape_.push_back(static_cast<std::int64_t>(*number));
  }
  if (found.str(2) == "True" && shape_.size() > 1)
    throw refusal("is in Fortran's order", "Save numpy.ascontiguousarray() of it.");
  if (bytes_of(type_, shape_) != samples_.size())
    throw refusal(fmt::format("has {} bytes of samples, which is not its shape ({})",
                              samples_.size(), lengths),
                  "Save it again.");
}

void SampleInput::set_numpy_type(std::string_view name) {
  const std::size_t kind =
      name.size() > 2 ? std::string_view("iuf..cb").find(name[1]) : std::string_view::npos;
  const std::uint64_t bytes = name.size() > 2 ? parse_unsigned(name.substr(2)).value_or(0) : 0;
  if (kind == std::string_view::npos || bytes == 0 || bytes > 16 || (name[0] == '>' && bytes > 1))
    throw refusal(fmt::format("holds values of type '{}'", name),
                  "Save little-endian integers or floats.");
  type_ = {static_cast<std::uint8_t>(kind), static_cast<std::uint8_t>(8 * bytes)};
}

void SampleInput::take_as_flat(DataType type, bool has_pairs) {
  type_ = type;
  const std::size_t each = type.bytes() * (has_pairs ? 2 : 1);
  if (samples_.size() % each != 0)
    throw refusal(fmt::format("does not hold whole samples of {} bytes", each),
                  "Check the file, and the stage's output_type.");
  shape_ = {static_cast<std::int64_t>(samples_.size() / each)};
  if (has_pairs) shape_.push_back(2);
}

bool SampleInput::try_to_read_metadata(const ReorderConfig& stage) {
  const std::string meta_path = sample_file_paths(path_)[2];
  std::ifstream file(meta_path);
  if (!file) return false;
  const Json meta = Json::parse(file);
  const auto shape = meta.at("shape").get<std::vector<std::int64_t>>();
  const DataType own = type_;
  set_numpy_type(meta.at("dtype").get<std::string>());
  if (bytes_of(type_, shape) != samples_.size() ||
      (!shape_.empty() && (shape_ != shape || own != type_))) {
    warnings.push_back(fmt::format(
        "{} describes another array, so it and the list of gaps are not used", meta_path));
    type_ = own;
    return false;
  }
  shape_ = shape;
  if (meta.at("type") == "bf16") type_.code = DataType::kBfloat;
  const auto batch = meta.at("batch_shape").get<std::vector<std::int64_t>>();
  // A counter's file is flat. Its slots keep their size, unless the config has another.
  if (meta.at("axes").at(0).at("name") == "sample" && batch.size() == 2 && batch[1] > 0 &&
      shape_[0] % batch[1] == 0 && !shape_of(stage).slot_bytes) {
    shape_.insert(shape_.begin() + 1, batch[1]);
    shape_[0] /= batch[1];
  }
  for (const Json& each : meta.at("segments")) {
    if (each.value("batch_shape", batch) != batch ||
        each.value("type", meta.at("type")) != meta.at("type"))
      throw refusal("has segments of different shapes or types",
                    "Receive them into .npy files, and send each.");
    Part& part =
        parts.emplace_back(Part{each.at("first_byte"), each.at("index").get<std::int64_t>()});
    if (const auto ns = member_of<std::int64_t>(each, "time_ns"))
      part.time = UtcTime(Duration(*ns));
    part.segment = {parts.size() - 1,
                    member_of<double>(each, "sample_rate"),
                    member_of<double>(each, "frequency"),
                    member_of<double>(each, "bandwidth"),
                    member_of<double>(each, "gain"),
                    std::nullopt,
                    member_of<std::uint32_t>(each, "height"),
                    member_of<std::uint32_t>(each, "pixel_format")};
  }
  const Json first = meta.at("segments").empty() ? Json::object() : meta.at("segments")[0];
  known_.type = parse_name<SampleType>(first.value("wire_type", ""));
  known_.complex = first.value("wire_complex", false);
  known_.channels = first.value("channels", 1U);
  known_.packet_size = member_of<std::uint32_t>(first, "wire_slot_bytes");
  known_.indices_per_second = member_of<double>(meta, "indices_per_second");
  return true;
}

void SampleInput::read_sigmf(const std::string& meta_path) {
  const Json meta = Json::parse(
      read_whole_file(meta_path, 1 << 30, Layer::input, "SigMF needs it beside its data."));
  const Json& global = meta.at("global");
  const std::string name = global.at("core:datatype");
  std::smatch found;
  if (!std::regex_match(name, found, std::regex("([rc])([iuf])(8|16|32|64)(_le)?")))
    throw refusal(fmt::format("holds samples of type '{}'", name),
                  "Convert them to a little-endian type.");
  set_numpy_type(fmt::format("<{}{}", found.str(2), std::stoi(found.str(3)) / 8));
  const bool is_complex = found.str(1) == "c";
  if (is_complex && type_.code == DataType::kFloat) {
    take_as_flat({DataType::kComplex, static_cast<std::uint8_t>(2 * type_.bits)}, false);
  } else {
    take_as_flat(type_, is_complex);
  }
  known_.complex = is_complex;
  known_.channels = global.value("core:num_channels", 1U);
  const Segment all{.sample_rate = member_of<double>(global, "core:sample_rate")};
  for (const Json& capture : meta.value("captures", Json::array())) {
    Part& part =
        parts.emplace_back(Part{.first_byte = capture.value("core:sample_start", std::uint64_t{0}) *
                                              known_.channels * (samples_.size() / shape_[0]),
                                .segment = all});
    part.segment.frequency = member_of<double>(capture, "core:frequency");
    if (const auto ns = parse_utc(capture.value("core:datetime", "")))
      part.time = UtcTime(Duration(*ns));
  }
  if (parts.empty() || parts.front().first_byte != 0) parts.insert(parts.begin(), {.segment = all});
}

void SampleInput::read_gaps() {
  const std::string path = sample_file_paths(path_)[1];
  std::ifstream file(path);
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    const std::vector<std::string_view> cells = split(trim(line), ',');
    if (trim(line).empty()) continue;
    const auto first = cells.size() == 5 ? parse_unsigned(cells[3]) : std::nullopt;
    const auto bytes = first ? parse_unsigned(cells[4]) : std::nullopt;
    if (!bytes || !fits(*first, *bytes, samples_.size()))
      throw Error(Layer::input, fmt::format("{} has the line '{}'", path, line),
                  "Correct it, or remove the file.");
    if (*bytes != 0 && cells[0] != "resync" && cells[0] != "uncertain")
      gaps.push_back({*first, *bytes, cells[0] == "short"});
  }
  std::ranges::sort(gaps, {}, &Gap::first_byte);
}

void SampleInput::complete(ReorderConfig& stage) const {
  SendConfig& send = stage.send;
  if (!send.type) {
    send.type = known_.type;
    send.complex |= known_.complex;
  }
  if (send.channels == 1) send.channels = known_.channels;
  if (!send.indices_per_second) send.indices_per_second = known_.indices_per_second;
  if (!send.packet_size && !stage.packet_size && shape_of(stage).fill == SlotFill::frame)
    send.packet_size = known_.packet_size;
}

Tensor SampleInput::array_of(std::size_t part) const {
  const std::uint64_t first = parts[part].first_byte;
  const std::uint64_t end = part + 1 < parts.size() ? parts[part + 1].first_byte : samples_.size();
  Tensor array{const_cast<std::byte*>(samples_.data()) + first, type_, shape_};
  if (!shape_.empty())
    array.shape[0] = static_cast<std::int64_t>((end - first) / (samples_.size() / shape_[0]));
  return array;
}

}  // namespace gpuwire::detail
