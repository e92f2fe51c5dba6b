#pragma once

#include <array>
#include <vector>

#include "reorder/gpu_mover.h"
#include "reorder/window.h"

namespace gpuwire::detail {

/// For packets in device memory. One kernel places and converts them, and another finalizes each
/// batch by a table of the slots that are taken.
class KernelMover final : public GpuMover {
 public:
  KernelMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy,
              std::optional<CudaStream> stream);
  ~KernelMover() override { wait_for_work(); }

  std::uint32_t acquire(std::int64_t batch) override;

  // For speculations, which place packets before the window has seen them.

  /// Sets a buffer aside for the window's later acquire(batch). kNoBuffer if none is free.
  std::uint32_t reserve(std::int64_t batch);
  /// Tags and launches a speculation. The event marks its end, until the next launch.
  const GpuEvent& launch(Speculation& speculation, std::uint32_t count);
  std::size_t cells() const { return owners_.as<std::uint32_t>().size(); }
  void examine(const Speculation& speculation, Unplaced* list, CudaStream stream) const {
    launch_examine(output(), conversion(), speculation, list, stream);
  }
  /// The oldest unverified speculation stands.
  void accept_speculation();
  /// Undoes the unverified speculations, drops the reservations, and updates the window's masks.
  void roll_back(Window& window);

 private:
  struct Reservation {
    std::int64_t batch = 0;
    std::uint32_t buffer = kNoBuffer;
  };
  struct SpeculationStream {
    GpuEvent idle;
    GpuStream stream{cuda::Priority::high};
  };

  void fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                  const std::uint32_t* slots) override;
  void move_pieces(std::span<const SamplePiece> pieces) override;
  void move_rows(const Rows& rows, std::uint32_t cell, std::uint32_t cell_step) override;
  void finalize(const Delivery& delivery, const SlotSet& present) override;
  bool order_after(const GpuEvent& last_use) override;
  GpuOutput output() const;
  void launch_listed() override;
  void launch_deliveries(std::span<const Delivery> deliveries) override;
  std::uint32_t take_spare();
  /// Room in the list, which the caller must fill at once.
  Move* list_moves(std::size_t count);
  void finalize(Finalization finalize);

  Buffer owners_;
  std::uint32_t longest_piece_ = 0;  ///< Of the entries not yet launched.
  Buffer piece_masks_;  ///< Where slots are filled in pieces, only the host knows which are whole.

  std::array<Reservation, kMaxSpan> reservations_;
  std::vector<std::uint32_t> spares_;
  Unverified unverified_;
  Buffer host_mask_;
  bool moved_since_speculation_ = false;
  GpuEvent moved_;
  /// Speculations take turns on these, so that one starts while the last blocks of another finish.
  /// They rank below stream_, whose short finalizations would otherwise wait for a whole
  /// speculation.
  std::array<SpeculationStream, 2> speculation_streams_;
};

}  // namespace gpuwire::detail
