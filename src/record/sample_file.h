#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/batch.h"
#include "record/output_file.h"

namespace gpuwire::detail {

/// Writes a stage's batches as raw bytes or a NumPy array, with zeros for batches that never came,
/// and lists the gaps beside it. docs/reorder.md describes both files. Failures throw Error.
class SampleFile {
 public:
  /// `type` is empty for copied bytes.
  SampleFile(const std::string& path, std::optional<SampleType> type);

  static std::string gaps_path(const std::string& path) { return path + ".gaps.csv"; }
  static bool is_npy(const std::string& path);

  void append(const Batch& batch);
  std::uint64_t bytes() const { return slots_ * slot_bytes_; }

  void commit();
  /// Ends the files after a failure elsewhere, and returns where the samples are.
  std::string keep();

 private:
  std::string npy_header() const;
  void add_row(std::string_view kind, std::uint64_t first, std::uint64_t count);
  void end_gap(std::string_view kind, std::uint64_t end);
  void finish();

  std::optional<SampleType> type_;
  bool npy_;
  OutputFile samples_;
  std::optional<OutputFile> gaps_;
  std::vector<std::byte> piece_;
  std::vector<std::uint8_t> present_;

  std::optional<std::int64_t> last_id_;
  std::uint64_t slots_ = 0;
  std::uint64_t slot_bytes_ = 0;
  std::uint64_t gap_start_ = 0;  ///< The slot after the last present one.
  bool before_first_ = true;     ///< No packet yet since the start or the last resync.
};

}  // namespace gpuwire::detail
