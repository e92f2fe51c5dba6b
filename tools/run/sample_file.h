#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "measure/output_file.h"
#include "run/gap_list.h"
#include "run/sample_metadata.h"

namespace gpuwire::detail {

/// Writes a stage's batches as raw bytes or a NumPy array, with zeros for batches that never came,
/// and beside it the gaps and the metadata. docs/output.md describes the files. Failures throw
/// Error.
class SampleFile {
 public:
  SampleFile(const std::string& path, const ReorderConfig& stage, bool is_from_capture);

  static bool is_npy(const std::string& path);
  static bool is_sigmf(const std::string& path);

  const std::string& path() const { return path_; }
  /// False if the file's format cannot describe the batch together with those that it has.
  bool can_take(const Batch& batch) const;
  void append(const Batch& batch);
  /// Call several times a second. It keeps the partial files valid, in case the process is killed,
  /// and throws if they have been deleted.
  void update_if_due();
  void update();
  /// For a batch that comes after a failure.
  void count_unwritten(const Batch& batch) { offered_bytes_ += batch.size_bytes(); }
  std::uint64_t bytes() const { return end_.byte; }
  // After commit() or keep(), and without a NumPy header.
  std::uint64_t written_bytes() const;
  std::uint64_t unwritten_bytes() const { return offered_bytes_ - written_bytes(); }
  bool is_empty() const { return offered_bytes_ == 0; }

  bool is_deleted() const { return samples_.is_deleted(); }

  void commit();
  /// Ends the files after a failure, and returns where the samples are.
  std::string keep();

 private:
  void write_samples(const Batch& batch);
  void describe_samples();

  std::string path_;
  bool npy_;
  SampleMetadata metadata_;
  GapList gaps_;
  OutputFile samples_;
  std::optional<OutputFile> gaps_file_;
  std::optional<OutputFile> metadata_file_;
  std::optional<OutputFile> sigmf_file_;
  std::vector<std::byte> piece_;

  std::optional<std::int64_t> last_id_;
  FilePlace end_;
  std::uint64_t offered_bytes_ = 0;
  TimePoint update_due_ = kNever;
  TimePoint check_due_;
};

/// A stage's file, and the numbered ones that follow it when the samples change their shape or
/// type.
class SampleFiles {
 public:
  SampleFiles(const std::string& path, const ReorderConfig& stage, bool is_from_capture);

  void append(const Batch& batch);
  SampleFile& last() { return files_.back(); }
  std::list<SampleFile>& all() { return files_; }

 private:
  ReorderConfig stage_;
  bool is_from_capture_;
  std::list<SampleFile> files_;
};

/// "out.npy" becomes "out.PART.npy".
std::string path_with_part(const std::string& path, const std::string& part);

}  // namespace gpuwire::detail
