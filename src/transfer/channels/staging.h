#pragma once

#include <sys/uio.h>

#include <deque>

#include "transfer/packer.h"

namespace gpuwire::detail {

/// The data of one message, on one side of it.
struct Movement {
  Direction direction = Direction::out;
  Cursor cursor{};
  SignalStore signal{};  ///< Stored after the last incoming byte.
  /// If set, the data goes to or from there, and not through the socket.
  std::byte* buffer = nullptr;
  bool is_buffer_on_gpu = false;
};

/// A ring of pinned slots: a GPU fills or empties some while a socket has another. Calls may throw
/// Error if the GPU fails.
class Staging {
 public:
  /// That GPU must be current.
  Staging(Resources& resources, int gpu);

  void begin(const Movement& movement);
  /// Where the next bytes are. Empty if they are not ready.
  iovec offer();
  void advance(std::size_t bytes);
  bool done();
  /// Gives up, and returns once nothing touches the memory.
  void abandon() noexcept;

 private:
  static constexpr std::size_t kSlots = 4;
  static constexpr std::size_t kBytes = std::size_t{4} << 20;

  struct Slot {
    Slot(Resources& resources, int gpu) : packer(resources, gpu) {}

    GpuPacker packer;
    std::span<std::byte> unmoved;  ///< By the socket.
  };

  Slot& slot(std::size_t turn) { return slots_[turn % slots_in_use_]; }
  bool has_all_flowed() const { return movement_.cursor.empty() && flowed_ == planned_; }

  Buffer memory_;
  std::deque<Slot> slots_;
  Movement movement_;
  std::size_t slots_in_use_ = kSlots;
  std::size_t slot_bytes_ = 0;
  std::size_t planned_ = 0;
  std::size_t flowed_ = 0;
};

/// An engine's Stagings, which all its sockets share. Any thread may use it.
class StagingPool {
 public:
  /// Each has Stagings of its own, since a holder may be waiting for one of another use.
  enum class Use : std::uint8_t { sending, receiving, serving };

  explicit StagingPool(Resources& resources) : resources_(resources) {}

  /// Makes some, unless there are that many. It may block, and throws Error.
  void reserve(Use use, int gpu, std::size_t count);
  /// Null if none is free. Another is then made in the background, up to a limit.
  Staging* try_to_take(Use use, int gpu);
  void give_back(Use use, int gpu, Staging& staging);

 private:
  static constexpr std::size_t kMost = 32;  ///< For each use and GPU.

  struct Shelf {
    std::vector<std::unique_ptr<Staging>> all;
    std::vector<Staging*> free;
    TimePoint next_growth = kAtOnce;
  };

  Resources& resources_;
  std::mutex growing_;
  std::mutex mutex_;
  std::map<std::pair<Use, int>, Shelf> shelves_;
};

}  // namespace gpuwire::detail
