#pragma once

#include <array>

#include "memory/gpu.h"
#include "transfer/block_pairs.h"
#include "transfer/gpu_copy.h"

namespace gpuwire::detail {

/// The blocks of a request that one GPU copies to or from one kind of memory. If there are many, a
/// first kernel starts on some of them while the host lists the rest for a second.
class GpuBatch {
 public:
  struct Side {
    std::byte* data;
    BlockPairs::Numbering offset_of;
    const std::uint64_t* indices;
  };

  GpuBatch(int gpu, OtherMemory other_memory) : gpu_(gpu), other_memory_(other_memory) {}

  bool may_block() const { return other_memory_ == OtherMemory::pageable; }
  bool has_room() const { return blocks <= capacity_; }
  /// Throws Error.
  void make_room(CompletionFlagPool& completion_flags);

  void begin();
  /// Launches each kernel as soon as its blocks have all been added. Throws Error.
  void add(Side to, Side from, std::size_t count, std::uint64_t bytes);
  /// Whether all that was launched has ended.
  bool done() const;

  std::size_t blocks = 0;  ///< In the present request.

 private:
  struct Launch {
    std::optional<GpuCopy> copy;
    /// Each has its own, so that the second kernel starts before the first has ended.
    std::optional<GpuStream> stream;
    std::size_t blocks_left = 0;
  };

  std::size_t blocks_in_first(std::size_t total) const;

  const int gpu_;
  const OtherMemory other_memory_;
  std::size_t capacity_ = 0;
  std::array<Launch, 2> launches_;
};

}  // namespace gpuwire::detail
