#pragma once

#include <vector>

#include "packet/slot_targets.h"
#include "reorder/packet_reader.h"

namespace gpuwire::detail {

/// Direct placement: lets an engine receive each packet's samples into the slot that the packet
/// will fill if the stream goes on in order. The window still decides every packet's place, and the
/// mover skips those that are there already. docs/internals.md explains what keeps this safe.
///
/// The stage's thread calls all of this, and that is also the engine's.
class DirectSlots final : public SlotTargets {
 public:
  struct Spec {
    std::uint32_t header_bytes = 0;
    std::size_t extra_buffers = 0;  ///< The pool's buffers that are there for aiming at.
  };

  DirectSlots(const Spec& spec, const Layout& layout, BatchPool& pool, Window& window,
              PacketReader& reader, Mover& mover);

  const Layout& layout() const { return layout_; }
  bool is_aiming() const { return is_aiming_; }

  /// Call before each receive, once the stage has read all earlier packets.
  void prepare();
  Slots aim(std::size_t ahead, std::size_t most) override;
  void note_used(const std::byte* slot) override;
  /// Call for each packet received, before the stage reads any. False if it is not the expected
  /// one, or has landed elsewhere than it should.
  bool confirm(const Located& packet, bool is_scattered);
  /// Stops aiming, for a packet that was not expected. The stage may then write any slot.
  void note_surprise();
  /// Counts packets towards the end of the pause after a surprise.
  void pass(std::size_t packets) { pause_left_ -= std::min(pause_left_, packets); }
  /// The same as a surprise, for a timeout or the stream's end.
  void stop_aiming();

 private:
  /// The packet that comes next if the stream goes on in order.
  struct InOrder {
    std::int64_t position = 0;
    std::uint64_t raw = 0;
  };
  /// A buffer that is set aside for a batch.
  struct Reservation {
    std::int64_t batch = 0;
    std::uint32_t buffer = kNoBuffer;
    std::uint32_t posted = 0;  ///< Its slots that the NIC has yet to write.
    bool is_adopted = false;   ///< The window has it.
  };

  /// Empty if the window would not simply place it.
  std::optional<InOrder> next_in_order() const;
  Reservation& reservation(std::uint64_t number) { return ring_[number % ring_.size()]; }
  Reservation* find(std::int64_t batch);
  Reservation* reserve(std::int64_t batch);
  std::uint32_t adopt(std::int64_t batch);
  std::uint32_t buffer_for(std::int64_t batch);
  void move_open_batch();
  void free_abandoned();

  const Layout layout_;
  const std::size_t extra_buffers_;
  BatchPool& pool_;
  Window& window_;
  PacketReader& reader_;
  Mover& mover_;

  std::vector<Reservation> ring_;
  std::uint64_t oldest_ = 0;
  std::uint64_t newest_ = 0;
  /// The reservations are only where packets land, until the NIC has used them up.
  bool are_abandoned_ = false;
  std::uint32_t spare_ = kNoBuffer;  ///< Takes over an open batch that the NIC may still write.

  bool is_aiming_ = false;
  InOrder next_;
  // Of that packet, so that most need no division.
  std::int64_t batch_end_ = 0;
  const std::byte* next_slot_ = nullptr;

  std::size_t confirmed_ = 0;  ///< Since the last surprise.
  std::size_t pause_ = 0;
  std::size_t pause_left_ = 0;
};

}  // namespace gpuwire::detail
