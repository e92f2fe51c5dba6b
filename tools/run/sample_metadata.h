#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/batch.h"
#include "protocols/stream_format.h"

namespace gpuwire::detail {

/// What the samples of a file are, and when they were taken. docs/output.md describes its forms.
class SampleMetadata {
 public:
  SampleMetadata(const ReorderConfig& stage, bool is_from_capture);

  /// `number` is the batch's place in the file.
  void add(const Batch& batch, std::uint64_t number);
  std::uint64_t batch_bytes() const { return batch_bytes_; }

  // Each of these is for a file of that many batches.

  /// Its length does not depend on that number.
  std::string npy_header(std::uint64_t batches) const;
  std::string to_json(std::uint64_t batches, std::uint64_t file_bytes) const;
  std::string to_sigmf() const;

  /// SigMF's name for the type, if it has one.
  static std::optional<std::string> sigmf_type(const std::optional<DataTypes>& types);

 private:
  /// A stretch of the file without a resync.
  struct Segment {
    std::uint64_t first_batch = 0;
    std::int64_t index = 0;
    std::optional<std::int64_t> time_ns;
    std::int64_t arrival_ns = 0;
  };

  bool is_flat() const { return format_.method == MethodKind::counter; }
  bool has_pair_axis() const;
  std::string numpy_type() const;
  std::vector<std::uint64_t> shape(std::uint64_t batches) const;
  std::vector<std::string> axis_names() const;

  bool is_from_capture_;
  ReorderConfig stage_;
  StreamFormat format_;
  std::vector<std::uint64_t> batch_shape_;
  std::uint64_t batch_bytes_ = 0;
  std::vector<Segment> segments_;
  std::uint64_t segments_left_out_ = 0;
};

}  // namespace gpuwire::detail
