#include "record/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/diagnostics.h"
#include "record/old_files.h"
#include "record/record_file.h"

namespace gpuwire::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kPendingBytes = std::size_t{256} << 10;

std::string resolve(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : resolved.string();
}

bool is_special(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return !a.empty() && !b.empty() && !is_special(a) &&
         (resolve(a) == resolve(b) || fs::equivalent(a, b, ignored));
}

OutputFile::OutputFile(const std::string& path) : name_(path), target_(resolve(path)) {
  pending_.reserve(kPendingBytes);
  if (is_pipe_or_device(path)) {
    if (!pipe_.emplace(path, Duration::max())) fail();
    return;
  }
  struct stat old{};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces && access(target_.c_str(), W_OK) != 0) fail();
  // An earlier run's partial file may be all that it left, so take another name.
  for (int attempt = 0; !file_; ++attempt) {
    partial_ = target_ + ".partial" + (attempt == 0 ? "" : std::to_string(attempt));
    file_ = FileDescriptor(open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_ && errno != EEXIST) fail();
  }
  if (replaces) fchmod(file_.get(), old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (is_regular() && !settled_) unlink(partial_.c_str());
}

void OutputFile::fail() {
  broken_ = true;
  throw write_error(name_);
}

void OutputFile::check() const {
  if (file_) require_undeleted(file_.get(), name_);
}

bool OutputFile::is_deleted() const {
  Diagnostics outcome;
  outcome.guard([this] { check(); });
  return outcome.error().has_value();
}

void OutputFile::follow_folder() {
  std::error_code unknown;
  const fs::path now = fs::read_symlink("/proc/self/fd/" + std::to_string(file_.get()), unknown);
  if (unknown) return;
  partial_ = now;
  target_ = now.parent_path() / fs::path(target_).filename();
}

void OutputFile::write_through(std::span<const std::byte> bytes) {
  if (pipe_) {
    const std::size_t written = pipe_->write(bytes);
    bytes_written_ += written;
    if (written != bytes.size()) fail();
    return;
  }
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.get(), bytes.data(), bytes.size()));
    if (written < 0) fail();
    bytes_written_ += written;
    bytes = bytes.subspan(written);
  }
}

void OutputFile::flush() {
  if (broken_) pending_.clear();  // Part of it may be in the file.
  write_through(pending_);
  pending_.clear();
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (pending_.size() + bytes.size() > kPendingBytes) flush();
  if (bytes.size() > kPendingBytes / 4) {
    flush();
    write_through(bytes);
  } else {
    pending_.insert(pending_.end(), bytes.begin(), bytes.end());
  }
}

void OutputFile::write_zeros(std::uint64_t count) {
  if (is_regular() && count > kPendingBytes) {
    flush();
    const off_t end = lseek(file_.get(), static_cast<off_t>(count), SEEK_CUR);
    if (end < 0 || ftruncate(file_.get(), end) != 0) fail();
    bytes_written_ += count;
    return;
  }
  static constexpr std::array<std::byte, 4096> kZeros{};
  for (; count > kZeros.size(); count -= kZeros.size()) write(kZeros);
  write(std::span(kZeros).first(count));
}

void OutputFile::overwrite_start(std::string_view text) {
  flush();
  if (pwrite(file_.get(), text.data(), text.size(), 0) != std::ssize(text)) fail();
}

void OutputFile::set_ending(std::string_view text) {
  flush();
  const off_t start = lseek(file_.get(), 0, SEEK_CUR);
  const auto end = static_cast<off_t>(start + text.size());
  if (pwrite(file_.get(), text.data(), text.size(), start) != std::ssize(text)) fail();
  // Cutting a file also gives up the room that was reserved.
  if (static_cast<off_t>(size()) > end && ftruncate(file_.get(), end) != 0) fail();
}

void OutputFile::reserve(std::uint64_t bytes) {
  has_reserve_ = fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes)) == 0;
}

std::uint64_t OutputFile::size() const {
  struct stat status{};
  return fstat(file_.get(), &status) == 0 ? status.st_size : 0;
}

void OutputFile::cut_back(std::uint64_t size) {
  pending_.clear();
  if (ftruncate(file_.get(), static_cast<off_t>(size)) != 0) broken_ = true;
}

void OutputFile::close() {
  flush();
  if (pipe_) return pipe_.reset();
  check();
  follow_folder();
  if (has_reserve_) cut_back(size());
  // Some file systems report a full disk only here.
  if (::close(file_.release()) != 0 && errno != EINTR) fail();
}

void OutputFile::commit() {
  close();
  if (is_regular() && rename(partial_.c_str(), target_.c_str()) != 0) fail();
  settled_ = true;
}

std::string OutputFile::keep(bool stays_partial) {
  settled_ = true;
  if (broken_) return is_regular() ? partial_ : name_;
  if (file_ || pipe_) close();
  const bool vacant = !stays_partial && access(target_.c_str(), F_OK) != 0;
  if (is_regular() && !(vacant && rename(partial_.c_str(), target_.c_str()) == 0)) return partial_;
  return name_;
}

}  // namespace gpuwire::detail
