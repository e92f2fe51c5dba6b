#pragma once

#include <array>

#include "reorder/cpu_kernels.h"
#include "reorder/mover.h"

namespace gpuwire::detail {

/// Moves packets on the calling thread, a few at a time. Stores past the cache hold up every store
/// behind them, so the window's own are kept from coming between two packets.
class CpuMover final : public Mover {
 public:
  CpuMover(std::shared_ptr<BatchPool> pool, WaitPolicy wait_policy);

  void start() override;
  void add_job(const SideJob& job) override;
  bool saw_conflict() const override { return saw_conflict_; }

  void commit() override;
  void mark() override;
  std::uint64_t passed() override { return marks_; }
  void drain() override {}

 private:
  void fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                  const std::uint32_t* slots) override;
  void move_pieces(std::span<const SamplePiece> pieces) override;
  void move_rows(const Rows& rows, std::uint32_t cell, std::uint32_t cell_step) override;
  void finalize(const Delivery& delivery, const SlotSet& present) override;
  bool order_after(const GpuEvent& /*last_use*/) override { return false; }

  struct Pending {
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    std::uint32_t bytes = 0;
  };

  void defer(const std::byte* from, std::byte* to, std::uint32_t bytes);

  std::array<Pending, 64> pending_{};
  std::size_t waiting_ = 0;
  std::size_t waiting_bytes_ = 0;
  bool bypass_cache_;
  bool saw_conflict_ = false;
  std::uint64_t marks_ = 0;
  CpuConverter converter_;
};

}  // namespace gpuwire::detail
