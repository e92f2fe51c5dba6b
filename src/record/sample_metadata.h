#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/batch.h"
#include "protocols/stream_format.h"
#include "record/gap_list.h"

namespace gpuwire::detail {

/// Whether complex samples get a last axis of length 2. NumPy has complex types only of fp32 and
/// fp64.
bool has_pair_axis(const std::optional<DataTypes>& types);

/// What the samples of a file are, and when they were taken. docs/recording.md describes its forms.
///
/// Both JSON files start with their list of segments, so that each segment is written only once.
class SampleMetadata {
 public:
  static constexpr std::string_view kJsonStart = "{\n  \"segments\": [";
  static constexpr std::string_view kSigmfStart = "{\n  \"captures\": [";

  /// The text of some more segments.
  struct Entries {
    std::string json;
    std::string sigmf;
  };

  SampleMetadata(StreamFormat expected, bool is_from_capture);

  /// Whether its shape and type are those of the batches so far.
  bool has_same_layout(const Batch& batch) const;
  bool has_same_rate(const Batch& batch) const;
  bool has_same_sigmf_type(const Batch& batch) const;
  void add(const Batch& batch, const FilePlace& place);
  std::size_t untaken_segments() const { return segments_.size(); }
  /// The bytes of the whole batches among a file's first `bytes`.
  std::uint64_t in_whole_batches(std::uint64_t bytes) const;

  // Each of these is for a file with that many bytes of samples.

  /// Its length does not depend on that number.
  std::string npy_header(std::uint64_t bytes) const;
  Entries take_segments(std::uint64_t bytes);
  /// What follows the segments.
  std::string json_ending(std::uint64_t bytes, std::uint64_t file_bytes) const;
  std::string sigmf_ending() const;

  /// SigMF's name for the type, if it has one. Without `data_types`, that is the stream's own type.
  GPUWIRE_TOOLS_API static std::optional<std::string> sigmf_type(const StreamFormat& format);

 private:
  struct SegmentStart {
    FilePlace place;
    BatchHeader header;
    std::shared_ptr<const BatchLayout> layout;
  };

  bool is_flat() const {
    return format_.method == nullptr || format_.method->is_counter || is_mixed_;
  }
  bool has_pairs() const { return !is_mixed_ && has_pair_axis(format_.types); }
  std::string numpy_type() const;
  std::vector<std::uint64_t> shape(std::uint64_t bytes) const;
  std::vector<std::string> axis_names() const;
  std::uint64_t sigmf_channels() const;
  /// The bytes that make one sample if they are copied as they came, and otherwise 1.
  std::uint64_t raw_sample_bytes() const;

  bool is_from_capture_;
  // Those of the first batch.
  std::shared_ptr<const BatchLayout> layout_;
  StreamFormat format_;
  std::vector<std::uint64_t> batch_shape_;
  std::uint64_t batch_bytes_ = 0;
  double indices_per_second_ = 0;

  bool is_mixed_ = false;  ///< Its segments differ in shape or type, so it is only bytes.
  /// The first byte of the last segment, and the size of its batches.
  std::uint64_t last_start_ = 0;
  std::uint64_t last_batch_bytes_ = 0;
  std::vector<SegmentStart> segments_;
  bool has_taken_segment_ = false;
};

}  // namespace gpuwire::detail
