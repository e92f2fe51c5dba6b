#pragma once

// The small jobs beside the moves. The host and kernels share this code.

#include "reorder/conversion.h"

namespace gpuwire::detail {

/// Whether `output` holds what samples `first`, `first + step` and so on would be converted to.
GPUWIRE_HD inline bool holds_samples(const std::byte* output, const std::byte* samples,
                                     std::uint32_t bytes, const Conversion& conversion,
                                     std::uint32_t first, std::uint32_t step) {
  // With no early exit, a GPU has many loads in flight.
  std::uint32_t difference = 0;
  const std::uint32_t count = conversion.samples_in(bytes);
  for (std::uint32_t i = first; i < count && !conversion.converts; i += step)
    difference |= static_cast<std::uint32_t>(output[i] != samples[i]);
  for (std::uint32_t i = first; i < count && conversion.converts; i += step) {
    const std::uint64_t bits = conversion.encode(conversion.load(samples, i));
    for (std::uint32_t byte = 0; byte < conversion.output_bytes; ++byte)
      difference |= static_cast<std::uint32_t>(output[i * conversion.output_bytes + byte] !=
                                               static_cast<std::byte>(bits >> 8 * byte));
  }
  return difference == 0;
}

struct SideJob {
  /// Enough to tell two senders' samples apart.
  static constexpr std::uint32_t kComparedSamples = 64;

  enum class Kind : std::uint32_t {
    copy,     ///< Copies bytes as they are.
    join,     ///< The same, but before every other job.
    zero,     ///< Writes `bytes` of zeros.
    compare,  ///< Tests whether `to` holds what `from` would be converted to.
  };

  const std::byte* from;
  std::byte* to;
  std::uint32_t bytes;
  Kind kind;

  /// Does one lane's share. False if a comparison finds a difference.
  GPUWIRE_HD bool run(const Conversion& conversion, std::uint32_t lane, std::uint32_t lanes) const {
    if (kind != Kind::compare) {
      for (std::uint32_t i = lane; i < bytes; i += lanes)
        to[i] = kind == Kind::zero ? std::byte{0} : from[i];
      return true;
    }
    // The samples compared are spread over the packet, in case it starts with something constant.
    const std::uint32_t step = conversion.samples_in(bytes) / kComparedSamples + 1;
    return holds_samples(to, from, bytes, conversion, lane * step, lanes * step);
  }
};

}  // namespace gpuwire::detail
