#pragma once

#include "inspect/proposal.h"
#include "protocols/rtp/rtp.h"

namespace gpuwire::detail {

struct RtpPacket {
  Datagram datagram;
  RtpHeader header;
};

/// Gets the packets of a flow's busiest sender. Empty unless they have the payload that it knows.
using ProposePayload = std::optional<Proposal> (*)(const std::vector<RtpPacket>& packets);

/// Gives nothing unless the flow is RTP.
std::vector<Proposal> propose_over_rtp(const KeptPackets& packets, ProposePayload propose);

}  // namespace gpuwire::detail
