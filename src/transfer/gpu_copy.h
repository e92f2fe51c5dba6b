#pragma once

#include "transfer/completion_flag.h"
#include "transfer/copy_kernels.h"
#include "transfer/group.h"
#include "transfer/region.h"

namespace gpuwire::detail {

/// What a GPU copies to or from, which decides between kernels and the copy engines.
enum class OtherMemory : std::uint8_t {
  device,
  pinned,
  staging,  ///< Pinned, on the way to or from a network, which is slower than any copy.
  pageable,
};

/// For two regions of which at least one is on a GPU, and whose remote one is mapped.
inline OtherMemory other_memory_between(const RegionIdentity& local, const RegionIdentity& remote) {
  if (local.kind == MemoryKind::host) return OtherMemory::pageable;
  return local.on_gpu() && remote.on_gpu() ? OtherMemory::device : OtherMemory::pinned;
}

/// Groups that a GPU copies as one job. The kernels read its lists where they are, so nothing may
/// be added again until it is done.
class GpuCopy {
 public:
  /// The length of each list.
  struct Room {
    /// For any one group of that many pieces.
    static Room for_pieces(std::size_t pieces);
    bool holds(const Room& other) const {
      return spans >= other.spans && groups >= other.groups && indices >= other.indices;
    }

    std::size_t spans = 0;
    std::size_t groups = 0;
    std::size_t indices = 0;
  };

  /// What all the groups of one launch share.
  struct Way {
    OtherMemory other_memory;
    bool is_write;
    bool has_few_pieces = false;  ///< Listing them all is then quicker than uploading grids.
  };
  static constexpr std::uint64_t kFewPieces = 512;

  /// Whether the copy engines would leave it to a kernel, if its remote side were packed.
  static bool needs_kernel(Group group, OtherMemory other_memory);
  /// Adds to `room` what a group needs, whose remote side is at `remote`.
  static void count(const Group& group, const std::byte* remote, const Way& way, Room& room);

  /// Its GPU must be current. Throws Error.
  GpuCopy(CompletionFlagPool& pool, int gpu, const Room& room);

  const Room& room() const { return room_; }
  /// What is left of it.
  Room free_room() const;
  /// The group's own indices must last until launch().
  void add(const Group& group, std::byte* remote, const Way& way);
  /// Starts what was added, and forgets it even if it throws Error. Its GPU must be current.
  void launch(CudaStream stream, const SignalStore& signal = {});
  void discard();

  bool done() const { return completion_->read() == launched_; }
  const CompletionFlag& completion() const { return *completion_; }

 private:
  /// A group for the copy engines.
  struct DmaCopy {
    Group group;
    std::byte* remote;
  };

  void add_spans(const Group& group, std::byte* remote);
  void add_grid(const Group& group, const std::byte* remote);
  CopyGrid::Side list_side(const Group& group, const Group::Side& side, const std::byte* data);
  void start_rows(const DmaCopy& copy, CudaStream stream) const;
  void start_long_spans(CudaStream stream);
  void cut_long_spans();
  void launch_grids(unsigned most_blocks, const CopyEnd& end, CudaStream stream);

  CompletionFlagPool::Handle completion_;
  std::uint32_t launched_;
  unsigned multiprocessors_;
  Room room_;
  Way way_{};
  // The indices and the grids, and then the spans. A short list of spans needs neither buffer.
  Buffer pinned_lists_;
  Buffer device_lists_;
  std::vector<CopySpan> few_spans_;
  std::span<CopySpan> spans_;
  std::size_t span_count_ = 0;
  std::uint64_t longest_span_ = 0;
  std::uint64_t span_bytes_ = 0;
  std::size_t index_bytes_ = 0;
  std::uint64_t tiles_ = 0;
  std::vector<CopyGrid> grids_;
  std::vector<DmaCopy> dma_copies_;
};

}  // namespace gpuwire::detail
