#include "engines/capture/merged_datagrams.h"

#include <bitset>

#include "packet/checksum.h"

namespace gpuwire::detail {
namespace {

using Payloads = std::vector<std::vector<std::byte>>;

/// What fits in an ordinary Ethernet frame is taken to be one datagram.
constexpr std::size_t kLongestPlainPayload = 1472;
constexpr std::size_t kComparedBytes = 32;
constexpr std::size_t kShortestSegment = 64;

/// Whether the payloads, cut every `size` bytes, give parts that all start with one kind of header.
bool has_headers_every(const Payloads& payloads, std::size_t size) {
  const std::byte* const model = payloads[0].data();
  std::bitset<kComparedBytes> steady;
  std::bitset<kComparedBytes> counting;
  steady.set();
  counting.set();
  std::size_t inner = 0;
  for (const std::vector<std::byte>& payload : payloads) {
    for (std::size_t at = 0; at + kComparedBytes <= payload.size(); at += size) {
      inner += at != 0 ? 1 : 0;
      for (std::size_t i = 0; i < kComparedBytes; ++i) {
        if (payload[at + i] != model[i]) steady.reset(i);
        if (at != 0 && (load8(&payload[at + i]) - load8(&payload[at - size + i])) % 256 != 1)
          counting.reset(i);
      }
      if (steady.none() && counting.none()) return false;
    }
  }
  // Silence and steady tones repeat too. A header has several fixed numbers or a counter, and
  // changes.
  std::bitset<256> numbers;
  for (std::size_t i = 0; i < kComparedBytes; ++i) {
    numbers.set(steady[i] ? load8(model + i) : 0);
    // Two constants may differ by one.
    if (inner < 2 * payloads.size() && payloads.back()[i] == model[i]) counting.reset(i);
  }
  numbers.reset(0).reset(255);
  return inner >= 4 && !steady.all() && (numbers.count() >= 3 || counting.any());
}

}  // namespace

void MergedDatagrams::observe(const PacketView& view) {
  constexpr std::size_t kMostPorts = 4;
  constexpr std::size_t kMostPayloads = 16;
  constexpr std::size_t kMostExamined = 1024;
  if (!view.whole || view.payload_size <= kLongestPlainPayload ||
      (by_port_.size() == kMostPorts && !by_port_.contains(view.key.dst_port)))
    return;
  Payloads& payloads = by_port_[view.key.dst_port];
  const std::byte* const payload = view.packet.data + view.payload_offset;
  // The kernel merges only datagrams that have checksums, and does not work out one for the whole.
  if (payloads.size() < kMostPayloads && ++examined_ <= kMostExamined &&
      has_unfinished_checksum(view))
    payloads.emplace_back(payload, payload + view.payload_size);
}

std::map<std::uint16_t, std::size_t> MergedDatagrams::find() const {
  std::map<std::uint16_t, std::size_t> found;
  for (const auto& [port, payloads] : by_port_) {
    std::size_t longest = 0;
    for (const std::vector<std::byte>& payload : payloads)
      longest = std::max(longest, payload.size());
    // A test pattern, such as a ramp, repeats at distances that no datagram has.
    std::size_t size = 1;
    while (size + kComparedBytes <= longest && !has_headers_every(payloads, size)) ++size;
    if (size >= kShortestSegment && size + kComparedBytes <= longest) found[port] = size;
  }
  return found;
}

}  // namespace gpuwire::detail
