#pragma once

#include <functional>

#include "record/gap_list.h"
#include "record/output_file.h"
#include "record/sample_file.h"
#include "record/sample_metadata.h"

namespace gpuwire::detail {

/// Raw samples, a NumPy array or SigMF, and beside it the gaps and the metadata. They get their
/// names only when they are complete.
class ArrayFile final : public SampleFile {
 public:
  /// `expected` describes the file for as long as it is empty. `make_room` is called just before
  /// the files get their names.
  ArrayFile(const std::string& path, const StreamFormat& expected, bool is_from_capture,
            std::function<void()> make_room);

  bool can_take(const Batch& batch) const override;
  void append(const Batch& batch, std::uint64_t skipped) override;
  void start_within_segment() override { gaps_.start_within_segment(); }
  void end_within_segment(std::uint64_t skipped) override;
  void update() override;
  void check() const override { samples_.check(); }
  std::uint64_t bytes() const override;
  void commit() override;
  std::string keep() override;

 private:
  void start();
  void skip(std::uint64_t batches);
  void write_samples(const Batch& batch);
  void describe_samples();

  bool npy_;
  std::function<void()> make_room_;
  SampleMetadata metadata_;
  GapList gaps_;
  OutputFile samples_;
  std::optional<OutputFile> gaps_file_;
  std::optional<OutputFile> metadata_file_;
  std::optional<OutputFile> sigmf_file_;
  std::vector<std::byte> piece_;

  bool has_started_ = false;
  std::uint64_t header_bytes_ = 0;
  FilePlace batch_size_;  ///< Of the last batch.
  FilePlace end_;
};

}  // namespace gpuwire::detail
