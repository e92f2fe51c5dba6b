#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/posix.h"

namespace gpuwire::detail {

/// The bytes of a file or a pipe, decompressed if it is gzipped.
class CaptureInput {
 public:
  /// "-" is standard input. It waits for nothing. Throws Error.
  explicit CaptureInput(const std::string& path);
  ~CaptureInput();

  /// Whether it has bytes, or has ended, by the deadline.
  bool is_ready(TimePoint deadline) const { return await(file_.get(), POLLIN, deadline) != 0; }
  /// Call before all that follows. It waits for the first bytes. Throws Error.
  void detect_gzip();

  /// The next `count` bytes, or fewer at the end. They last until a peek beyond buffered(). Throws
  /// Error.
  std::span<const std::byte> peek(std::size_t count);
  /// What peek() can give without moving anything.
  std::span<const std::byte> buffered() const {
    return std::span(buffer_).subspan(begin_, end_ - begin_);
  }
  void skip(std::size_t count) { begin_ += count; }

  /// Ends the input, even in the middle of a wait. From any thread.
  void interrupt() { interrupted_ = true; }
  bool interrupted() const { return interrupted_; }
  /// Whether it ended inside a gzip stream.
  bool is_cut() const;
  const std::string& name() const { return name_; }

 private:
  struct Inflater;

  std::size_t read_file(std::span<std::byte> to);
  std::size_t read_gzip(std::span<std::byte> to);

  std::string name_;
  FileDescriptor file_;
  std::atomic<bool> interrupted_{false};
  std::unique_ptr<Inflater> inflater_;
  std::vector<std::byte> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace gpuwire::detail
