#pragma once

#include "reorder/cpu_kernels.h"
#include "reorder/mover.h"

namespace gpuwire::detail {

/// Moves each packet at once, on the calling thread.
class CpuMover final : public Mover {
 public:
  CpuMover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience);

  void place(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) override;
  void deliver(const Delivery& delivery, const SlotSet& present) override;
  const std::byte* shelve(const Arrival& arrival, std::uint32_t shelf) override;

  void commit() override {}
  void mark() override { ++marks_; }
  std::uint64_t passed() override { return marks_; }
  void drain() override {}

 private:
  bool order_after(const GpuEvent& /*last_use*/) override { return false; }

  CpuKernel kernel_;
  bool bypass_cache_;
  Buffer shelves_;
  std::uint64_t marks_ = 0;
};

}  // namespace gpuwire::detail
