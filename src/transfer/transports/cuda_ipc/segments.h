#pragma once

// Shares GPU memory from cuMemCreate, such as PyTorch's expandable segments, by its own handles.

#include "memory/cuda.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The segments that hold a peer's region, mapped in this process.
class MappedSegments {
 public:
  /// `ask` takes a question to the peer's export_segments(). Throws Error.
  MappedSegments(int gpu, const RegionIdentity& region, bool is_writable,
                 const SessionSetup::Ask& ask);
  MappedSegments(const MappedSegments&) = delete;
  MappedSegments& operator=(const MappedSegments&) = delete;
  ~MappedSegments() { unmap(); }

  /// Where the region starts.
  std::byte* data() const { return data_; }

 private:
  void map(const RegionIdentity& region, bool is_writable, const SessionSetup::Ask& ask);
  void unmap() noexcept;

  const int gpu_;
  std::span<std::byte> reserved_;
  std::vector<cuda::Segment> mapped_;
  std::byte* data_ = nullptr;
};

/// Sends the files of some of a region's segments, and returns where those lie. The region's GPU
/// must be current. Throws Error.
Message export_segments(const Region& region, MessageReader question);

}  // namespace gpuwire::detail
