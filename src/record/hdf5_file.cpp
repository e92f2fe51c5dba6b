#include "record/hdf5_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cmath>
#include <filesystem>

#include "base/diagnostics.h"
#include "config/names.h"
#include "gpuwire/version.h"
#include "record/hdf5.h"
#include "record/old_files.h"
#include "record/output_file.h"
#include "record/record_file.h"
#include "record/sample_metadata.h"
#include "reorder/batch_store.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kSmallChunkBytes = 16 << 10;
constexpr std::size_t kMostPendingBytes = 256 << 10;
/// For all that libhdf5 still holds in memory.
constexpr std::uint64_t kSpareBytes = 2 << 20;
constexpr std::uint64_t kReserveStep = 64 << 20;
/// Chunks are aligned to this.
constexpr std::uint64_t kPageBytes = 4096;

/// A group of datasets of one length, with a number in each for every row.
class Table {
 public:
  Table(const hdf5::Object& entry, const char* name)
      : group_(hdf5::create_group(entry, name, "NXcollection")) {}

  /// The first row makes the columns, and every later one must give them in the same order.
  template <class Number>
  Table& put(const char* name, Number value) {
    if (next_ == columns_.size()) {
      columns_.emplace_back(
          group_, name,
          std::is_same_v<Number, double> ? hdf5::number_type(SampleType::fp64) : hdf5::int64_type(),
          std::vector<std::size_t>{1}, kSmallChunkBytes / sizeof value);
    }
    static_assert(sizeof value == 8);
    columns_[next_++].add(std::as_bytes(std::span(&value, 1)));
    return *this;
  }
  void end_row() { next_ = 0; }
  void skip(std::uint64_t rows) {
    for (hdf5::Dataset& column : columns_) column.skip(rows);
  }
  std::size_t pending_bytes() const { return columns_.size() * columns_.front().pending_bytes(); }
  void flush() {
    for (hdf5::Dataset& column : columns_) column.flush();
  }

 private:
  hdf5::Object group_;
  std::vector<hdf5::Dataset> columns_;
  std::size_t next_ = 0;
};

/// Batches join into one time axis only if that comes first.
std::vector<std::size_t> entry_shape_of(std::vector<std::size_t> shape, const StreamFormat& format,
                                        bool has_pairs) {
  if (format.time_axis != 0) shape.insert(shape.begin(), 1);
  if (has_pairs) shape.push_back(2);
  return shape;
}

hdf5::Object sample_type_of(const std::optional<DataTypes>& types) {
  if (types && types->complex && !has_pair_axis(types))
    return hdf5::complex_type(types->output_type);
  return hdf5::number_type(types ? types->output_type : SampleType::uint8);
}

/// All that the file holds. It needs hdf5::lock().
struct Contents {
  Contents(const std::string& path, const Batch& first, const BatchLayout& layout)
      : file(hdf5::create_file(path)),
        entry(hdf5::create_group(file, "entry", "NXentry")),
        data(hdf5::create_group(entry, "data", "NXdata")),
        samples(data, "samples", sample_type_of(layout.format.types),
                entry_shape_of(layout.shape, layout.format, has_pair_axis(layout.format.types)), 1),
        present(data, "present", hdf5::bool_type(),
                entry_shape_of(layout.mask_shape, layout.format, false),
                kSmallChunkBytes / first.slots() + 1),
        segments(entry, "segments"),
        batches(entry, "batches") {
    hdf5::set_attribute(file, "default", "entry");
    hdf5::set_attribute(file, "creator", fmt::format("gpuwire {}", version()));
    hdf5::set_attribute(entry, "default", "data");
    hdf5::set_attribute(entry, "gpuwire_layout", std::vector<std::size_t>{1});
    hdf5::set_attribute(entry, "stage", layout.format.name);
    hdf5::set_attribute(data, "signal", "samples");
    hdf5::set_attribute(samples.object(), "type",
                        std::string(name_of(first.sample_type().value_or(SampleType::uint8))));
    hdf5::set_attribute(samples.object(), "batch_shape", layout.shape);
    hdf5::set_attribute(present.object(), "batch_shape", layout.mask_shape);
  }

  hdf5::Object file;
  hdf5::Object entry;
  hdf5::Object data;
  hdf5::Dataset samples;
  hdf5::Dataset present;
  Table segments;
  Table batches;
};

class Hdf5File final : public SampleFile {
 public:
  Hdf5File(std::string path, std::function<void()> make_room)
      : path_(std::move(path)), make_room_(std::move(make_room)) {
    const auto lock = hdf5::lock();
    const OutputFile writable(path_);
  }
  ~Hdf5File() override {
    Diagnostics().guard([&] { close(); });
  }

  bool can_take(const Batch& batch) const override {
    return !layout_ || have_same_layout(*layout_, BatchAccess::layout(batch));
  }

  void append(const Batch& batch, std::uint64_t skipped) override {
    std::span<const std::byte> samples(batch.data(), batch.is_empty() ? 0 : batch.size_bytes());
    if (batch.memory() == MemoryKind::device) {
      on_host_.resize(samples.size());
      batch.copy_data(on_host_);
      samples = on_host_;
    }
    mask_.assign(batch.slots(), batch.present_count() == batch.slots() ? 1 : 0);
    if (!batch.is_empty() && mask_[0] == 0) batch.copy_present(mask_);

    const auto lock = hdf5::lock();
    const bool is_first = !layout_;
    if (is_first) create(batch);
    reserve(samples.size() + mask_.size());
    skip(skipped);
    samples.empty() ? contents_->samples.skip(1) : contents_->samples.write_chunk(samples);
    contents_->present.add(std::as_bytes(std::span(mask_)));
    describe(BatchAccess::header(batch), is_first);
    ++batches_;
    if (is_first) hdf5::start_sharing(contents_->file);
    if (is_first ||
        contents_->present.pending_bytes() + contents_->batches.pending_bytes() > kMostPendingBytes)
      update();
  }

  void end_within_segment(std::uint64_t skipped) override {
    const auto lock = hdf5::lock();
    skip(skipped);
  }

  /// The table of batches goes last, so a reader that goes by its length finds all the rest.
  void update() override {
    if (!contents_) return;
    const auto lock = hdf5::lock();
    contents_->samples.flush();
    contents_->present.flush();
    contents_->segments.flush();
    contents_->batches.flush();
    hdf5::flush(contents_->file);
    flushed_batches_ = batches_;
    reserved_ = 0;  // The library may have cut the file to its length.
  }

  void check() const override {
    if (file_) require_undeleted(file_.get(), path_);
  }
  std::uint64_t bytes() const override {
    return layout_ ? batches_ * layout_->extents.batch_bytes : 0;
  }

  void commit() override {
    update();
    check();
    close();
  }

  std::string keep() override {
    Diagnostics().guard([&] { update(); });
    batches_ = flushed_batches_;
    close();
    if (batches_ != 0) return path_;
    if (layout_) unlink(std::filesystem::weakly_canonical(path_).c_str());
    return {};
  }

 private:
  void create(const Batch& batch) {
    make_room_();
    // A link stays, and whoever reads the old file keeps it.
    const std::string target = std::filesystem::weakly_canonical(path_);
    unlink(target.c_str());
    contents_.emplace(target, batch, BatchAccess::layout(batch));
    layout_ = BatchAccess::share_layout(batch);
    file_ = FileDescriptor(open(target.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file_) throw write_error(path_);
  }

  off_t file_size() const {
    struct stat status{};
    return fstat(file_.get(), &status) == 0 ? status.st_size : 0;
  }

  /// libhdf5 cannot finish a file once a write has failed, so a full disk must show before that.
  void reserve(std::uint64_t bytes) {
    const std::uint64_t needed = bytes + kPageBytes;
    for (const std::uint64_t ahead : {kReserveStep, std::uint64_t{0}}) {
      if (reserved_ < needed && try_to_allocate(needed + ahead + kSpareBytes))
        reserved_ = needed + ahead;
    }
    if (reserved_ < needed) throw write_error(path_);
    reserved_ -= needed;
  }

  /// A file system that cannot allocate ahead is taken to have room. Sets errno.
  bool try_to_allocate(std::uint64_t bytes) const {
    rlimit limit{};
    errno = EFBIG;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_size() + bytes > limit.rlim_cur) return false;
    return fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, file_size(), static_cast<off_t>(bytes)) ==
               0 ||
           (errno != ENOSPC && errno != EDQUOT && errno != EFBIG);
  }

  void skip(std::uint64_t batches) {
    if (batches == 0) return;
    contents_->samples.skip(batches);
    contents_->present.skip(batches);
    contents_->batches.skip(batches);
    batches_ += batches;
  }

  void describe(const BatchHeader& header, bool is_first) {
    contents_->batches.put("index", header.index)
        .put("time_ns", header.utc_ns.value_or(0))
        .put("device_timestamp", header.device_timestamp.value_or(0))
        .put("arrival_ns", header.arrival_ns)
        .end_row();
    if (!is_first && !header.follows_resync) return;
    const Segment& segment = header.segment;
    contents_->segments.put("number", std::uint64_t{segment.number})
        .put("indices_per_second", header.indices_per_second > 0 ? header.indices_per_second : NAN)
        .put("sample_rate", segment.sample_rate.value_or(NAN))
        .put("frequency", segment.frequency.value_or(NAN))
        .put("bandwidth", segment.bandwidth.value_or(NAN))
        .put("gain", segment.gain.value_or(NAN))
        .put("pixel_format", std::uint64_t{segment.pixel_format.value_or(0)})
        .put("first_batch", batches_)
        .end_row();
  }

  void close() {
    const auto lock = hdf5::lock();
    contents_.reset();
    // This gives up the room that was reserved.
    if (file_ && ftruncate(file_.get(), file_size()) != 0) throw write_error(path_);
    file_ = FileDescriptor();
  }

  const std::string path_;
  const std::function<void()> make_room_;
  std::shared_ptr<const BatchLayout> layout_;
  std::optional<Contents> contents_;
  FileDescriptor file_;  ///< Our own, beside the library's.
  std::vector<std::byte> on_host_;
  std::vector<std::uint8_t> mask_;
  std::uint64_t batches_ = 0;
  std::uint64_t flushed_batches_ = 0;
  std::uint64_t reserved_ = 0;  ///< Bytes after the file's end, besides kSpareBytes.
};

}  // namespace

std::unique_ptr<SampleFile> make_hdf5_file(const std::string& path,
                                           const std::function<void()>& make_room) {
  return std::make_unique<Hdf5File>(path, make_room);
}

}  // namespace gpuwire::detail
