#pragma once

// A capture's flows, with the first bytes of their packets.

#include <array>
#include <span>
#include <string>
#include <vector>

#include "base/diagnostics.h"
#include "packet/view.h"

namespace gpuwire::detail {

/// The start of a UDP payload, or of what follows the Ethernet header in a frame that is not IP.
struct Head {
  static constexpr std::size_t kBytes = 124;
  static constexpr std::size_t kTailBytes = 16;

  std::array<std::uint8_t, kBytes> bytes{};
  std::array<std::uint8_t, kTailBytes>
      tail{};              ///< The last bytes, where some senders put the time.
  std::uint32_t size = 0;  ///< Of the whole.
  std::int64_t time_ns = 0;
  std::uint64_t number = 0;  ///< Its place in the capture.
  std::size_t hash = 0;      ///< Of the whole.
};

using Heads = std::vector<const Head*>;

/// A copy of a UDP or eCPRI packet.
struct KeptPacket {
  std::vector<std::byte> bytes;
  PacketView view;  ///< Of those bytes.
  std::uint64_t number = 0;
  bool is_copy = false;

  std::span<const std::byte> payload() const {
    if (!view.key.has_ports) return std::span(bytes).subspan(view.network_offset);
    return std::span(bytes).subspan(view.payload_offset, view.payload_size);
  }
};

using KeptPackets = std::vector<const KeptPacket*>;

struct SurveyedFlow {
  FlowKey key;
  std::string protocol;
  std::string source;
  std::string destination;
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
  std::uint32_t shortest = UINT32_MAX;
  std::uint32_t longest = 0;
  std::int64_t first_ns = INT64_MAX;
  std::int64_t last_ns = INT64_MIN;
  std::vector<Head> heads;       ///< Of its first packets; none for IP that is not UDP.
  std::vector<KeptPacket> kept;  ///< Its first packets, for UDP and eCPRI.
  /// If the capture holds each packet more than once, the further ones. `heads` lacks them.
  std::uint64_t copies = 0;
};

/// The largest first. What stops the reading midway goes to `diagnostics`; anything sooner is
/// thrown.
std::vector<SurveyedFlow> survey_capture(const std::string& path, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
