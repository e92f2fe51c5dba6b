#pragma once

#include <span>

#include "base/export.h"
#include "base/posix.h"
#include "verbs/library.h"
#include "verbs/ports.h"

namespace gpuwire::detail {

inline std::uint64_t address_of(const void* memory) {
  return reinterpret_cast<std::uintptr_t>(memory);
}

/// Those that libibverbs has a provider for. Throws Error.
GPUWIRE_TOOLS_API std::vector<RdmaPort> usable_rdma_ports();

/// One port of an open device, with a protection domain. It must outlive what is made on it.
class GPUWIRE_TOOLS_API RdmaDevice {
 public:
  // These throw Error.
  explicit RdmaDevice(const RdmaPort& which);
  /// On a context that librdmacm keeps open.
  RdmaDevice(ibv_context* borrowed, std::uint8_t number);

  ibv_context* context() const { return context_; }
  ibv_pd* domain() const { return domain_.get(); }
  std::string name() const { return context_->device->name; }
  /// As it is now. Throws Error.
  ibv_port_attr query_link() const;
  /// Reads the asynchronous events that are waiting. Returns whether the port's addresses or
  /// partitions may have changed. Not for a borrowed context, nor for two threads at once.
  bool take_events() const;
  /// The index of the first partition of which the port is a full member, or else a limited one.
  std::uint16_t choose_partition() const;
  /// For an action that is being refused: "<action> on <name>".
  std::string on(std::string_view action) const { return std::string(action) + " on " + name(); }

  const std::uint8_t port;
  ibv_device_attr_ex limits{};
  ibv_port_attr link{};  ///< When it was opened.

 private:
  void describe();

  VerbsPtr<ibv_context> opened_;
  std::optional<BorrowedDescriptor> file_;  ///< Whoever has it open keeps the queue pairs alive.
  ibv_context* context_;
  VerbsPtr<ibv_pd> domain_;
};

/// Memory that a device can reach.
class GPUWIRE_TOOLS_API MemoryKey {
 public:
  static constexpr int kEveryAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

  /// Lets PCIe reorder the NIC's accesses, which many hosts need for full bandwidth. A completion,
  /// or a write by a key without this flag, still lands after them all.
  static constexpr int kRelaxed = IBV_ACCESS_RELAXED_ORDERING;

  /// Of nothing.
  MemoryKey() = default;
  /// Of host memory. Throws Error.
  MemoryKey(const RdmaDevice& device, std::span<std::byte> memory, int access);
  /// By DMA-BUF, or else by nvidia_peermem. Of nothing if neither works.
  static MemoryKey of_gpu(const RdmaDevice& device, std::span<std::byte> memory, int gpu,
                          int access);

  explicit operator bool() const { return region_ != nullptr; }
  std::uint32_t lkey() const { return region_->lkey; }
  std::uint32_t rkey() const { return region_->rkey; }
  bool covers(const std::byte* data) const {
    return address_of(data) - address_of(memory_.data()) < memory_.size();
  }
  /// For GPU memory, "DMA-BUF" or "nvidia_peermem".
  std::string_view method() const { return method_; }

 private:
  VerbsPtr<ibv_mr> region_;
  std::span<std::byte> memory_;
  std::string_view method_;
};

/// For when MemoryKey::of_gpu() fails, and nothing can be staged.
Error no_gpudirect(const RdmaDevice& device, int gpu);

}  // namespace gpuwire::detail
