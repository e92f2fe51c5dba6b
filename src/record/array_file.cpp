#include "record/array_file.h"

#include <fmt/core.h>

#include "base/diagnostics.h"
#include "config/names.h"
#include "reorder/batch_store.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
constexpr std::size_t kMostUnwrittenRows = 4096;
/// So that a full disk still has room to say what the samples are.
constexpr std::uint64_t kReservedBytes = 256 << 10;

}  // namespace

ArrayFile::ArrayFile(const std::string& path, const StreamFormat& expected, bool is_from_capture,
                     std::function<void()> make_room)
    : npy_(is_npy(path)),
      make_room_(std::move(make_room)),
      metadata_(expected, is_from_capture),
      samples_(path) {
  if (!samples_.is_regular()) return;
  const std::vector<std::string> paths = sample_file_paths(path);
  gaps_file_.emplace(paths[1]).write(GapList::kHeading);
  gaps_file_->reserve(kReservedBytes);
  metadata_file_.emplace(paths[2]).write(SampleMetadata::kJsonStart);
  metadata_file_->reserve(kReservedBytes / 16);
  if (is_sigmf(path)) {
    sigmf_file_.emplace(paths[3]).write(SampleMetadata::kSigmfStart);
    sigmf_file_->reserve(kReservedBytes / 16);
  }
  if (expected.method != nullptr) start();
  update();
}

bool ArrayFile::can_take(const Batch& batch) const {
  if (!batch.follows_resync() || !samples_.is_regular() || (!npy_ && !sigmf_file_)) return true;
  return metadata_.has_same_layout(batch) &&
         (npy_ || (metadata_.has_same_rate(batch) && metadata_.has_same_sigmf_type(batch)));
}

/// The length of NumPy's header depends on the method.
void ArrayFile::start() {
  if (!npy_ || header_bytes_ != 0) return;
  const std::string header = metadata_.npy_header(0);
  header_bytes_ = header.size();
  samples_.write(header);
}

void ArrayFile::skip(std::uint64_t batches) {
  samples_.write_zeros(batches * batch_size_.byte);
  end_ = {end_.slot + batches * batch_size_.slot, end_.byte + batches * batch_size_.byte};
}

void ArrayFile::end_within_segment(std::uint64_t skipped) {
  skip(skipped);
  gaps_.end_within_segment(end_);
}

void ArrayFile::append(const Batch& batch, std::uint64_t skipped) {
  const StreamFormat& format = BatchAccess::layout(batch).format;
  if (sigmf_file_ && !has_started_ && !SampleMetadata::sigmf_type(format)) {
    throw Error(Layer::config,
                fmt::format("the stream has {} samples, for which SigMF has no type",
                            name_of(format.types ? format.types->output_type
                                                 : format.announced_type->type)),
                "Convert them with `data_types: {output_type: fp32}`, or write a raw file.");
  }
  skip(skipped);
  if (gaps_file_ || !has_started_) metadata_.add(batch, end_);
  if (gaps_file_) gaps_.add(batch, end_);
  has_started_ = true;
  start();
  write_samples(batch);
  batch_size_ = {batch.slots(), batch.size_bytes()};
  end_ = {end_.slot + batch_size_.slot, end_.byte + batch_size_.byte};
  if (gaps_.settled.size() + metadata_.untaken_segments() > kMostUnwrittenRows) update();
}

void ArrayFile::write_samples(const Batch& batch) {
  if (batch.is_empty()) return samples_.write_zeros(batch.size_bytes());
  if (batch.memory() != MemoryKind::device)
    return samples_.write({batch.data(), batch.size_bytes()});
  for (std::size_t offset = 0; offset < batch.size_bytes(); offset += piece_.size()) {
    piece_.resize(std::min(kPieceBytes, batch.size_bytes() - offset));
    batch.copy_data(piece_, offset);
    samples_.write(piece_);
  }
}

/// The samples go first, so that nothing ever describes more than the file holds.
void ArrayFile::update() {
  samples_.flush();
  describe_samples();
}

void ArrayFile::describe_samples() {
  if (!samples_.is_regular()) return;
  if (header_bytes_ != 0) samples_.overwrite_start(metadata_.npy_header(bytes()));
  const auto to_csv = [&](const std::vector<GapList::Row>& rows) {
    std::string text;
    for (const GapList::Row& row : rows) text += row.first_byte < bytes() ? row.to_csv() : "";
    return text;
  };
  gaps_file_->write(to_csv(std::exchange(gaps_.settled, {})));
  gaps_file_->set_ending(to_csv(gaps_.ending()));
  const SampleMetadata::Entries segments = metadata_.take_segments(bytes());
  metadata_file_->write(segments.json);
  metadata_file_->set_ending(metadata_.json_ending(bytes(), samples_.size()));
  if (!sigmf_file_) return;
  sigmf_file_->write(segments.sigmf);
  sigmf_file_->set_ending(metadata_.sigmf_ending());
}

std::uint64_t ArrayFile::bytes() const {
  return samples_.is_regular() ? end_.byte
                               : std::max(samples_.bytes_written(), header_bytes_) - header_bytes_;
}

void ArrayFile::commit() {
  if (samples_.is_regular()) start();
  update();
  check();
  if (samples_.is_regular()) make_room_();
  samples_.commit();
  for (std::optional<OutputFile>* file : {&gaps_file_, &metadata_file_, &sigmf_file_}) {
    if (*file) (*file)->commit();
  }
}

std::string ArrayFile::keep() {
  Diagnostics().guard([&] { samples_.flush(); });
  if (samples_.is_broken() && samples_.is_regular() && has_started_) {
    // The disk is full. What it took of the last batch makes room for the rest.
    end_.byte =
        metadata_.in_whole_batches(std::max(samples_.size(), header_bytes_) - header_bytes_);
    samples_.cut_back(header_bytes_ + bytes());
  }
  Diagnostics().guard([&] { describe_samples(); });
  const std::string path = samples_.keep();
  for (std::optional<OutputFile>* file : {&gaps_file_, &metadata_file_, &sigmf_file_}) {
    if (*file) Diagnostics().guard([&] { (*file)->keep(path == samples_.partial_path()); });
  }
  return path;
}

}  // namespace gpuwire::detail
