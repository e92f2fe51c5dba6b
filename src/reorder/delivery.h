#pragma once

// What the window hands on: the order to place samples, and each finished batch.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "gpuwire/batch.h"
#include "protocols/arrival.h"
#include "reorder/slot_set.h"

namespace gpuwire::detail {

constexpr std::uint32_t kNoBuffer = UINT32_MAX;

/// The batches just before a delivery that got no packet at all. They take no buffer of the
/// stage's.
struct EmptyBatches {
  std::uint64_t count = 0;
  std::optional<std::int64_t> first_utc_ns;
  bool are_idle = true;
};

struct Delivery {
  std::uint32_t buffer = 0;
  std::uint32_t count = 0;  ///< The slots that hold samples, which includes the short ones.
  bool withheld = false;
  BatchHeader header{};
  EmptyBatches empties{};
};

/// The slots of a batch that are absent without being lost.
struct SlotNotes {
  std::vector<ShortSlot> short_slots;
  std::vector<std::uint32_t> short_bytes;  ///< What each of those had on the wire.
  std::vector<std::uint32_t> idle_slots;
};

/// Carries out what the window decides.
class WindowSink {
 public:
  static constexpr std::size_t kMostAtOnce = 64;

  virtual ~WindowSink() = default;
  /// A buffer for the window's batch number `batch`, or kNoBuffer.
  virtual std::uint32_t acquire(std::int64_t batch) = 0;
  /// Each of up to kMostAtOnce arrivals has the slot at its own index in `slots`.
  virtual void place(std::span<const Arrival> arrivals, std::uint32_t buffer,
                     const std::uint32_t* slots) = 0;
  /// Each of the run's lanes has the slot at its own index in `slots`, and each round is
  /// `slot_step` slots further on.
  virtual void place(const ArrivalRun& run, std::uint32_t buffer, const std::uint32_t* slots,
                     std::uint32_t slot_step) = 0;
  /// Zeroes the rest of a slot whose pieces have filled only its first `bytes`.
  virtual void pad(std::uint32_t buffer, std::uint32_t slot, std::uint32_t bytes) = 0;
  /// Looks whether a duplicate's samples differ from those that were placed before it.
  virtual void compare(const Arrival& duplicate, std::uint32_t buffer, std::uint32_t slot) = 0;
  /// `filled` has the slots that hold samples. It takes what `notes` holds.
  virtual void deliver(const Delivery& delivery, const SlotSet& filled, SlotNotes& notes) = 0;
};

}  // namespace gpuwire::detail
