#pragma once

// SPEAD, the Streaming Protocol for Exchanging Astronomical Data, in its 64-bit flavours.

#include "protocols/protocol.h"

namespace gpuwire::detail {

/// The ids that the protocol gives a meaning.
enum SpeadId : std::uint8_t {
  kSpeadPadding,
  kSpeadHeapCount,
  kSpeadHeapLength,
  kSpeadPayloadOffset,
  kSpeadPayloadLength,
  kSpeadDescriptor,
  kSpeadStreamControl,
};

struct SpeadItem {
  std::uint64_t id = 0;
  std::uint64_t value = 0;  ///< Unless it is immediate, where in the heap's payload it starts.
  bool is_immediate = false;
};

/// A packet's list of item pointers.
class SpeadPointers {
 public:
  /// A packet whose list ends later than this is malformed.
  static constexpr std::uint32_t kMostHeaderBytes = 2048;

  SpeadPointers(const std::byte* at, std::uint32_t size) : list_(at + 8) {
    constexpr std::uint64_t kMagicAndVersion = 0x5304;
    const std::uint64_t header = size >= 8 ? load_be64(at) : 0;
    const std::uint64_t id_bytes = header >> 40 & 0xff;
    const std::uint64_t value_bytes = header >> 32 & 0xff;
    const auto count = static_cast<std::uint32_t>(header & 0xffff);
    if (header >> 48 != kMagicAndVersion || id_bytes == 0 || value_bytes == 0 ||
        id_bytes + value_bytes != 8 || 8 + 8 * count > std::min(size, kMostHeaderBytes))
      return;
    size_ = count;
    value_bits_ = static_cast<std::uint32_t>(8 * value_bytes);
  }

  /// 0 if it is no SPEAD packet.
  std::uint32_t size() const { return size_; }
  SpeadItem operator[](std::uint32_t index) const {
    const std::uint64_t pointer = load_be64(list_ + std::size_t{8} * index);
    return {(pointer & INT64_MAX) >> value_bits_, pointer & ((std::uint64_t{1} << value_bits_) - 1),
            pointer >> 63 != 0};
  }
  std::uint32_t value_bits() const { return value_bits_; }
  std::uint32_t payload_offset() const { return 8 + 8 * size_; }

 private:
  const std::byte* list_;
  std::uint32_t size_ = 0;
  std::uint32_t value_bits_ = 0;
};

std::unique_ptr<Protocol> make_spead_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_spead_writer(const SentStream& stream);

}  // namespace gpuwire::detail
