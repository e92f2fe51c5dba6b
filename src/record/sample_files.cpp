#include "record/sample_files.h"

#include <fmt/core.h>

#include <charconv>
#include <filesystem>

#include "base/diagnostics.h"
#include "record/array_file.h"
#include "record/hdf5_file.h"
#include "reorder/batch_store.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kUpdateInterval = 250ms;
/// Without rotation, so that a source that keeps changing cannot fill a folder.
constexpr std::size_t kMostFiles = 100;

/// A service that is started again goes on after the files of its last run, finished or not.
std::uint64_t first_unused_number(const std::filesystem::path& name) {
  const std::string before = name.stem().string() + ".";
  std::uint64_t first = 0;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(
           std::filesystem::absolute(name).parent_path(), unreadable)) {
    const std::string other = entry.path().filename();
    std::uint64_t number = 0;
    if (!other.starts_with(before)) continue;
    std::from_chars(&other[before.size()], other.data() + other.size(), number);
    if (other.starts_with(path_with_part(name.filename(), fmt::format("{:05}", number))))
      first = std::max(first, number + 1);
  }
  return first;
}

}  // namespace

SampleFiles::SampleFiles(std::string path, Options options)
    : name_(std::move(path)), options_(std::move(options)) {
  if (options_.rotation.time < 0s)
    throw Error(Layer::config, "the time for rotation is negative", "Give a time such as 60 s.");
  if (is_pipe_or_device(name_) && (options_.rotation.is_set() || is_hdf5(name_)))
    throw Error(Layer::config,
                name_ + " is a pipe or a device, which can neither rotate nor hold HDF5",
                "Name a regular file.");
  if (options_.rotation.is_set()) next_number_ = first_unused_number(name_);
  open_next();
}

void SampleFiles::open_next() {
  const std::uint64_t number = next_number_++;
  if (!options_.rotation.is_set() && number == kMostFiles) {
    throw Error(Layer::config,
                fmt::format("the samples for {} have changed their shape, type or rate {} times",
                            name_, kMostFiles),
                "Write a raw file, which can hold them all.");
  }
  path_ = options_.rotation.is_set() ? path_with_part(name_, fmt::format("{:05}", number))
          : number != 0              ? path_with_part(name_, std::to_string(number))
                                     : name_;
  const auto make_room = [this] { options_.make_room(path_); };
  file_ = is_hdf5(path_) ? make_hdf5_file(path_, make_room)
                         : std::make_unique<ArrayFile>(path_, options_.expected,
                                                       options_.is_from_capture, make_room);
  has_batch_ = is_committed_ = false;
}

bool SampleFiles::is_rotation_due(const Batch& batch, std::uint64_t skipped) {
  const Rotation& rotation = options_.rotation;
  bool is_due =
      rotation.bytes != 0 && file_->bytes() + (skipped + 1) * batch.size_bytes() > rotation.bytes;
  if (rotation.time > 0s && time_ns_of(batch) != 0) {
    if (!first_ns_) first_ns_ = time_ns_of(batch);
    const std::int64_t since = time_ns_of(batch) - *first_ns_;
    const std::int64_t period = since / rotation.time.count() - (since < 0 ? 1 : 0);
    // Arrivals may go back a little. Only a new segment's time goes back for good.
    if (period > period_ || (period != period_ && batch.follows_resync())) {
      period_ = period;
      is_due = true;
    }
  }
  return is_due && has_batch_;
}

void SampleFiles::write(const Batch& batch) {
  const bool continues = last_id_ && !batch.follows_resync();
  // Unsigned, as the ids of a 64-bit counter may wrap.
  std::uint64_t skipped =
      continues ? static_cast<std::uint64_t>(batch.id()) - static_cast<std::uint64_t>(*last_id_) - 1
                : 0;
  offered_bytes_ += batch.size_bytes();
  if (continues &&
      (static_cast<std::int64_t>(skipped) < 0 || batch.size_bytes() != last_batch_bytes_)) {
    throw Error(
        Layer::input,
        fmt::format("batch {} does not follow batch {} in {}", batch.id(), *last_id_, name_),
        "Write the batches of one stage, each once and in order, with the first of every segment.");
  }
  offered_bytes_ += skipped * batch.size_bytes();
  if (is_rotation_due(batch, skipped) || !file_->can_take(batch)) {
    if (continues) file_->end_within_segment(std::exchange(skipped, 0));
    commit();
    open_next();
    if (continues) file_->start_within_segment();
  }
  has_batch_ = true;
  last_id_ = batch.id();
  last_batch_bytes_ = batch.size_bytes();
  file_->append(batch, skipped);
  ++records_;
  bytes_ = committed_bytes_ + file_->bytes();
  if (flush_due_ == kNever) flush_due_ = deadline_after(kUpdateInterval);
  update_if_due();
}

void SampleFiles::flush() {
  flush_due_ = kNever;
  file_->update();
}

void SampleFiles::update_if_due() {
  const TimePoint now = Clock::now();
  if (now >= flush_due_) flush();
  if (now < check_due_) return;
  check_due_ = now + kUpdateInterval;
  check();
}

void SampleFiles::commit() {
  file_->commit();
  is_committed_ = true;
  bytes_ = committed_bytes_ += file_->bytes();
  options_.on_complete(path_, file_->bytes());
}

void SampleFiles::keep() {
  if (!has_batch_ || is_committed_) return;
  Diagnostics outcome;
  outcome.guard([&] { check(); });
  const std::uint64_t counted = bytes_;
  if (!outcome.error()) incomplete_path_ = file_->keep();
  bytes_ = committed_bytes_ + (outcome.error() ? 0 : file_->bytes());
  if (counted > bytes_)
    records_ -= std::min<std::uint64_t>(records_, (counted - bytes_) / last_batch_bytes_);
}

void SampleFiles::close(bool has_failed) {
  std::error_code absent;
  has_left_old_file_ =
      !last_id_ && !is_pipe_or_device(path_) && std::filesystem::exists(path_, absent);
  const bool can_be_empty =
      options_.expected.method != nullptr && !is_hdf5(path_) && !options_.rotation.is_set();
  if (has_left_old_file_ || (!last_id_ && !can_be_empty)) return;
  if (has_failed) return keep();
  try {
    commit();
  } catch (const Error&) {
    keep();
    throw;
  }
}

}  // namespace gpuwire::detail
