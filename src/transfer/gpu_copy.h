#pragma once

#include "gpuwire/transfer.h"
#include "transfer/completion_flag.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {

/// What a GPU copies to or from, which decides between the kernel and the copy engines.
enum class OtherMemory { device, pinned, pageable };

/// A list of copies that a GPU does as one job. Reusable once done.
class GpuCopy {
 public:
  GpuCopy(CompletionFlagPool& pool, int gpu, OtherMemory far_side, std::size_t max_spans);

  bool full() const { return spans_.size() == spans_.capacity(); }
  void add(const CopySpan& span) { spans_.push_back(span); }
  /// Adds pieces whose offsets count from `local` and `remote`.
  void add(std::span<const Piece> pieces, std::byte* local, std::byte* remote, bool is_write);
  /// Starts the list and empties it. Its GPU must be current. Throws Error.
  void launch(CudaStream stream, const SignalStore& signal = {});
  void discard() { spans_.clear(); }

  bool done() const { return completion_->read() == launched_; }
  const CompletionFlag& completion() const { return *completion_; }

 private:
  CompletionFlagPool::Handle completion_;
  std::uint32_t launched_;
  OtherMemory other_memory_;
  std::vector<CopySpan> spans_;
  Buffer pinned_list_;
  Buffer device_list_;
};

}  // namespace gpuwire::detail
