#pragma once

#include "reorder/gpu_mover.h"
#include "reorder/load_probe.h"
#include "reorder/packet_uploader.h"
#include "reorder/scatter_list.h"

namespace gpuwire::detail {

/// For packets in pinned memory. It only copies, and leaves any conversion to the pool.
///
/// Kernels wait for the application's own, and copy engines do not. So packets that form a few long
/// Rows go by 2D copies, and so do the masks. On an idle GPU it is mostly faster to upload the
/// packets whole and have a kernel take their samples out, and a kernel is also the only way for
/// scattered packets.
class CopyMover final : public GpuMover {
 public:
  CopyMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy,
            std::optional<CudaStream> stream);
  ~CopyMover() override { wait_for_work(); }

  void add_job(const SideJob& job) override;
  std::uint64_t passed() override;

 private:
  void fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                  const std::uint32_t* slots) override;
  void move_pieces(std::span<const SamplePiece> pieces) override;
  void move_rows(const Rows& rows, std::uint32_t cell, std::uint32_t cell_step) override;
  void finalize(const Delivery& delivery, const SlotSet& present) override;
  void launch_listed() override;
  void launch_deliveries(std::span<const Delivery> deliveries) override;

  template <class PieceOf>
  void add_pieces(std::size_t count, PieceOf piece_of);
  /// Empties the list. All offsets count from `to`.
  void launch_rows(RowList& list, std::span<const ScatterList::Group> scattered, std::byte* to,
                   bool is_to_device);
  bool try_copy_engine(const Rows& rows, std::byte* to);
  // These list work for kernels, with its samples `shift` bytes on, and may launch some.
  void list_for_kernel(Rows rows, std::uintptr_t shift, std::byte* to);
  void list_for_kernel(const ScatterList::Group& group, std::uintptr_t shift, std::byte* to);
  Move* add_kernel_moves(std::size_t count, std::uint32_t longest, std::byte* to);
  void launch_kernels(std::byte* to);
  bool try_gaps_by_copy_engine(std::uint32_t buffer);

  const bool has_batches_on_device_;
  bool has_launched_kernel_ = false;  ///< Since the last delivery.
  RowList moves_;
  ScatterList scattered_;
  std::vector<PacketUploader::Source> sources_;
  std::vector<Rows> long_rows_;  ///< Those that a kernel is given as they are.
  std::uint32_t longest_move_ = 0;
  RowList holds_;  ///< Into the hold area.
  PinnedRanges pinned_;
  Buffer ones_;
  Buffer zeros_;
  Buffer host_masks_;
  std::vector<SlotExtents::Extent> gaps_;
  LoadProbe probe_;
  std::optional<PacketUploader> uploader_;
};

}  // namespace gpuwire::detail
