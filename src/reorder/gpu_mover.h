#pragma once

#include <array>
#include <vector>

#include "reorder/gpu_kernels.h"
#include "reorder/mover.h"
#include "reorder/packet_uploader.h"
#include "reorder/window.h"

namespace gpuwire::detail {

/// Lists the window's decisions, and has kernels carry them out on its own stream.
/// Its GPU must be current for every call.
class GpuMover final : public Mover {
 public:
  GpuMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy);

  /// Call before the first packet.
  void expect_pinned_packets();

  void start() override;
  std::uint32_t acquire(std::int64_t batch) override;
  void add_job(const SideJob& job) override;
  bool saw_conflict() const override { return conflict_.as<std::uint32_t>()[0] != 0; }

  bool holds_delivery() const override { return !deliveries_.empty(); }
  void commit() override;
  void mark() override;
  std::uint64_t passed() override;
  void drain() override;

  // For claims, which place packets before the window has seen them.

  /// Sets a buffer aside for the window's later acquire(batch). kNoBuffer if none is free.
  std::uint32_t reserve(std::int64_t batch);
  /// Tags and launches a claim. The event marks its end, until the next launch.
  const GpuEvent& launch(Claim& claim, std::uint32_t count);
  std::size_t cells() const { return owners_.as<std::uint32_t>().size(); }
  void examine(const Claim& claim, Unplaced* list, CudaStream stream) const {
    launch_examine(output(), conversion(), claim, list, stream);
  }
  /// The oldest unverified claim stands.
  void accept_claim();
  /// Undoes the unverified claims, drops the reservations, and updates the window's masks.
  void roll_back(Window& window);

 private:
  struct Reservation {
    std::int64_t batch = 0;
    std::uint32_t buffer = kNoBuffer;
  };
  struct ClaimStream {
    GpuEvent idle;
    GpuStream stream{cuda::Priority::high};
  };
  static constexpr std::size_t kListLength = 16384;
  static constexpr std::size_t kLists = 16;
  static constexpr std::size_t kMarks = 64;
  static constexpr std::size_t kMostJobs = 4096;  ///< In one launch.

  void fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                  const std::uint32_t* slots) override;
  void move_pieces(std::span<const Piece> pieces) override;
  void move_rows(const Rows& rows) override;
  void finalize(const Delivery& delivery, const SlotSet& present) override;
  bool order_after(const GpuEvent& last_use) override;
  GpuOutput output() const;
  Move* list() const { return lists_.as<Move>().data() + list_ * kListLength; }
  std::uint32_t take_spare();
  /// Room in the list, which the caller must fill at once.
  Move* add_moves(std::size_t count);
  void launch_jobs(std::vector<SideJob>& jobs);
  void finalize(Finalization finalize);

  Buffer owners_;
  Buffer lists_;
  std::array<GpuEvent, kLists> list_read_;
  std::size_t list_ = 0;
  std::uint32_t launched_ = 0;  ///< Entries of the current list that kernels have been given.
  std::uint32_t listed_ = 0;
  std::uint32_t longest_piece_ = 0;  ///< Of the entries not yet launched.
  std::vector<Delivery> deliveries_;
  Buffer piece_masks_;  ///< Where slots are filled in pieces, only the host knows which are whole.

  std::vector<SideJob> joins_;
  std::vector<SideJob> jobs_before_;
  std::vector<SideJob> jobs_after_;
  Buffer job_ring_;
  std::size_t jobs_in_ring_ = 0;
  Buffer conflict_;

  std::array<GpuEvent, kMarks> mark_events_;
  std::uint64_t marks_ = 0;
  std::uint64_t passed_ = 0;

  std::array<Reservation, kMaxSpan> reservations_;
  std::vector<std::uint32_t> spares_;
  Unverified unverified_;
  Buffer host_mask_;
  bool moved_since_claim_ = false;
  GpuEvent moved_;
  std::optional<PacketUploader> uploader_;
  GpuStream stream_;
  /// Claims take turns on these, so that one starts while the last blocks of another finish. They
  /// rank below stream_, whose short finalizations would otherwise wait for a whole claim.
  std::array<ClaimStream, 2> claim_streams_;
};

}  // namespace gpuwire::detail
