#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "record/pipe.h"

namespace gpuwire::detail {

/// Whether two paths name one regular file, or will once it is made.
GPUWIRE_TOOLS_API bool is_same_file(const std::string& a, const std::string& b);

/// Turns "-" into a path that leads to whatever standard input reads.
inline std::string path_of_input(const std::string& name) {
  return name == "-" ? "/dev/stdin" : name;
}

inline std::string path_of_output(const std::string& name) {
  return name == "-" ? "/dev/stdout" : name;
}

/// A file that replaces an existing one only when it is complete. Until commit() it is
/// "PATH.partial"; a pipe or a device is written directly. Every failure throws Error.
class GPUWIRE_TOOLS_API OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  /// Removes the partial file, unless it was committed or kept.
  ~OutputFile();

  bool is_regular() const { return !partial_.empty(); }
  const std::string& partial_path() const { return partial_; }
  bool is_broken() const { return broken_; }
  /// Throws if the partial file has been deleted.
  void check() const;
  bool is_deleted() const;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Leaves a hole where the file system allows.
  void write_zeros(std::uint64_t count);
  void flush();
  /// What has reached the file, holes included.
  std::uint64_t bytes_written() const { return bytes_written_; }

  // For regular files.
  void overwrite_start(std::string_view text);
  /// Makes the file end with `text` after what has been written, until more is.
  void set_ending(std::string_view text);
  /// Asks the file system to keep room for this much.
  void reserve(std::uint64_t bytes);
  /// Without what is still to be flushed.
  std::uint64_t size() const;
  /// After a failure: drops all that follows.
  void cut_back(std::uint64_t size);

  void commit();
  /// Ends an incomplete file, and returns its path: the final one only if that was free, every
  /// write succeeded, and it need not stay partial like a file beside it.
  std::string keep(bool stays_partial = false);

 private:
  [[noreturn]] void fail();
  void write_through(std::span<const std::byte> bytes);
  void close();
  /// Renews the paths, in case the folder has been renamed.
  void follow_folder();

  std::string name_;
  std::string target_;
  std::string partial_;
  FileDescriptor file_;
  std::optional<Pipe> pipe_;  ///< In place of the file, unless that is a regular one.
  std::uint64_t bytes_written_ = 0;
  std::vector<std::byte> pending_;
  bool has_reserve_ = false;
  bool settled_ = false;
  bool broken_ = false;
};

}  // namespace gpuwire::detail
