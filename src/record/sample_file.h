#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/export.h"
#include "gpuwire/batch.h"

namespace gpuwire::detail {

// A name's ending chooses the format. Any other gives raw samples.
GPUWIRE_TOOLS_API bool is_npy(const std::string& path);
GPUWIRE_TOOLS_API bool is_sigmf(const std::string& path);
GPUWIRE_TOOLS_API bool is_hdf5(const std::string& path);

/// The files that are written for that path: the samples, and then those beside them.
GPUWIRE_TOOLS_API std::vector<std::string> sample_file_paths(const std::string& path);
/// "out.npy" becomes "out.PART.npy".
GPUWIRE_TOOLS_API std::string path_with_part(const std::string& path, const std::string& part);
/// Renames those files if any has data, and returns the samples' new name, or else nothing. Throws
/// Error.
GPUWIRE_TOOLS_API std::string keep_old_sample_files(const std::string& path);

/// Whether two batches have one shape and type.
bool have_same_layout(const BatchLayout& a, const BatchLayout& b);

/// One file of a stage's batches, in one format. docs/recording.md describes the formats. One
/// thread at a time uses it. Failures throw Error.
class SampleFile {
 public:
  SampleFile() = default;
  SampleFile(const SampleFile&) = delete;
  SampleFile& operator=(const SampleFile&) = delete;
  /// A file that was neither committed nor kept may be removed.
  virtual ~SampleFile() = default;

  /// False if the format cannot describe the batch together with those that the file has.
  virtual bool can_take(const Batch& batch) const = 0;
  /// Adds zeros for `skipped` batches that never came, and then the batch.
  virtual void append(const Batch& batch, std::uint64_t skipped) = 0;
  /// Says that the segment began in an earlier file. Call it before the first batch.
  virtual void start_within_segment() {}
  /// Says that the segment goes on in a later file, after `skipped` batches of zeros in this one.
  virtual void end_within_segment(std::uint64_t skipped) = 0;
  /// Makes all that was appended readable, even if the process is killed.
  virtual void update() = 0;
  /// Throws if the file has been deleted.
  virtual void check() const = 0;
  /// Of samples. After keep(), those that the file really has.
  virtual std::uint64_t bytes() const = 0;

  virtual void commit() = 0;
  /// Ends the file after a failure, and returns where the samples are, if it has any.
  virtual std::string keep() = 0;
};

}  // namespace gpuwire::detail
