#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/export.h"
#include "base/posix.h"
#include "gpuwire/recorder.h"
#include "record/pipe.h"

namespace gpuwire::detail {

/// The Error for a file that cannot be written.
GPUWIRE_TOOLS_API Error write_error(const std::string& path, int code = errno);

/// A recording's file, pipe or device, and the ways to append to it. One thread at a time writes.
class RecordFile {
 public:
  /// Direct I/O needs memory and offsets that are multiples of this.
  static constexpr std::size_t kAlignment = 4096;

  /// Throws Error.
  RecordFile(const std::string& path, WriteMethod method);

  std::uint64_t size() const { return size_; }
  std::string_view method() const { return method_.load(); }

  /// The bytes' address must equal size(), modulo kAlignment. Throws Error, with size() up to date.
  void append(std::span<const std::byte> bytes);
  /// Whether append_device() may work.
  bool takes_device_memory() const { return cufile_ != nullptr; }
  /// Returns false, having appended nothing, if they should be staged instead. Throws Error.
  bool append_device(std::span<const std::byte> bytes);
  void cut_back(std::uint64_t size);
  /// From now on, a pipe that takes nothing for a while is a failure.
  void stop_waiting();
  /// Throws Error if the file has been deleted.
  void check() const;
  /// Throws Error.
  void sync();

 private:
  void open_cufile();
  /// Returns what it could not write.
  std::span<const std::byte> put(int file, std::span<const std::byte> bytes);
  void put_buffered(std::span<const std::byte> bytes);

  std::string path_;
  bool insists_on_cufile_;
  std::optional<Pipe> pipe_;  ///< In place of the two below, unless the file is a regular one.
  FileDescriptor buffered_;
  FileDescriptor direct_;
  std::shared_ptr<void> cufile_;
  std::uint64_t size_ = 0;
  std::atomic<const char*> method_{"buffered"};
};

}  // namespace gpuwire::detail
