#include "reorder/packet_uploader.h"

#include <bit>
#include <utility>

namespace gpuwire::detail {
namespace {

/// Less than this is read by the kernel, which starts sooner than a copy and then a kernel.
constexpr std::size_t kLeastBytes = std::size_t{1} << 20;
constexpr std::size_t kLeastRunBytes = std::size_t{128} << 10;
/// Between the samples of two packets there may be headers, and one packet that is not moved.
constexpr std::size_t kLongestHeaders = 512;
constexpr std::uintptr_t kCopyAlignment = 256;

}  // namespace

PacketUploader::PacketUploader(int gpu, std::size_t bytes, std::size_t most_moves)
    : ring_(bytes, {MemoryKind::device, gpu}) {
  stretches_.reserve(most_moves);
}

/// Returns how many moves it has looked at. Their runs fit a third of the ring.
std::size_t PacketUploader::find_runs(std::span<const Move> moves) {
  const std::size_t most_bytes = ring_.size() / 4;
  std::size_t bytes = 0;
  std::size_t count = 0;
  run_count_ = 0;
  stretches_.clear();
  const auto continues = [](std::uintptr_t end, const Move& move) {
    return reinterpret_cast<std::uintptr_t>(move.samples) - end <=
           move.piece_bytes() + kLongestHeaders;
  };
  while (count < moves.size() && bytes < most_bytes) {
    // The packets of several queues come in turns.
    std::uint32_t index = 0;
    while (index < run_count_ && !continues(runs_[index].end, moves[count])) ++index;
    auto end = reinterpret_cast<std::uintptr_t>(moves[count].samples);
    if (index == run_count_ && index < kMostRuns) runs_[run_count_++] = {end, end};
    const std::size_t first = count;
    const std::size_t bytes_before = bytes;
    for (; count < moves.size() && bytes < most_bytes && continues(end, moves[count]); ++count) {
      end = reinterpret_cast<std::uintptr_t>(moves[count].samples) + moves[count].piece_bytes();
      bytes += moves[count].piece_bytes();
    }
    runs_[index].end = end;
    runs_[index].sample_bytes += bytes - bytes_before;
    stretches_.push_back({static_cast<std::uint32_t>(count - first), index});
  }
  if (bytes < kLeastBytes) run_count_ = 0;
  return count;
}

bool PacketUploader::copy_run(PacketRun& run) {
  if (run.sample_bytes < kLeastRunBytes || run.end - run.begin > run.sample_bytes / 7 * 8)
    return false;
  const auto allocation = cuda::find_allocation(std::bit_cast<const void*>(run.begin));
  if (!allocation || allocation->kind != MemoryKind::host_pinned) return false;
  const auto base = reinterpret_cast<std::uintptr_t>(allocation->base);
  if (run.end > base + allocation->bytes) return false;

  // Copies are fastest between aligned addresses, and kernels read whole vectors around a packet.
  const std::uintptr_t aligned = run.begin / kCopyAlignment * kCopyAlignment;
  const std::size_t room = round_up(run.end, kCopyAlignment) - aligned;
  if (cursor_ % ring_.size() + room > ring_.size()) cursor_ = round_up(cursor_, ring_.size());
  if (!std::exchange(is_in_use_, true)) {
    if (started_ - awaited_ == kMostUploads)
      uploads_[awaited_++ % kMostUploads].read.block(stream_.get());
    uploads_[started_ % kMostUploads].start = cursor_;
  }
  while (awaited_ < started_ &&
         uploads_[awaited_ % kMostUploads].start + ring_.size() < cursor_ + room)
    uploads_[awaited_++ % kMostUploads].read.block(stream_.get());
  run.shift = reinterpret_cast<std::uintptr_t>(ring_.data()) + cursor_ % ring_.size() - aligned;
  cursor_ += room;
  const std::uintptr_t from = std::max(aligned, base);
  cuda::copy(std::bit_cast<void*>(from + run.shift), std::bit_cast<const void*>(from),
             run.end - from, stream_.get());
  return true;
}

std::size_t PacketUploader::upload(std::span<Move> moves, CudaStream stream) {
  const std::size_t count = find_runs(moves);
  bool any = false;
  for (PacketRun& run : std::span(runs_).first(run_count_)) any |= copy_run(run);
  if (!any) return count;
  copied_.record(stream_.get());
  copied_.block(stream);
  for (const Stretch& stretch : stretches_) {
    const std::uintptr_t shift = runs_[stretch.run].shift;
    for (Move& move : moves.first(stretch.moves))
      move.samples =
          std::bit_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(move.samples) + shift);
    moves = moves.subspan(stretch.moves);
  }
  return count;
}

void PacketUploader::end_use(CudaStream stream) {
  if (std::exchange(is_in_use_, false)) uploads_[started_++ % kMostUploads].read.record(stream);
}

}  // namespace gpuwire::detail
