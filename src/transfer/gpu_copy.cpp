#include "transfer/gpu_copy.h"

#include <algorithm>
#include <cstring>

#include "memory/cuda.h"

namespace gpuwire::detail {
namespace {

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
    : completion_(pool.take(gpu)), launched_(completion_->read()), other_memory_(far_side) {
  spans_.reserve(max_spans);
  if (max_spans <= kInlineSpans || far_side == OtherMemory::pageable) return;
  pinned_list_ = Buffer(max_spans * sizeof(CopySpan), {MemoryKind::host_pinned, gpu});
  device_list_ = Buffer(max_spans * sizeof(CopySpan), {MemoryKind::device, gpu});
}

void GpuCopy::add(std::span<const Piece> pieces, std::byte* local, std::byte* remote,
                  bool is_write) {
  spans_.resize(spans_.size() + pieces.size());
  std::ranges::transform(pieces, spans_.end() - std::ssize(pieces), [=](const Piece& piece) {
    std::byte* const here = local + piece.local_offset;
    std::byte* const there = remote + piece.remote_offset;
    return is_write ? CopySpan{there, here, piece.bytes} : CopySpan{here, there, piece.bytes};
  });
}

void GpuCopy::launch(CudaStream stream, const SignalStore& signal) {
  std::uint32_t count = 0;
  std::uint64_t longest = 0;
  for (const CopySpan span : spans_) {
    if (suits_copy_engine(other_memory_, span.bytes)) {
      cuda::copy(span.to, span.from, span.bytes, stream);
    } else {
      spans_[count++] = span;
      longest = std::max(longest, span.bytes);
    }
  }
  const CopySpan* list = spans_.data();
  if (count > kInlineSpans) {
    std::memcpy(pinned_list_.data(), list, count * sizeof(CopySpan));
    cuda::copy(device_list_.data(), pinned_list_.data(), count * sizeof(CopySpan), stream);
    list = device_list_.as<CopySpan>().data();
  }
  const std::uint32_t turn = completion_->next_turn();
  launch_copy(list, count, longest, {completion_->blocks_done, completion_->flag, turn, signal},
              stream);
  launched_ = turn;
  discard();
}

}  // namespace gpuwire::detail
