#pragma once

#include <array>
#include <thread>
#include <vector>

#include "base/counter.h"
#include "base/index_queue.h"
#include "memory/buffer.h"
#include "memory/gpu_resource.h"
#include "record/record_file.h"

namespace gpuwire::detail {

/// Gathers records in large blocks, and writes one on a thread of its own while the next fills.
/// After a failure, the file ends with its last whole record and the rest is discarded.
/// One thread fills it.
class BlockWriter {
 public:
  static constexpr std::size_t kBlockBytes = std::size_t{4} << 20;

  /// Throws Error. Later failures go to `diagnostics`.
  BlockWriter(const std::string& path, WriteMethod method, Diagnostics& diagnostics);
  BlockWriter(const BlockWriter&) = delete;
  BlockWriter& operator=(const BlockWriter&) = delete;
  ~BlockWriter();

  RecordFile& file() { return file_; }

  /// Where the next bytes go. It is never empty.
  std::span<std::byte> room();
  void advance(std::size_t bytes) { block_->end += bytes; }
  void append(std::span<const std::byte> bytes);
  /// What has been appended so far ends a record, or without `counts` a file's header.
  void end_record(bool counts = true);
  /// Writes one record straight from device memory. False if it has to be staged instead.
  bool write_device_record(std::span<const std::byte> bytes);
  /// Makes copies from a GPU into room() fast.
  void pin();

  /// Starts writing a block that is not yet full.
  void flush();
  void close();

  // For any thread.
  bool failed() const { return failed_; }
  std::uint64_t records() const { return records_.get(); }
  std::uint64_t bytes() const { return bytes_.get(); }

 private:
  struct Mark {
    std::uint32_t end;
    bool counts;
  };
  struct Block {
    Buffer memory;
    GpuResource pinning;
    std::size_t begin = 0;  ///< The file's offset, modulo the alignment.
    std::size_t end = 0;
    std::vector<Mark> marks;
  };

  void run();
  void write(const Block& block);
  void fail(const Error& error);

  RecordFile file_;
  Diagnostics& diagnostics_;
  std::array<Block, 4> blocks_;
  IndexQueue free_{blocks_.size()};
  IndexQueue filled_{blocks_.size()};
  Block* block_ = nullptr;
  std::uint64_t offset_ = 0;  ///< In the file, of what follows the blocks handed over.
  Counter records_;
  Counter bytes_;
  std::atomic<bool> failed_{false};
  std::jthread thread_;
};

}  // namespace gpuwire::detail
