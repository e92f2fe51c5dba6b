#pragma once

#include <algorithm>

#include "gpuwire/transfer.h"
#include "transfer/completion_flag.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {

/// What a GPU copies to or from, which decides between the kernel and the copy engines.
enum class OtherMemory { device, pinned, pageable };

/// A list of copies that a GPU does as one job. The kernel may read the list where it is, so
/// nothing may be added again until it is done.
class GpuCopy {
 public:
  GpuCopy(CompletionFlagPool& pool, int gpu, OtherMemory far_side, std::size_t max_spans);

  bool full() const { return count_ == max_spans_; }

  /// Adds `count` spans of `bytes` each. `ends_of(i)` gives the addresses that span `i` is copied
  /// to and from. Neighbours are merged only within one call, since CUDA refuses a copy that runs
  /// from one allocation into the next.
  template <class EndsOf>
  void add(std::size_t count, std::uint64_t bytes, const EndsOf& ends_of) {
    // The loop's state is in locals. In members, each turn would wait for the last one's stores.
    CopySpan* next = list_.data() + count_;
    std::byte* to_end = nullptr;
    const std::byte* from_end = nullptr;
    std::uint64_t longest = std::max(longest_, bytes);
    for (std::size_t i = 0; i < count; ++i) {
      const auto [to, from] = ends_of(i);
      if (to == to_end && from == from_end) [[unlikely]] {
        longest = std::max(longest, next[-1].bytes += bytes);
      } else {
        *next++ = {to, from, bytes};
      }
      to_end = to + bytes;
      from_end = from + bytes;
    }
    count_ = next - list_.data();
    longest_ = longest;
    bytes_ += count * bytes;
  }
  void add(const CopySpan& span) {
    list_[count_++] = span;
    longest_ = std::max(longest_, span.bytes);
    bytes_ += span.bytes;
  }
  /// Adds pieces whose offsets count from `local` and `remote`.
  void add(std::span<const Piece> pieces, std::byte* local, std::byte* remote, bool is_write);

  /// Starts the list, and empties it even if it throws Error. Its GPU must be current.
  void launch(CudaStream stream, const SignalStore& signal = {});
  void discard() { count_ = longest_ = bytes_ = 0; }

  bool done() const { return completion_->read() == launched_; }
  const CompletionFlag& completion() const { return *completion_; }

 private:
  void start_copy_engines(CudaStream stream);
  void cut_long_spans();

  CompletionFlagPool::Handle completion_;
  std::uint32_t launched_;
  OtherMemory other_memory_;
  std::size_t max_spans_;
  std::vector<CopySpan> pageable_list_;
  Buffer pinned_list_;
  std::span<CopySpan> list_;  ///< One of those two.
  Buffer device_list_;
  std::size_t count_ = 0;
  std::uint64_t longest_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace gpuwire::detail
