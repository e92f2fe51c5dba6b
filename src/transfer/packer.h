#pragma once

#include "memory/gpu.h"
#include "transfer/gpu_copy.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

enum class Direction : std::uint8_t { out, in };

/// Copies on the calling thread, between a cursor's local pieces and memory where they lie end to
/// end. `out` packs them, and `in` unpacks them.
void pack_on_host(Cursor cursor, std::byte* packed, Direction direction);

/// The same on a GPU, one job at a time. Use it only on the engine's own threads. Calls may throw
/// Error.
class GpuPacker {
 public:
  /// That GPU must be current.
  GpuPacker(Resources& resources, int gpu);

  /// Takes as many of the cursor's bytes as `packed` and its own lists have room for, and returns
  /// that number.
  std::size_t plan(Cursor& cursor, std::span<std::byte> packed, OtherMemory memory,
                   Direction direction);
  void launch(const SignalStore& signal = {});
  /// Plans and launches one job after another, and moves `packed` on. True once all have ended.
  bool try_to_finish(Cursor& cursor, std::byte*& packed, OtherMemory memory, Direction direction);
  bool done() const { return copy_.done(); }
  /// Gives up, and returns once nothing touches the memory.
  void abandon() noexcept;

 private:
  int gpu_;
  GpuCopy copy_;
  /// On a busy GPU, a stream gets in only one kernel between two of the application's. So packers
  /// do not share theirs.
  GpuStream stream_;
};

}  // namespace gpuwire::detail
