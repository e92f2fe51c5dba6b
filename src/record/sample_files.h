#pragma once

#include <atomic>
#include <functional>

#include "base/clock.h"
#include "protocols/stream_format.h"
#include "record/sample_file.h"
#include "record/sink.h"

namespace gpuwire::detail {

/// A stage's file, and the numbered ones that follow it when it rotates, or when the samples change
/// their shape or type.
class GPUWIRE_TOOLS_API SampleFiles final : public Sink {
 public:
  struct Options {
    StreamFormat expected{};  ///< Describes a file that gets no batch. Without it, none is left.
    bool is_from_capture = false;
    Rotation rotation{};
    /// Called on the writing thread, just before a new file replaces what is at that path.
    std::function<void(const std::string&)> make_room = [](const std::string&) {};
    /// Called likewise when a file is complete, with the bytes of its samples.
    std::function<void(const std::string&, std::uint64_t)> on_complete = [](const std::string&,
                                                                            std::uint64_t) {};
  };

  /// An existing file is left as it is until there are samples to replace it.
  SampleFiles(std::string path, Options options);

  bool takes_bursts() const override { return false; }
  bool takes_batches() const override { return true; }
  void write(const Batch& batch) override;
  void flush() override;
  void check() override { file_->check(); }
  /// Does those two as often as they are needed, if it is called several times a second.
  void update_if_due();
  void close(bool has_failed) override;
  std::uint64_t records() const override { return records_; }
  std::uint64_t bytes() const override { return bytes_; }

  /// For a batch that comes after a failure.
  void count_unwritten(const Batch& batch) { offered_bytes_ += batch.size_bytes(); }
  std::uint64_t unwritten_bytes() const { return offered_bytes_ - bytes_; }
  /// Where the last file's samples are, if close() has had to leave it incomplete.
  const std::string& incomplete_path() const { return incomplete_path_; }
  /// Whether close() has left an existing file alone, since no batch came.
  bool has_left_old_file() const { return has_left_old_file_; }

 private:
  void open_next();
  void commit();
  void keep();
  bool is_rotation_due(const Batch& batch, std::uint64_t skipped);

  const std::string name_;
  const Options options_;
  std::uint64_t next_number_ = 0;
  std::string path_;
  std::unique_ptr<SampleFile> file_;
  bool has_batch_ = false;  ///< The present file has.
  bool is_committed_ = false;

  std::optional<std::int64_t> last_id_;
  std::size_t last_batch_bytes_ = 0;
  std::optional<std::int64_t> first_ns_;
  std::int64_t period_ =
      0;  ///< The whole periods of rotation from `first_ns_` to the present file.
  TimePoint flush_due_ = kNever;
  TimePoint check_due_;

  std::atomic<std::uint64_t> records_{0};
  std::atomic<std::uint64_t> bytes_{0};
  std::uint64_t committed_bytes_ = 0;
  std::uint64_t offered_bytes_ = 0;
  std::string incomplete_path_;
  bool has_left_old_file_ = false;
};

}  // namespace gpuwire::detail
