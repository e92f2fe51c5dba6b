#include "run/sample_file.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/diagnostics.h"
#include "base/text.h"
#include "config/names.h"
#include "measure/overwriting.h"
#include "reorder/batch_pool.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
constexpr std::string_view kSigmfData = ".sigmf-data";
constexpr Duration kUpdateInterval = 250ms;
constexpr std::size_t kMostUnwrittenRows = 4096;
constexpr std::size_t kMostFiles = 100;
/// So that a full disk still has room to say what the samples are.
constexpr std::uint64_t kReservedBytes = 256 << 10;

}  // namespace

bool SampleFile::is_npy(const std::string& path) {
  return lower_case(path).ends_with(".npy");
}

bool SampleFile::is_sigmf(const std::string& path) {
  return path.ends_with(kSigmfData);
}

SampleFile::SampleFile(const std::string& path, const ReorderConfig& stage, bool is_from_capture)
    : path_(path), npy_(is_npy(path)), metadata_(stage, is_from_capture), samples_(path) {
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
  if (npy_) samples_.write(metadata_.npy_header(0));
  update();
}

bool SampleFile::can_take(const Batch& batch) const {
  if (!batch.follows_resync() || !samples_.is_regular() || (!npy_ && !sigmf_file_)) return true;
  return metadata_.has_same_layout(batch) &&
         (npy_ || (metadata_.has_same_rate(batch) && metadata_.has_same_sigmf_type(batch)));
}

void SampleFile::append(const Batch& batch) {
  const StreamFormat& format = BatchAccess::layout(batch).format;
  if (sigmf_file_ && !last_id_ && !SampleMetadata::sigmf_type(format)) {
    throw Error(Layer::config,
                fmt::format("the stream has {} samples, for which SigMF has no type",
                            name_of(format.announced_type->type)),
                "Convert them with `data_types: {output_type: fp32}`, or write a raw file.");
  }
  // Unsigned, as the ids of a 64-bit counter may wrap.
  const std::uint64_t skipped =
      last_id_ && !batch.follows_resync()
          ? static_cast<std::uint64_t>(batch.id()) - static_cast<std::uint64_t>(*last_id_) - 1
          : 0;
  offered_bytes_ += (skipped + 1) * batch.size_bytes();
  const FilePlace place{end_.slot + skipped * batch.slots(),
                        end_.byte + skipped * batch.size_bytes()};
  if (gaps_file_ || !last_id_) metadata_.add(batch, place);
  if (gaps_file_) gaps_.add(batch, place);
  if (npy_ && !last_id_ && !samples_.is_regular()) samples_.write(metadata_.npy_header(0));
  last_id_ = batch.id();
  samples_.write_zeros(place.byte - end_.byte);
  end_ = place;
  write_samples(batch);
  end_ = {place.slot + batch.slots(), place.byte + batch.size_bytes()};
  if (update_due_ == kNever) update_due_ = deadline_after(kUpdateInterval);
  if (gaps_.settled.size() + metadata_.untaken_segments() > kMostUnwrittenRows) update();
}

void SampleFile::write_samples(const Batch& batch) {
  if (batch.is_empty()) return samples_.write_zeros(batch.size_bytes());
  if (batch.memory() != MemoryKind::device)
    return samples_.write({batch.data(), batch.size_bytes()});
  for (std::size_t offset = 0; offset < batch.size_bytes(); offset += piece_.size()) {
    piece_.resize(std::min(kPieceBytes, batch.size_bytes() - offset));
    batch.copy_data(piece_, offset);
    samples_.write(piece_);
  }
}

void SampleFile::update_if_due() {
  const TimePoint now = Clock::now();
  if (now >= update_due_) update();
  if (now < check_due_) return;
  check_due_ = now + kUpdateInterval;
  samples_.check();
}

/// The samples go first, so that nothing ever describes more than the file holds.
void SampleFile::update() {
  update_due_ = kNever;
  samples_.flush();
  describe_samples();
}

void SampleFile::describe_samples() {
  if (!samples_.is_regular()) return;
  if (npy_) samples_.overwrite_start(metadata_.npy_header(bytes()));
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

std::uint64_t SampleFile::written_bytes() const {
  if (samples_.is_regular()) return bytes();
  const std::uint64_t header = npy_ ? metadata_.npy_header(0).size() : 0;
  return std::max(samples_.bytes_written(), header) - header;
}

void SampleFile::commit() {
  update();
  samples_.commit();
  for (std::optional<OutputFile>* file : {&gaps_file_, &metadata_file_, &sigmf_file_}) {
    if (*file) (*file)->commit();
  }
}

std::string SampleFile::keep() {
  Diagnostics().guard([&] { samples_.flush(); });
  if (samples_.is_broken() && samples_.is_regular() && !is_empty()) {
    // The disk is full. What it took of the last batch makes room for the rest.
    const std::uint64_t header = npy_ ? metadata_.npy_header(0).size() : 0;
    end_.byte = metadata_.in_whole_batches(std::max(samples_.size(), header) - header);
    samples_.cut_back(header + bytes());
  }
  Diagnostics().guard([&] { describe_samples(); });
  const std::string path = samples_.keep();
  for (std::optional<OutputFile>* file : {&gaps_file_, &metadata_file_, &sigmf_file_}) {
    if (*file) Diagnostics().guard([&] { (*file)->keep(path == samples_.partial_path()); });
  }
  return path;
}

SampleFiles::SampleFiles(const std::string& path, const ReorderConfig& stage, bool is_from_capture)
    : stage_(stage), is_from_capture_(is_from_capture) {
  files_.emplace_back(path, stage, is_from_capture);
}

void SampleFiles::append(const Batch& batch) {
  if (!last().can_take(batch)) {
    const std::string& first = files_.front().path();
    if (files_.size() == kMostFiles) {
      throw Error(Layer::config,
                  fmt::format("the samples for {} have changed their shape, type or rate {} times",
                              first, kMostFiles),
                  "Write a raw file, which can hold them all.");
    }
    last().update();
    files_.emplace_back(path_with_part(first, std::to_string(files_.size())), stage_,
                        is_from_capture_);
  }
  last().append(batch);
}

std::string path_with_part(const std::string& path, const std::string& part) {
  std::filesystem::path stem(path);
  const std::string extension = stem.extension();
  return stem.replace_extension().string() + "." + part + extension;
}

}  // namespace gpuwire::detail
