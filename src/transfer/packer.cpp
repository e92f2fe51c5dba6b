#include "transfer/packer.h"

#include "base/diagnostics.h"

namespace gpuwire::detail {

void pack_on_host(Cursor cursor, std::byte* packed, Direction direction) {
  for (std::uint64_t offset = 0; !cursor.empty();) {
    Group group = cursor.take(UINT64_MAX);
    group.pack_remote(offset);
    group.copy(packed, direction == Direction::out);
    offset += group.bytes;
  }
}

GpuPacker::GpuPacker(Resources& resources, int gpu)
    : gpu_(gpu),
      copy_(resources.completion_flags, gpu, {.spans = 2048, .groups = 128, .indices = 16384}),
      stream_(resources.stream_for(gpu)) {}

std::size_t GpuPacker::plan(Cursor& cursor, std::span<std::byte> packed, OtherMemory memory,
                            Direction direction) {
  const GpuCopy::Way way{memory, direction == Direction::out};
  std::size_t bytes = 0;
  while (!cursor.empty() && bytes < packed.size()) {
    const GpuCopy::Room room = copy_.free_room();
    if (!room.holds({16, 1, 32})) break;
    // A grid takes little room however many pieces it has, so that is tried first.
    for (const std::uint64_t most :
         {Group::kMostPieces, room.indices / 2, std::min(room.spans, room.indices / 2)}) {
      Cursor rest = cursor;
      Group group = rest.take(packed.size() - bytes, most);
      group.pack_remote(bytes);
      GpuCopy::Room needed;
      GpuCopy::count(group, packed.data(), way, needed);
      if (!room.holds(needed)) continue;
      copy_.add(group, packed.data(), way);
      bytes += group.bytes;
      cursor = rest;
      break;
    }
  }
  return bytes;
}

void GpuPacker::launch(const SignalStore& signal) {
  cuda::set_device(gpu_);
  copy_.launch(stream_.get(), signal);
}

bool GpuPacker::try_to_finish(Cursor& cursor, std::byte*& packed, OtherMemory memory,
                              Direction direction) {
  if (!done()) return false;
  if (cursor.empty()) return true;
  packed += plan(cursor, {packed, cursor.bytes()}, memory, direction);
  launch();
  return false;
}

void GpuPacker::abandon() noexcept {
  copy_.discard();
  Diagnostics ignored;  // A GPU that has failed touches nothing.
  ignored.guard([this] {
    if (!done()) stream_.synchronize();
  });
}

}  // namespace gpuwire::detail
