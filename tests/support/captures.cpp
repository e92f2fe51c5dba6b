#include "support/captures.h"

#include <algorithm>
#include <numeric>

namespace gpuwire::test {

Bytes capture_of(const std::vector<Bytes>& packets, const CaptureFormat& format) {
  const auto number = format.big_endian ? big_endian : little_endian;
  const auto block = [&](std::uint32_t type, Bytes body) {
    body.resize((body.size() + 3) / 4 * 4);
    return number(type, 4) + number(body.size() + 12, 4) + body + number(body.size() + 12, 4);
  };
  Bytes file =
      format.pcapng
          ? block(0x0a0d0d0a, number(0x1a2b3c4d, 4) + number(1, 2) + Bytes(2) + Bytes(8, 255)) +
                block(1, number(format.link_type, 2) + Bytes(2) + number(format.snap_length, 4))
          : number(format.nanoseconds ? 0xa1b23c4d : 0xa1b2c3d4, 4) + number(2, 2) + number(4, 2) +
                Bytes(8) + number(format.snap_length, 4) + number(format.link_type, 4);
  for (Bytes packet : packets) {
    const std::size_t length = packet.size();
    packet.resize(std::min<std::size_t>(length, format.snap_length));
    // Seconds apart, which would fire every timeout if time counted.
    const Bytes record =
        number(file.size(), 4) + Bytes(4) + number(packet.size(), 4) + number(length, 4) + packet;
    file = std::move(file) + (format.pcapng ? block(6, Bytes(4) + record) : record);
  }
  return file;
}

std::vector<Bytes> counted_frames(const std::vector<std::uint32_t>& counters, std::size_t samples) {
  std::vector<Bytes> frames;
  frames.reserve(counters.size());
  for (const std::uint32_t counter : counters) frames.push_back(frame(counted(counter, samples)));
  return frames;
}

std::vector<std::uint32_t> count_up(std::uint32_t first, std::uint32_t end) {
  std::vector<std::uint32_t> counters(end - first);
  std::iota(counters.begin(), counters.end(), first);
  return counters;
}

}  // namespace gpuwire::test
