#pragma once

#include <map>
#include <string>

#include "protocols/spead/spead.h"

namespace gpuwire::detail {

/// One packet's pointers, sorted out.
struct GPUWIRE_TOOLS_API SpeadItems {
  /// Where an item that is not immediate lies in its heap.
  struct Extent {
    std::uint64_t id;
    std::uint64_t first;
    std::uint64_t end;
  };

  /// `start` holds the first bytes of a packet of `size`.
  SpeadItems(std::span<const std::byte> start, std::size_t size);

  std::uint32_t value_bits = 0;  ///< 0 if it is no SPEAD packet.
  std::map<std::uint64_t, std::uint64_t> immediates;
  std::vector<Extent> extents;
  std::span<const std::byte> payload;  ///< As much as `start` has.
};

struct SpeadDescriptor {
  std::string name;
  char kind = 0;  ///< 'i', 'u', 'f' or 'c', as in NumPy. 0 if it is no plain number.
  std::uint32_t bits = 0;
  bool is_little_endian = false;
  std::vector<std::uint64_t> shape;

  /// Empty if no sample type describes the item.
  GPUWIRE_TOOLS_API std::optional<WireType> wire_type() const;
};

/// What a stream's descriptors have said of its items.
class GPUWIRE_TOOLS_API SpeadDescriptors {
 public:
  /// Takes any packet of the stream, as SpeadItems does. Returns whether it completed a descriptor.
  bool read(std::span<const std::byte> start, std::size_t size);
  /// Whether the heap has descriptors that have not come yet.
  bool awaits(std::uint64_t heap_count) const;

  /// Null if the item has had no descriptor.
  const SpeadDescriptor* find(std::uint64_t id) const;
  /// The length of an immediate item that is little-endian, and 0 for any other.
  std::uint32_t bytes_to_swap(std::uint64_t id) const;

 private:
  /// A heap that begins with descriptors.
  struct Heap {
    std::uint64_t count = 0;
    std::vector<SpeadItems::Extent> unread;
    std::map<std::uint64_t, std::vector<std::byte>> early;  ///< Payloads past `start`, by offset.
    std::vector<std::byte> start;
  };

  void read_descriptor(std::span<const std::byte> bytes);

  std::map<std::uint64_t, SpeadDescriptor> by_id_;
  std::vector<Heap> heaps_;  ///< The latest few that are not complete.
};

/// Reverses the low `bytes` of a value. With 0 it returns the value.
inline std::uint64_t swap_low_bytes(std::uint64_t value, std::uint32_t bytes) {
  return bytes == 0 ? value : __builtin_bswap64(value) >> (64 - 8 * bytes);
}

}  // namespace gpuwire::detail
