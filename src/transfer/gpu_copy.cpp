#include "transfer/gpu_copy.h"

#include "base/host_device.h"
#include "memory/cuda.h"

namespace gpuwire::detail {
namespace {

// The kernel reads a long list from pinned memory. If there are many short spans, that would take
// longer than copying them, so the list is uploaded first.
constexpr std::size_t kMostShortSpansInPlace = 512;
constexpr std::uint64_t kLeastLongSpan = 16384;

/// A call costs microseconds, so the copy engines win only spans that take longer than that.
bool suits_copy_engine(OtherMemory far_side, std::uint64_t bytes) {
  switch (far_side) {
    case OtherMemory::device:
      return bytes >= std::uint64_t{32} << 20;
    case OtherMemory::pinned:
      return bytes >= std::uint64_t{4} << 20;
    case OtherMemory::pageable:
      break;
  }
  return true;  // A kernel cannot reach it.
}

}  // namespace

GpuCopy::GpuCopy(CompletionFlagPool& pool, int gpu, OtherMemory far_side, std::size_t max_spans)
    : completion_(pool.take(gpu)),
      launched_(completion_->read()),
      other_memory_(far_side),
      max_spans_(max_spans) {
  if (max_spans <= kInlineSpans || far_side == OtherMemory::pageable) {
    pageable_list_.resize(max_spans);
    list_ = pageable_list_;
    return;
  }
  // The second half is for cut_long_spans().
  pinned_list_ = Buffer(2 * max_spans * sizeof(CopySpan), {MemoryKind::host_pinned, gpu});
  list_ = pinned_list_.as<CopySpan>();
  if (list_.size() > kMostShortSpansInPlace)
    device_list_ = Buffer(list_.size_bytes(), {MemoryKind::device, gpu});
}

void GpuCopy::add(std::span<const Piece> pieces, std::byte* local, std::byte* remote,
                  bool is_write) {
  CopySpan* next = list_.data() + count_;
  std::uint64_t longest = longest_;
  std::uint64_t total = bytes_;
  for (const auto [local_offset, remote_offset, bytes] : pieces) {
    std::byte* const here = local + local_offset;
    std::byte* const there = remote + remote_offset;
    *next++ = is_write ? CopySpan{there, here, bytes} : CopySpan{here, there, bytes};
    longest = std::max(longest, bytes);
    total += bytes;
  }
  count_ += pieces.size();
  longest_ = longest;
  bytes_ = total;
}

/// Leaves in the list what is for the kernel.
void GpuCopy::start_copy_engines(CudaStream stream) {
  const std::span<const CopySpan> spans = list_.first(count_);
  discard();
  for (const CopySpan span : spans) {
    if (suits_copy_engine(other_memory_, span.bytes)) {
      cuda::copy(span.to, span.from, span.bytes, stream);
    } else {
      add(span);
    }
  }
}

/// The kernel gives each span the same number of warps, so one that is far longer than the others
/// would finish late. Cutting at no less than the mean at most doubles their number.
void GpuCopy::cut_long_spans() {
  const std::uint64_t most =
      round_up<std::uint64_t>(ceil_div<std::uint64_t>(bytes_, count_), kLeastLongSpan);
  if (longest_ <= 2 * most) return;
  for (CopySpan& span : list_.first(count_)) {
    while (span.bytes > most) {
      list_[count_++] = {span.to, span.from, most};
      span = {span.to + most, span.from + most, span.bytes - most};
    }
  }
  longest_ = most;
}

void GpuCopy::launch(CudaStream stream, const SignalStore& signal) {
  const auto empty_list = [](GpuCopy* copy) { copy->discard(); };
  const std::unique_ptr<GpuCopy, decltype(empty_list)> at_the_end(this, empty_list);
  if (suits_copy_engine(other_memory_, longest_)) start_copy_engines(stream);
  if (count_ > kInlineSpans) cut_long_spans();
  const std::uint32_t turn = completion_->next_turn();
  const CopySpan* list = list_.data();
  if (count_ > kMostShortSpansInPlace && longest_ < kLeastLongSpan) {
    cuda::copy(device_list_.data(), list, count_ * sizeof(CopySpan), stream);
    list = device_list_.as<CopySpan>().data();
  }
  launch_copy(list, static_cast<std::uint32_t>(count_), longest_,
              {completion_->blocks_done, completion_->flag, turn, signal}, stream);
  launched_ = turn;
}

}  // namespace gpuwire::detail
