#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpuwire/sender.h"

namespace gpuwire::detail {

/// A file of samples, as `--output` or another program has written it, with what the files beside
/// it say. docs/recording.md describes them.
class SampleInput {
 public:
  /// A stretch of the file with one clock.
  struct Part {
    std::uint64_t first_byte = 0;
    std::optional<std::int64_t> index{};
    std::optional<UtcTime> time{};
    Segment segment{};
  };
  /// Bytes that hold no real samples.
  struct Gap {
    std::uint64_t first_byte = 0;
    std::uint64_t bytes = 0;
    bool ends_short_slot = false;
  };

  /// A raw file is taken to hold the stage's output. Throws Error.
  SampleInput(const std::string& path, const ReorderConfig& stage);

  /// Gives the stage's `send` keys what the file knows and the config leaves open.
  void complete(ReorderConfig& stage) const;
  Tensor array_of(std::size_t part) const;

  std::vector<Part> parts;
  std::vector<Gap> gaps;  ///< In the order of the file.
  std::vector<std::string> warnings;

 private:
  Error refusal(const std::string& problem, const std::string& advice) const;
  void map_file();
  void read_npy_header();
  void set_numpy_type(std::string_view name);
  bool try_to_read_metadata(const ReorderConfig& stage);
  void read_sigmf(const std::string& meta_path);
  void read_gaps();
  void take_as_flat(DataType type, bool has_pairs);

  std::string path_;
  std::shared_ptr<const std::byte> mapping_;
  std::size_t file_bytes_ = 0;
  std::span<const std::byte> samples_;
  DataType type_;
  std::vector<std::int64_t> shape_;
  SendConfig known_;
};

}  // namespace gpuwire::detail
