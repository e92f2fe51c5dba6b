#pragma once

#include <vector>

#include "support/frames.h"

namespace gpuwire::test {

struct CaptureFormat {
  std::uint32_t link_type = 1;
  bool big_endian = false;
  bool nanoseconds = false;
  bool pcapng = false;
  std::uint32_t snap_length = 262144;
};

Bytes capture_of(const std::vector<Bytes>& packets, const CaptureFormat& format = {});
/// The frames of counted() payloads.
std::vector<Bytes> counted_frames(const std::vector<std::uint32_t>& counters,
                                  std::size_t samples = 8);
std::vector<std::uint32_t> count_up(std::uint32_t first, std::uint32_t end);

}  // namespace gpuwire::test
