// A question has a FileMailbox::Address and the bytes that are mapped so far. Its answer has an
// Extent, and then the size of each segment whose file has been sent.

#include "transfer/transports/cuda_ipc/segments.h"

#include "base/diagnostics.h"
#include "memory/gpu.h"
#include "transfer/transports/cuda_ipc/file_mailbox.h"

namespace gpuwire::detail {
namespace {

/// Of the whole segments that hold a region.
struct Extent {
  std::uint64_t bytes;
  std::uint64_t region_offset;
};

}  // namespace

MappedSegments::MappedSegments(int gpu, const RegionIdentity& region, bool is_writable,
                               const SessionSetup::Ask& ask)
    : gpu_(gpu) {
  try {
    map(region, is_writable, ask);
  } catch (...) {
    unmap();
    throw;
  }
}

void MappedSegments::map(const RegionIdentity& region, bool is_writable,
                         const SessionSetup::Ask& ask) {
  const GpuScope scope(gpu_);
  FileMailbox mailbox;
  for (std::uint64_t filled = 0; reserved_.empty() || filled < reserved_.size();) {
    const Message answer = ask(pack(mailbox.address, filled));
    MessageReader fields(answer);
    const auto extent = fields.get<Extent>();
    std::vector<std::uint64_t> sizes;
    while (sizes.empty() || !fields.ended()) sizes.push_back(fields.get<std::uint64_t>());
    const std::vector<FileDescriptor> files = mailbox.receive(sizes.size());
    if (reserved_.empty()) {
      if (!fits(extent.region_offset, region.size, extent.bytes)) MessageReader::refuse();
      reserved_ = {cuda::reserve_addresses(extent.bytes), extent.bytes};
      data_ = reserved_.data() + extent.region_offset;
    }
    for (std::size_t i = 0; i < sizes.size(); filled += sizes[i++]) {
      if (sizes[i] == 0 || !fits(filled, sizes[i], reserved_.size())) MessageReader::refuse();
      const cuda::Segment place = reserved_.subspan(filled, sizes[i]);
      cuda::map_segment(place, files[i].get(), is_writable);
      mapped_.push_back(place);
    }
  }
}

void MappedSegments::unmap() noexcept {
  if (reserved_.empty()) return;
  Diagnostics ignored;  // A GPU that has failed maps nothing.
  ignored.guard([this] {
    const GpuScope scope(gpu_);
    cuda::free_addresses(reserved_, mapped_);
  });
}

Message export_segments(const Region& region, MessageReader question) {
  const auto mailbox = question.get<FileMailbox::Address>();
  auto offset = question.get<std::uint64_t>();
  std::byte* const start = cuda::find_segment(region.data).data();
  const cuda::Segment last = cuda::find_segment(region.data + region.size - 1);
  const Extent extent{static_cast<std::uint64_t>(last.data() + last.size() - start),
                      static_cast<std::uint64_t>(region.data - start)};
  if (offset >= extent.bytes) MessageReader::refuse();

  Message answer = pack(extent);
  std::vector<FileDescriptor> files;
  while (offset < extent.bytes && files.size() < FileMailbox::kMostFiles) {
    const cuda::Segment segment = cuda::find_segment(start + offset);
    if (segment.data() != start + offset) MessageReader::refuse();
    files.emplace_back(cuda::export_segment(segment));
    append(answer, std::uint64_t{segment.size()});
    offset += segment.size();
  }
  FileMailbox::send(mailbox, files);
  return answer;
}

}  // namespace gpuwire::detail
