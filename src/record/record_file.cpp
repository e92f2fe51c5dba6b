#include "record/record_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/clock.h"
#include "record/cufile.h"
#include "record/old_files.h"

namespace gpuwire::detail {
namespace {

/// For a pipe's reader to appear, or at the end to go on reading.
constexpr Duration kPipeTimeout = 10s;

bool has_gds_driver() {
  return access("/proc/driver/nvidia-fs", F_OK) == 0;
}

}  // namespace

Error write_error(const std::string& path, int code) {
  const std::string cause = code == ETIMEDOUT ? "its reader has stalled"
                            : code == ENXIO   ? "nothing reads it"
                                              : describe_errno(code);
  const char* advice = "Check that its folder exists and is writable.";
  if (code == ENOSPC || code == EDQUOT || code == EFBIG)
    advice = "Free some space, or write to another disk.";
  if (code == EPIPE || code == ENXIO || code == ETIMEDOUT)
    advice = "Check the program that reads it.";
  return {Layer::system, fmt::format("cannot write {}: {}", path, cause), advice};
}

RecordFile::RecordFile(const std::string& path, WriteMethod method)
    : path_(path), insists_on_cufile_(method == WriteMethod::cufile) {
  if (insists_on_cufile_) cufile::require();
  if (is_pipe_or_device(path)) {
    if (!pipe_.emplace(path, kPipeTimeout)) throw write_error(path);
    if (!insists_on_cufile_) return;
    throw Error(Layer::config, "cuFile cannot write " + path + ", which is not a regular file",
                "Use the method auto.");
  }
  buffered_ = FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!buffered_) throw write_error(path);
  if (method != WriteMethod::buffered)
    direct_ = FileDescriptor(open(path.c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC));
  if (direct_) method_ = "direct";
  if (insists_on_cufile_ || (method == WriteMethod::automatic && direct_ && has_gds_driver()))
    open_cufile();
  // Last, so that a refusal leaves an old file as it was.
  if (ftruncate(buffered_.get(), 0) != 0) throw write_error(path);
}

void RecordFile::open_cufile() {
  try {
    cufile_ = cufile::open((direct_ ? direct_ : buffered_).get());
  } catch (const Error&) {
    if (insists_on_cufile_) throw;
  }
}

std::span<const std::byte> RecordFile::put(int file, std::span<const std::byte> bytes) {
  if (pipe_) {
    const std::size_t written = pipe_->write(bytes);
    size_ += written;
    return bytes.subspan(written);
  }
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(size_)));
    if (written <= 0) break;
    size_ += written;
    bytes = bytes.subspan(written);
  }
  return bytes;
}

void RecordFile::stop_waiting() {
  if (pipe_) pipe_->set_stall_timeout(kPipeTimeout);
}

void RecordFile::put_buffered(std::span<const std::byte> bytes) {
  if (!put(buffered_.get(), bytes).empty()) throw write_error(path_);
}

void RecordFile::append(std::span<const std::byte> bytes) {
  const std::size_t head = -size_ % kAlignment;
  if (direct_ && bytes.size() >= head + kAlignment && method() != "buffered") {
    put_buffered(bytes.first(head));
    const std::span<const std::byte> blocks =
        bytes.subspan(head, (bytes.size() - head) / kAlignment * kAlignment);
    const std::size_t left = put(direct_.get(), blocks).size();
    // Some file systems open for direct I/O and then refuse it. A full disk may yet take a part.
    if (left == blocks.size() && errno == EINVAL) method_ = "buffered";
    bytes = bytes.subspan(head + blocks.size() - left);
  }
  put_buffered(bytes);
}

bool RecordFile::append_device(std::span<const std::byte> bytes) {
  if (cufile::write(cufile_.get(), bytes.data(), bytes.size(), size_) == bytes.size()) {
    size_ += bytes.size();
    method_ = has_gds_driver() ? "gds" : "cufile";
    return true;
  }
  if (insists_on_cufile_) throw write_error(path_ + " through cuFile");
  cufile_.reset();
  method_ = "direct";
  return false;
}

void RecordFile::cut_back(std::uint64_t size) {
  if (buffered_ && ftruncate(buffered_.get(), static_cast<off_t>(size)) == 0) size_ = size;
}

void RecordFile::check() const {
  if (buffered_) require_undeleted(buffered_.get(), path_);
}

void RecordFile::sync() {
  cufile_.reset();
  direct_ = {};
  pipe_.reset();
  // Some file systems report a full disk only here.
  const FileDescriptor closing = std::move(buffered_);
  if (closing && fdatasync(closing.get()) != 0) throw write_error(path_);
  if (closing) require_undeleted(closing.get(), path_);
}

}  // namespace gpuwire::detail
