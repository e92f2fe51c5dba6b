#pragma once

#include <cstddef>
#include <cstdint>

#include "config/method.h"

namespace gpuwire::detail {

/// The headers that `bench reorder --method` gives its packets, as a real sender of that kind
/// would. Under every method, a packet's place in the output is its number.
class MethodHeaders {
 public:
  /// Every batch has a multiple of this many packets.
  static constexpr std::uint32_t kPacketsMultiple = 32;

  MethodHeaders(MethodKind kind, std::uint32_t sample_bytes, std::uint32_t packets_per_batch)
      : kind_(kind), sample_bytes_(sample_bytes), packets_per_batch_(packets_per_batch) {}

  static std::uint32_t bytes_of(MethodKind kind);
  std::uint32_t packets_per_slot() const;
  /// The stage's method, payload_byte_offset and offset_base.
  ReorderConfig stage() const;
  /// The id of the batch that has packet 0.
  std::int64_t first_id() const { return kind_ == MethodKind::gvsp ? 1 : 0; }
  /// `to` is the start of the UDP payload.
  void write(std::uint64_t number, std::byte* to) const;

 private:
  MethodKind kind_;
  std::uint32_t sample_bytes_;
  std::uint32_t packets_per_batch_;
};

}  // namespace gpuwire::detail
