#pragma once

#include <array>

#include "reorder/cpu_kernels.h"
#include "reorder/mover.h"

namespace gpuwire::detail {

/// Moves packets on the calling thread, a few at a time. Stores past the cache hold up every store
/// behind them, so the window's own are kept from coming between two packets.
class CpuMover final : public Mover {
 public:
  CpuMover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience);

  void place(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) override;
  void deliver(const Delivery& delivery, const SlotSet& present) override;
  const std::byte* shelve(const Arrival& arrival, std::uint32_t shelf) override;

  void commit() override;
  void mark() override;
  std::uint64_t passed() override { return marks_; }
  void drain() override {}

 private:
  bool order_after(const GpuEvent& /*last_use*/) override { return false; }

  struct Pending {
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    std::uint32_t bytes = 0;
  };

  std::array<Pending, 64> pending_{};
  std::size_t waiting_ = 0;
  std::size_t waiting_bytes_ = 0;
  CpuKernel kernel_;
  bool bypass_cache_;
  Buffer shelves_;
  std::uint64_t marks_ = 0;
};

}  // namespace gpuwire::detail
