#pragma once

// Shares GPU memory from a cudaMallocAsync pool that was made with a file-descriptor handle.

#include "memory/cuda.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The allocation that holds a peer's region, mapped in this process.
class MappedPoolAllocation {
 public:
  /// `ask` takes a question to the peer's export_pool_allocation(). Throws Error.
  MappedPoolAllocation(int gpu, const SessionSetup::Ask& ask);
  MappedPoolAllocation(const MappedPoolAllocation&) = delete;
  MappedPoolAllocation& operator=(const MappedPoolAllocation&) = delete;
  ~MappedPoolAllocation();

  /// Where the region starts.
  std::byte* data() const { return base_ + region_offset_; }

 private:
  const int gpu_;
  cuda::PoolHandle pool_ = nullptr;
  std::byte* base_ = nullptr;
  std::uint64_t region_offset_ = 0;
};

/// Sends the file of a region's pool, and returns what names the region in that pool. The region's
/// GPU must be current. Throws Error.
Message export_pool_allocation(const Region& region, MessageReader question);

}  // namespace gpuwire::detail
