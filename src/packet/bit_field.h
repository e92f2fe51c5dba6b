#pragma once

#include <cstddef>
#include <cstdint>

#include "base/host_device.h"
#include "packet/frame.h"

namespace gpuwire::detail {

/// A field of 1 to 64 bits. Big-endian fields number each byte's bits from the most significant;
/// little-endian ones from the least.
struct Bits {
  std::uint32_t offset = 0;
  std::uint32_t width = 0;
  bool little = false;

  GPUWIRE_HD std::uint32_t first_byte() const { return offset / 8; }
  GPUWIRE_HD std::uint32_t end_byte() const { return (offset + width + 7) / 8; }
  GPUWIRE_HD std::uint64_t mask() const { return ~std::uint64_t{0} >> (64 - width); }

  /// `first` points to the field's first byte.
  GPUWIRE_HD std::uint64_t read(const std::byte* first) const {
#ifndef __CUDA_ARCH__
    if (!little && offset % 8 == 0) {
      if (width == 32) return load_be32(first);
      if (width == 16) return load_be16(first);
    }
#endif
    const std::uint32_t bytes = end_byte() - first_byte();
    const std::uint32_t spare = little ? offset % 8 : end_byte() * 8 - offset - width;
    // The least significant byte goes last and alone: with it, the field may span nine.
    std::uint64_t high = 0;
    for (std::uint32_t i = 0; i + 1 < bytes; ++i) {
      high = high << 8 | load8(first + (little ? bytes - 1 - i : i));
    }
    return (high << (8 - spare) | load8(first + (little ? 0 : bytes - 1)) >> spare) & mask();
  }

  void write(std::byte* first, std::uint64_t value) const {
    const std::uint32_t bytes = end_byte() - first_byte();
    std::uint32_t spare = little ? offset % 8 : end_byte() * 8 - offset - width;
    std::uint64_t ones = mask();
    for (std::uint32_t i = 0; i < bytes; ++i) {
      std::byte& target = first[little ? i : bytes - 1 - i];
      const auto owned = static_cast<std::byte>(ones << spare);
      target = (target & ~owned) | (static_cast<std::byte>(value << spare) & owned);
      value >>= 8 - spare;
      ones >>= 8 - spare;
      spare = 0;
    }
  }
};

}  // namespace gpuwire::detail
