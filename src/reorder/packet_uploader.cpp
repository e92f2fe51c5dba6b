#include "reorder/packet_uploader.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gpuwire::detail {
namespace {

/// Less than this is read by the kernel, which starts sooner than a copy and then a kernel.
constexpr std::size_t kLeastBytes = std::size_t{1} << 20;
constexpr std::size_t kLeastStretchBytes = std::size_t{128} << 10;
/// Between the samples of two packets there may be headers, and one packet that is not moved.
constexpr std::size_t kLongestHeaders = 512;
constexpr std::uintptr_t kCopyAlignment = 256;

}  // namespace

PacketUploader::PacketUploader(int gpu, std::size_t bytes, std::size_t most_sources)
    : ring_(bytes, {MemoryKind::device, gpu}) {
  stretch_of_source_.reserve(most_sources);
}

/// Returns how many sources it has looked at. Their stretches fit half of the ring.
std::size_t PacketUploader::find_stretches(std::span<const Source> list) {
  const std::size_t most_bytes = ring_.size() / 4;
  std::size_t covered = 0;
  std::size_t sample_bytes = 0;
  stretch_count_ = 0;
  stretch_of_source_.clear();
  for (std::size_t index = 0; const Source& source : list) {
    if (covered >= most_bytes) break;
    const auto begin = reinterpret_cast<std::uintptr_t>(source.memory.data());
    const std::uintptr_t end = begin + source.memory.size();
    const auto continues = [&](const Stretch& stretch) {
      return begin >= stretch.begin && begin <= stretch.end + source.packet_bytes + kLongestHeaders;
    };
    // The packets of several queues come in turns.
    if (index >= stretch_count_ || !continues(stretches_[index]))
      index = std::find_if(stretches_.data(), &stretches_[stretch_count_], continues) -
              stretches_.data();
    if (end == begin || end - begin > most_bytes / 2) index = kMostStretches;
    stretch_of_source_.push_back(static_cast<std::uint8_t>(index));
    if (index == kMostStretches) continue;
    if (index == stretch_count_) stretches_[stretch_count_++] = {begin, begin};
    Stretch& stretch = stretches_[index];
    covered += std::max(end, stretch.end) - stretch.end;
    stretch.end = std::max(end, stretch.end);
    stretch.sample_bytes += source.sample_bytes;
    sample_bytes += source.sample_bytes;
  }
  if (sample_bytes < kLeastBytes) stretch_count_ = 0;
  return stretch_of_source_.size();
}

bool PacketUploader::copy_stretch(Stretch& stretch, PinnedRanges& pinned) {
  if (stretch.sample_bytes < kLeastStretchBytes ||
      stretch.end - stretch.begin > stretch.sample_bytes / 3 * 4)
    return false;
  const auto allocation =
      pinned.find({std::bit_cast<const std::byte*>(stretch.begin), stretch.end - stretch.begin});
  if (allocation.empty()) return false;
  const auto base = reinterpret_cast<std::uintptr_t>(allocation.data());

  // Copies are fastest between aligned addresses, and kernels read whole vectors around a packet.
  const std::uintptr_t aligned = stretch.begin / kCopyAlignment * kCopyAlignment;
  const std::size_t room = round_up(stretch.end, kCopyAlignment) - aligned;
  if (cursor_ % ring_.size() + room > ring_.size()) cursor_ = round_up(cursor_, ring_.size());
  if (!std::exchange(is_in_use_, true)) {
    if (started_ - awaited_ == kMostUploads)
      uploads_[awaited_++ % kMostUploads].read.block(stream_.get());
    uploads_[started_ % kMostUploads].start = cursor_;
  }
  while (awaited_ < started_ &&
         uploads_[awaited_ % kMostUploads].start + ring_.size() < cursor_ + room)
    uploads_[awaited_++ % kMostUploads].read.block(stream_.get());
  stretch.shift = reinterpret_cast<std::uintptr_t>(ring_.data()) + cursor_ % ring_.size() - aligned;
  cursor_ += room;
  const std::uintptr_t from = std::max(aligned, base);
  cuda::copy(std::bit_cast<void*>(from + stretch.shift), std::bit_cast<const void*>(from),
             stretch.end - from, stream_.get());
  return true;
}

std::size_t PacketUploader::upload(std::span<Source> list, PinnedRanges& pinned,
                                   CudaStream stream) {
  const std::size_t count = find_stretches(list);
  bool any = false;
  for (Stretch& stretch : std::span(stretches_).first(stretch_count_))
    any |= copy_stretch(stretch, pinned);
  if (!any) return count;
  copied_.record(stream_.get());
  copied_.block(stream);
  for (std::size_t i = 0; i < count; ++i) list[i].shift = stretches_[stretch_of_source_[i]].shift;
  return count;
}

void PacketUploader::end_use(CudaStream stream) {
  if (std::exchange(is_in_use_, false)) uploads_[started_++ % kMostUploads].read.record(stream);
}

}  // namespace gpuwire::detail
