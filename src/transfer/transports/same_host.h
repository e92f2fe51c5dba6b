#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Where a region is, for a peer on the same host.
struct MemoryLocation {
  static MemoryLocation of(const Region& region, const Resources& resources) {
    MemoryLocation where{
        resources.host_token.name(), reinterpret_cast<std::uint64_t>(region.data), {}, 0};
    if (region.shared) {
      where.file = region.shared->name();
      where.offset = region.data - region.shared->data();
    }
    return where;
  }

  /// Declines unless the peer's memory can be reached from here.
  static MemoryLocation read(MessageReader& grant) {
    const auto where = grant.get<MemoryLocation>();
    if (!where.host_token.is_visible()) decline("the peer has another host, container or user");
    return where;
  }

  bool is_this_process() const { return host_token.process == getpid(); }
  bool is_mappable() const { return file.process != 0; }
  /// In the peer's address space.
  std::byte* pointer() const {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  SharedMemory::Name host_token;
  std::uint64_t address;
  SharedMemory::Name file;
  std::uint64_t offset;  ///< In `file`.
};

}  // namespace gpuwire::detail
