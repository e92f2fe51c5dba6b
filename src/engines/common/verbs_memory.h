#pragma once

// The memory of the two engines that use libibverbs.

#include <array>

#include "engines/common/receive_buffers.h"
#include "verbs/device.h"

namespace gpuwire::detail {

/// Slots for a NIC to receive into. If the queue wants packets on a GPU that the NIC can reach,
/// the NIC splits each: the head goes to pinned memory, and the body to the GPU.
class ReceiveSlots {
 public:
  using Parts = std::array<ibv_sge, 3>;

  /// Each takes `longest` bytes. `ring` more are made than the region has. Throws Error.
  ReceiveSlots(const RdmaDevice& device, const NetworkLink::Source& source, std::size_t longest,
               std::size_t ring, Diagnostics& diagnostics);

  std::size_t count() const { return count_; }
  std::size_t longest() const { return longest_; }
  RxEngine::Traits traits() const;

  /// Says where a slot takes `bytes`, and returns how many parts that needs.
  int describe(std::uint32_t slot, std::size_t bytes, Parts& parts) const;

  std::byte* head(std::uint32_t slot) const { return memory_->heads.data() + slot * head_stride_; }
  /// 0 unless packets are split.
  std::uint32_t split() const { return split_; }
  /// There is room for the head before it.
  std::byte* body(std::uint32_t slot) const {
    return memory_->bodies.data() + slot * body_stride_ + split_;
  }

 private:
  struct Memory {
    Buffer heads;
    Buffer bodies;
  };

  std::size_t count_ = 0;
  std::size_t lendable_ = 0;
  bool is_supplied_ = false;
  std::size_t longest_;
  std::uint32_t split_ = 0;
  std::size_t head_stride_ = 0;
  std::size_t body_stride_ = 0;
  std::optional<int> gpu_;
  std::shared_ptr<Memory> memory_ = std::make_shared<Memory>();
  MemoryKey heads_key_;
  MemoryKey bodies_key_;
};

constexpr int kReceiveAccess = IBV_ACCESS_LOCAL_WRITE | MemoryKey::kRelaxed;

/// The keys of all that a send queue's packets can lie in.
class SendKeys {
 public:
  /// Throws Error.
  SendKeys(const RdmaDevice& device, const NetworkLink::Sink& sink);

  /// Whether the NIC reads the queue's packets from a GPU.
  bool reaches_gpu() const { return on_gpu_ && packets_; }
  /// Throws Error.
  void add_staging(std::span<std::byte> memory) {
    staging_ = MemoryKey(device_, memory, MemoryKey::kRelaxed);
  }
  bool is_on_gpu(const std::byte* data) const { return on_gpu_ && packets_.covers(data); }
  ibv_sge describe(const std::byte* data, std::uint32_t bytes) const {
    return {address_of(data), bytes, (packets_.covers(data) ? packets_ : staging_).lkey()};
  }

 private:
  const RdmaDevice& device_;
  bool on_gpu_;
  MemoryKey packets_;
  MemoryKey staging_;
};

}  // namespace gpuwire::detail
