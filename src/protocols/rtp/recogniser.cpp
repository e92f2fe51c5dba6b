#include "protocols/rtp/recogniser.h"

#include <fmt/core.h>

#include <set>

#include "inspect/frequencies.h"

namespace gpuwire::detail {
namespace {

/// The packets of the busiest sender. Empty unless the flow is RTP.
std::vector<RtpPacket> read_rtp(const KeptPackets& packets, std::size_t& senders) {
  constexpr int kNear = 1000;
  std::vector<RtpPacket> all;
  std::map<std::uint64_t, std::uint64_t> by_ssrc;
  std::size_t valid = 0;
  for (const KeptPacket* packet : packets) {
    const std::span<const std::byte> payload = packet->payload();
    const Datagram datagram{payload.data(), payload.data(),
                            static_cast<std::uint32_t>(payload.size())};
    const RtpHeader header = parse_rtp(datagram);
    valid += header.is_valid ? 1 : 0;
    if (!header.is_valid || header.is_rtcp) continue;
    all.push_back({datagram, header});
    ++by_ssrc[header.ssrc];
  }
  if (!is_nearly_all(valid, packets.size()) || all.empty()) return {};
  const std::uint64_t ssrc = most_frequent(by_ssrc);
  senders = regular_keys(by_ssrc).size();
  std::erase_if(all, [&](const RtpPacket& packet) { return packet.header.ssrc != ssrc; });
  std::set<std::uint32_t> numbers;
  std::size_t plausible = 0;
  for (std::size_t i = 1; i < all.size(); ++i) {
    const int step = static_cast<std::int16_t>(all[i].header.sequence - all[i - 1].header.sequence);
    const std::int64_t ticks =
        static_cast<std::int32_t>(all[i].header.timestamp - all[i - 1].header.timestamp);
    // Compressed video sends its frames out of order, so timestamps may fall a little.
    plausible += step != 0 && std::abs(step) < kNear && std::abs(ticks) < (1 << 20) ? 1 : 0;
    numbers.insert(all[i].header.sequence);
  }
  const auto followed = static_cast<std::size_t>(
      std::count_if(numbers.begin(), numbers.end(),
                    [&](std::uint32_t number) { return numbers.contains(number + 1); }));
  if (all.size() < 4 || !is_nearly_all(plausible, all.size() - 1) || 2 * followed < numbers.size())
    return {};
  return all;
}

std::optional<Proposal> plain_proposal(const std::vector<RtpPacket>& packets) {
  constexpr std::uint32_t kStereoL16 = 10;
  constexpr std::uint32_t kMonoL16 = 11;
  std::map<std::uint32_t, std::uint64_t> types;
  std::uint32_t longest = 0;
  for (const RtpPacket& packet : packets) {
    ++types[packet.header.payload_type];
    longest = std::max(longest, packet.header.payload_bytes);
  }
  const std::uint32_t type = most_frequent(types);
  Proposal proposal{.method = "rtp",
                    .keys = {"method: rtp", fmt::format("packet_size: {}", longest)},
                    .facts = {{"Protocol", fmt::format("RTP, with payload type {} and SSRC {:#x}",
                                                       type, packets[0].header.ssrc)}},
                    .samples_offset = packets[0].header.payload_offset};
  if (type != kStereoL16 && type != kMonoL16) {
    proposal.facts.emplace_back(
        "Samples", type == 0 || type == 8 ? "G.711, whose bytes are copied"
                                          : "only the SDP gives their type, so bytes are copied");
    proposal.keys.push_back("# For L24 audio, add: " + data_types_key("int24", "fp32"));
    return proposal;
  }
  const std::size_t channels = type == kStereoL16 ? 2 : 1;
  proposal.keys.push_back(data_types_key("int16", "int16"));
  proposal.facts.emplace_back(
      "Samples", fmt::format("L16 audio at 44100 Hz, {}", channels == 2 ? "stereo" : "mono"));
  proposal.view = {.kind = SampleView::Kind::spectrum, .stride = channels, .sample_rate = 44100};
  return proposal;
}

}  // namespace

std::vector<Proposal> propose_over_rtp(const KeptPackets& packets, ProposePayload propose) {
  constexpr std::uint32_t kSsrcOffset = 8;
  std::size_t senders = 0;
  const std::vector<RtpPacket> rtp = read_rtp(packets, senders);
  const std::optional<Proposal> found = rtp.empty() ? std::nullopt : propose(rtp);
  if (!found) return {};
  const Proposal& proposal = *found;
  if (senders == 1) return {proposal};
  // One SSRC after another is a sender that restarted, which the stage follows.
  Proposal of_one = proposal;
  of_one.selector = {kSsrcOffset, rtp[0].header.ssrc, UINT32_MAX};
  return {proposal, of_one};
}

std::vector<Proposal> propose_rtp(const KeptPackets& packets) {
  return propose_over_rtp(packets, plain_proposal);
}

}  // namespace gpuwire::detail
